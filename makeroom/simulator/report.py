"""What a run of the simulator comes to, in the units of the JSON output: bytes and seconds."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from msgspec import Struct

from makeroom.simulator.fleet import Outcome
from makeroom.simulator.trace import TraceJob
from shared_state.records import Profile
from shared_state.units import MIB


class SizeReport(Struct):
    memory: int
    cpus: float
    jobs: int
    mean_wait: float
    p99_wait: float


class Report(Struct):
    makespan: float
    memory_use: float  # the part of the fleet's memory that was reserved, over the makespan
    mean_wait: float
    sizes: list[SizeReport]  # largest first


def memory_of(job: TraceJob) -> int:
    return job.job_class.request.memory or 0


def summarize(jobs: Sequence[TraceJob], workers: Sequence[Profile], outcome: Outcome) -> Report:
    waits: dict[tuple[int, int], list[int]] = defaultdict(list)
    reserved = 0
    for job, run in zip(jobs, outcome.runs, strict=True):
        waits[memory_of(job), job.job_class.request.cpus or 0].append(run.start - job.submit)
        reserved += memory_of(job) * (run.end - run.start)
    makespan = max(run.end for run in outcome.runs) - min(job.submit for job in jobs)
    capacity = sum(worker.budget.memory for worker in workers) * makespan
    sizes = [
        SizeReport(memory * MIB, cpus / 100, len(each), round(fmean(each)) / 1000, _p99(each) / 1000)
        for (memory, cpus), each in sorted(waits.items(), reverse=True)
    ]
    mean_wait = round(sum(map(sum, waits.values())) / len(jobs)) / 1000
    return Report(makespan / 1000, round(reserved / max(1, capacity), 4), mean_wait, sizes)


def _p99(waits: list[int]) -> int:
    return sorted(waits)[math.ceil(len(waits) * 0.99) - 1]
