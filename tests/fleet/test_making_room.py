"""A large job behind an endless stream of small ones, on three replicas and four workers."""

import subprocess
import sys

import pytest

from shared_state import keys
from tests.harness import jobs, wait_until

PRODUCER = """
import random, sys, time
from redis import Redis
from rq import Queue

queue, rng = Queue(connection=Redis.from_url(sys.argv[1])), random.Random(0)
while True:
    while len(queue) < 40:
        queue.enqueue("time.sleep", rng.uniform(0.3, 1), meta={"makeroom": {"memory": "40m", "cpus": 0.5}})
    assert not any(module.startswith("makeroom") for module in sys.modules)
    time.sleep(0.02)
"""


@pytest.fixture
def replicas(cluster):
    replicas = [cluster.replica(wait=False) for _ in range(3)]
    for _ in range(4):
        cluster.worker("--reuse-processes", memory="200m", wait=False)
    producer = subprocess.Popen([sys.executable, "-c", PRODUCER, cluster.url])
    try:
        wait_until(
            lambda: cluster.redis.hlen(keys.ATTEMPTS) == 20 and cluster.redis.zcard(keys.REPLICAS) == 3, 90
        )
        yield {replica.name: replica for replica in replicas}
        assert producer.poll() is None
    finally:
        producer.kill()
        producer.wait()


def enqueue_large(cluster):
    return cluster.enqueue(jobs.nothing, needs={"memory": "200m"})


def finished(cluster):
    return cluster.counters().get("outcomes:finished", 0)


def test_a_large_job_starves_without_holds_and_starts_with_one(cluster, replicas):
    cluster.configure('hold.policy = "off"')
    large, before = enqueue_large(cluster), finished(cluster)
    wait_until(lambda: finished(cluster) > before + 150)
    assert large.get_status() == "queued"

    cluster.configure('hold = { policy = "drain", after = "100ms" }')
    cluster.wait_for(large, "finished")
    assert cluster.redis.hget(large.key, keys.JOB_STORY).count(b"was held for it") == 1

    cluster.configure("")
    cluster.wait_for(enqueue_large(cluster), "finished")
    assert cluster.counters()["holds:placed"] >= 2


def test_killing_the_replica_of_the_held_worker_loses_nothing(cluster, replicas, tmp_path):
    cluster.configure('hold = { policy = "drain", after = "100ms" }')
    gate = tmp_path / "gate"
    # No two fit on one worker, so every worker gets one, and the hold lasts until the gate opens.
    needs = {"memory": "20m", "cpus": 9, "priority": 1}
    for blocker in [cluster.enqueue(jobs.gated, gate, needs=needs) for _ in range(4)]:
        cluster.wait_for(blocker, "started")
    large = enqueue_large(cluster)
    wait_until(lambda: large.id in cluster.snapshot().holds)
    snapshot = cluster.snapshot()
    (held,) = [
        name for name, worker in snapshot.workers.items() if worker.hold and worker.hold.job == large.id
    ]

    replicas[snapshot.owner(held)].kill()
    wait_until(lambda: cluster.redis.zcard(keys.REPLICAS) == 2)
    assert cluster.snapshot().workers[held].hold.job == large.id
    gate.touch()

    cluster.wait_for(large, "finished")
    assert len(cluster.queue().failed_job_registry) == 0
