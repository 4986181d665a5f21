"""What chaos jobs run, and the record that they keep of it outside Redis."""

import os
import time
from dataclasses import dataclass

from rq import get_current_job

VARIABLE = "CHAOS_JOURNAL"
_SIGN_OF_LIFE_SECONDS = 0.05


class PlannedFailure(Exception):
    pass


def work(seconds=0, fails_above=None):
    """Fails while it has more than `fails_above` retries left. Either way its outcome names this attempt."""
    job, name = get_current_job(), os.urandom(6).hex()
    journal = os.open(os.environ[VARIABLE], os.O_WRONLY | os.O_APPEND)

    def note(*words):
        # All processes of a host share the monotonic clock, which no fault here moves.
        os.write(journal, " ".join(map(str, (name, time.monotonic(), *words))).encode() + b"\n")

    try:
        note("start", job.id, os.getppid())
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, _SIGN_OF_LIFE_SECONDS))
            note("alive")
        note("end")
    finally:
        os.close(journal)
    if fails_above is not None and (job.retries_left or 0) > fails_above:
        raise PlannedFailure(name)
    if seconds > 1 and int(name, 16) % 3:
        # A job that changes itself is settled by RQ's own code, so long ones put both fences to the test.
        job.description = name
    return name


@dataclass(slots=True)
class Attempt:
    name: str
    job: str
    worker: int  # the process id of its fork server, which tells a worker from its successor
    start: float
    last_seen: float
    has_ended: bool = False


def read(path):
    attempts = {}
    with open(path) as lines:
        for line in lines:
            name, moment, event, *facts = line.split()
            if event == "start":
                job, worker = facts
                attempts[name] = Attempt(name, job, int(worker), float(moment), 0)
            attempts[name].last_seen, attempts[name].has_ended = float(moment), event == "end"
    return attempts
