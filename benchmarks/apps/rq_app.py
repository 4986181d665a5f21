import os
import sys

import work
from redis import Redis
from rq import Queue, SimpleWorker, Worker

queue = Queue(connection=Redis.from_url(work.URL))


def enqueue(count):
    queue.enqueue_many([queue.prepare_data(work.nothing) for _ in range(count)])


def round_trip():
    job = queue.enqueue(work.first_line)
    return lambda: job.latest_result(timeout=30).return_value


if sys.argv[1] == "work":
    for _ in range(int(sys.argv[3]) - 1):
        if not os.fork():
            break
    worker = (Worker if sys.argv[2] == "fork" else SimpleWorker)(
        ["default"], connection=Redis.from_url(work.URL)
    )
    worker.work(logging_level="WARNING")
else:
    work.produce(enqueue, round_trip)
