"""What every queue under test runs, and how its producer is driven. Only the standard library is imported."""

import json
import os
import sys
import time

URL = os.getenv("BENCH_URL", "")
IDLE_PAUSE = 0.05


def nothing():
    return 1


def first_line():
    return time.time()


def fail():
    raise ValueError("as asked")


def echo(value):
    return value


def latencies(count, round_trip):
    """`round_trip` enqueues `first_line` and returns a function that reads its result."""
    seconds = []
    for _ in range(count + 5):
        before = time.time()
        result = round_trip()
        # Waiting for the result by polling would compete with the job for a core.
        time.sleep(IDLE_PAUSE)
        seconds.append(result() - before)
    return seconds[5:]


def produce(enqueue, round_trip):
    """The command line of a peer's producer: `enqueue N` or `latency N`."""
    count = int(sys.argv[2])
    if sys.argv[1] == "enqueue":
        enqueue(count)
    else:
        print(json.dumps(latencies(count, round_trip)))
