import work
from celery import Celery

app = Celery("bench", broker=work.URL, backend=work.URL)
# As Celery's guide to optimizing advises for many short tasks.
app.conf.update(worker_prefetch_multiplier=64, worker_disable_rate_limits=True)
nothing = app.task(work.nothing)
first_line = app.task(work.first_line)


def enqueue(count):
    with app.producer_or_acquire() as producer:
        for _ in range(count):
            nothing.apply_async(producer=producer)


def round_trip():
    result = first_line.delay()
    return lambda: result.get(timeout=30)


if __name__ == "__main__":
    work.produce(enqueue, round_trip)
