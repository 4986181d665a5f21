import dramatiq
import work
from dramatiq.brokers.redis import RedisBroker
from dramatiq.results import Results
from dramatiq.results.backends import RedisBackend

broker = RedisBroker(url=work.URL)
broker.add_middleware(Results(backend=RedisBackend(url=work.URL)))
dramatiq.set_broker(broker)
nothing = dramatiq.actor(work.nothing, store_results=True)
first_line = dramatiq.actor(work.first_line, store_results=True)


def enqueue(count):
    for _ in range(count):
        nothing.send()


def round_trip():
    message = first_line.send()
    return lambda: message.get_result(block=True, timeout=30_000)


if __name__ == "__main__":
    work.produce(enqueue, round_trip)
