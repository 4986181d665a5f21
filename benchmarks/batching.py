"""Three batching policies under three loads, on real workers."""

import json
import time

from benchmarks.measuring import heading, percentile, seconds_until
from benchmarks.ours import Bench, fleet

POLICIES = ("no batching", "rising only", "relaxing")


def _steady(bench):
    return bench.rate(lambda: bench.clone_many(8000), 8000).jobs_a_second


def _declining(bench):
    """Ever fewer jobs fit at once: 32, then 16, and so on down to one."""

    def prepare():
        for cpus in (1, 2, 4, 8, 16, 32):
            bench.clone_many(3200 // cpus, {"makeroom": {"memory": "64m", "cpus": cpus, "priority": -cpus}})

    return bench.rate(prepare, 6300).jobs_a_second


def _bursty(bench):
    """A burst of 300, then thirty jobs one after another."""
    began, jobs = time.perf_counter(), 0
    for count in [300, *[1] * 30] * 10:
        done = bench.outcomes() + count
        if count == 1:
            bench.enqueue_many(1)[0].latest_result(timeout=30)
        else:
            bench.enqueue_many(count)
            seconds_until(lambda done=done: bench.outcomes() >= done, pause=0.002)
        jobs += count
    return jobs / (time.perf_counter() - began)


def _measure(server, policy, load):
    class WithPolicy(Bench):
        def launcher(self, role, name):
            if role != "worker":
                return super().launcher(role, name)
            return ["benchmarks.batching_worker", policy, self.folder / f"{name}.json"]

    with fleet(server, kind=WithPolicy) as bench:
        began = time.time()
        rate = load(bench)
    logs = [json.loads((server.folder / f"{worker.name}.json").read_text()) for worker in bench.workers]
    batches = [batch for log in logs for batch in log if batch[0] > began]
    stalled = sum(timed_out for _, timed_out, _ in batches) / len(batches)
    return stalled, percentile([waited for _, _, waited in batches], 0.95) * 1000, rate


def batching(server, rounds):
    heading("Batching (target for the relaxing watermark: under 1% stalled)")
    print(f"{'load':<12}{'policy':<14}{'stalled':>9}{'p95 gap':>12}{'jobs/s':>9}")
    for load in (_steady, _declining, _bursty):
        for policy in POLICIES:
            stalled, gap, rate = _measure(server, policy, load)
            print(
                f"{load.__name__[1:]:<12}{policy:<14}{stalled:>9.1%}{gap:>9.2f} ms{rate:>9,.0f}", flush=True
            )
