import asyncio

import work
from taskiq_redis import RedisAsyncResultBackend, RedisStreamBroker

broker = RedisStreamBroker(work.URL).with_result_backend(RedisAsyncResultBackend(work.URL))


# Coroutines, since Taskiq hands a plain function to a thread, which is slower.
@broker.task("nothing")
async def nothing():
    return work.nothing()


@broker.task("first_line")
async def first_line():
    return work.first_line()


if __name__ == "__main__":
    wait = asyncio.new_event_loop().run_until_complete
    wait(broker.startup())

    def enqueue(count):
        for _ in range(count):
            wait(nothing.kiq())

    def round_trip():
        task = wait(first_line.kiq())
        return lambda: wait(task.wait_result(check_interval=0.01, timeout=30)).return_value

    work.produce(enqueue, round_trip)
