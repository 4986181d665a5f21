import os
import time

from rq import get_current_job

from makeroom.members import gang_member
from tests.harness.jobs import gated, record


def stage(log, gate):
    """Logs its index, the count and its process, and returns the count at its end."""
    place = get_current_job().meta["gang"]
    record(log, f"{place['index']} {place['count']} {os.getpid()} {time.time()}")
    gated(gate)
    return gang_member().count
