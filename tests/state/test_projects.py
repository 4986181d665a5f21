"""Projects of 20, 8 and 2 GiB share one worker of 64 GiB."""

import itertools
import random

import pytest

SIZES = {"large": 20, "medium": 8, "small": 2}
PROJECTS = "".join(f'[projects.{name}]\nmemory = "{size}g"\ncpus = 1\n' for name, size in SIZES.items())
BUDGET = 64
LATER = 60_000  # long enough to earn a hold


class Host:
    def __init__(self, stage, toml):
        stage.configure(toml)
        self.stage, self.worker = stage, stage.worker("a", f"{BUDGET}g")
        self.sizes, self._numbers = {}, itertools.count()

    def enqueue(self, project, memory=None):
        job = f"{project}-{next(self._numbers)}"
        request = {"project": project} | ({"memory": f"{memory}g"} if memory else {})
        self.stage.queue.enqueue("os.getpid", job_id=job, meta={"makeroom": request})
        self.sizes[job] = memory or SIZES[project]
        return job

    def turn(self, *finished):
        """Ends those jobs, and returns the ones that start in the next pass."""
        started = self.worker.exchange(*finished)
        self.stage.replica.step(LATER)
        started += self.worker.exchange()
        assert self.free >= 0
        return started

    @property
    def free(self):
        return BUDGET - sum(self.sizes[job] for job in self.worker.running)


def test_a_waiting_job_starts_as_soon_as_it_fits(stage):
    host, chance = Host(stage, PROJECTS + '[hold]\npolicy = "off"'), random.Random(4)
    waiting = {host.enqueue(chance.choice([*SIZES])) for _ in range(40)} - {*host.turn()}

    assert waiting
    while waiting:
        assert host.free < min(host.sizes[job] for job in waiting)
        waiting -= {*host.turn(chance.choice([*host.worker.running]))}


@pytest.mark.parametrize(
    ("limit", "stream", "at_once", "endings"),
    [
        ("", "small", 32, 10),
        ("", "medium", 8, 3),
        ("max_running = 4", "large", 4, 1),
        ("host_share = 0.5", "large", 16, 10),
    ],
)
def test_a_large_job_waits_only_for_the_endings_that_it_needs(stage, limit, stream, at_once, endings):
    host = Host(stage, PROJECTS.replace("[projects.large]", f"[projects.large]\n{limit}"))
    memory = 2 if stream == "large" else None
    for _ in range(at_once):
        host.enqueue(stream, memory)
    assert len(host.turn()) == at_once
    large = host.enqueue("large")

    for _ in range(endings):
        assert large not in host.worker.running
        host.enqueue(stream, memory)
        host.turn(next(iter(host.worker.running)))

    assert large in host.worker.running
