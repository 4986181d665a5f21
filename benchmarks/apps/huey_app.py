import work
from huey import RedisExpireHuey

huey = RedisExpireHuey("bench", url=work.URL)
nothing = huey.task()(work.nothing)
first_line = huey.task()(work.first_line)


def enqueue(count):
    for _ in range(count):
        nothing()


def round_trip():
    result = first_line()
    return lambda: result.get(blocking=True, timeout=30)


if __name__ == "__main__":
    work.produce(enqueue, round_trip)
