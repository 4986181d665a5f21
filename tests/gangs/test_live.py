import json
import os
import signal
import threading

from rq.job import Job

from makeroom import Fleet, needs
from tests.gangs.members import stage
from tests.harness import jobs, wait_until


def test_a_gang_starts_on_a_busy_fleet_and_a_killed_member_goes_first(cluster, tmp_path):
    fleet, log, gate = Fleet(cluster.redis), tmp_path / "log", tmp_path / "gate"
    for _ in range(3):
        cluster.replica(wait=False)
        cluster.worker("--reuse-processes", memory="600m", cpus=3, wait=False)
    wait_until(lambda: len((status := fleet.status()).replicas) == len(status.workers) == 3, 90)
    queue, small, enough = cluster.queue(), needs(memory="200m", cpus=1), threading.Event()

    def stream():
        while not enough.wait(0.02):
            more = [
                queue.prepare_data(jobs.sleep, [0.2 + n % 5 / 10], meta=small) for n in range(len(queue), 30)
            ]
            queue.enqueue_many(more)

    streaming = threading.Thread(target=stream)
    streaming.start()
    try:
        wait_until(lambda: sum(worker.running for worker in fleet.status().workers) >= 7)
        gang = fleet.submit_gang("six", stage, count=6, args=[log, gate], memory="200m", cpus=1)

        def have_started():
            with cluster.redis.pipeline() as at_once:
                for job in gang.job_ids:
                    at_once.hget(Job.key_for(job), "status")
                (status,) = set(at_once.execute())
            return status == b"started"

        wait_until(have_started, 60)
    finally:
        enough.set()
        streaming.join()
    wait_until(lambda: len(jobs.lines(log)) == 6)
    assert sorted(line.split()[:2] for line in jobs.lines(log)) == [[str(i), "6"] for i in range(6)]

    # These never end, so any that took the member's place would keep it.
    queue.empty()
    meta = needs(memory="200m", cpus=1, priority=9)
    queue.enqueue_many([queue.prepare_data(jobs.gated, [gate], meta=meta) for _ in range(1003)])
    wait_until(lambda: len(queue) == 1000)
    index, _, pid, _ = jobs.lines(log)[0].split()
    os.kill(int(pid), signal.SIGKILL)

    wait_until(lambda: len(jobs.lines(log)) == 7)
    assert jobs.lines(log)[6].split()[:2] == [index, "6"]
    assert len(queue) == 1000

    queue.empty()
    fleet.submit_gang("six", stage, count=5, args=[log, gate], memory="200m", cpus=1)
    gate.touch()
    assert list(fleet.wait(gang.job_ids, 30).values()) == [*["finished"] * 5, "canceled"]
    assert Job.fetch(gang.job_ids[0], cluster.redis).return_value() == 5


def test_commands_from_the_command_line(cluster, tmp_path):
    cluster.replica(wait=False)
    cluster.worker()
    log = tmp_path / "log"
    script = 'echo "$MAKEROOM_GANG $MAKEROOM_GANG_INDEX/$MAKEROOM_GANG_COUNT $$" >> log; exec sleep 300'
    done = cluster.cli("gang", "submit", "pair", "--count", 2, "--memory", "128m", "--", "sh", "-c", script)
    assert "submitted" in done.stdout, done.stderr
    wait_until(lambda: len(jobs.lines(log)) == 2)
    os.kill(int(sorted(jobs.lines(log))[1].split()[2]), signal.SIGKILL)

    wait_until(lambda: len(jobs.lines(log)) == 3)
    assert jobs.lines(log)[2].startswith("pair 1/2 ")
    assert "running" in cluster.cli("gang", "status", "pair").stdout
    assert "is canceled" in cluster.cli("gang", "cancel", "pair").stdout
    cluster.wait_until_idle()
    assert json.loads(cluster.cli("gang", "status", "--json").stdout)["gangs"][0]["state"] == "canceled"
