import glob
import shlex
import signal
import tempfile

import pytest

from makeroom import Fleet
from tests.harness.waiting import wait_until
from tests.limits import workloads
from tests.limits.support import IMAGE, container_groups

pytestmark = pytest.mark.slow


@pytest.fixture
def submit(cluster, podman, podman_command):
    cluster.env["MAKEROOM_CONTAINER_RUNTIME"] = shlex.join(podman_command)
    cluster.replica(wait=False)
    groups_before = container_groups()

    def submit(script, **options):
        job = Fleet(cluster.redis).submit_command(["sh", "-c", script], image=IMAGE, cpus=1, **options)
        return cluster.queue().fetch_job(job)

    yield submit
    wait_until(lambda: container_groups() <= groups_before)


@pytest.mark.parametrize("mode", [[], ["--reuse-processes"]], ids=["fresh", "reused"])
def test_containers_run_under_their_jobs_limits(cluster, submit, mode):
    cluster.worker("--max-running", 1, *mode)
    small = submit("head -c 10m /dev/zero > /dev/shm/held; sleep 1.5", memory="16m")
    cluster.wait_for(small, "finished")
    assert 9 << 20 <= Fleet(cluster.redis).explain(small.id).peak_memory <= 16 << 20

    for hog in (cluster.enqueue(workloads.hog, 200), submit("tail /dev/zero; exit 0", memory="32m")):
        cluster.wait_for(hog, "failed")
        assert "oom-killed" in cluster.failure(hog)
    cluster.wait_for(submit("sleep 100", memory="32m", timeout=2), "failed")
    cluster.wait_until_idle()


@pytest.mark.parametrize("limits", ["auto", "watchdog"])
def test_killed_worker_leaves_no_container(cluster, submit, podman, limits):
    worker = cluster.worker("--limits", limits)
    job = submit("sleep 100", memory="32m")
    wait_until(lambda: cluster.wait_for(job, "started") and podman("--filter=status=running"))
    worker.kill()

    wait_until(lambda: not glob.glob(f"{tempfile.gettempdir()}/makeroom-*-{worker.pid}-*"))
    assert podman() == []


def test_the_guard_removes_the_container_of_a_frozen_workers_mutex(cluster, submit, podman):
    cluster.configure('fleet = { lease = "3s", lost_after = "8s" }')
    worker = cluster.worker()
    submit("sleep 100", memory="32m", mutex="m")
    submit("sleep 100", memory="32m")
    wait_until(lambda: len(podman("--filter=status=running")) == 2)
    worker.send_signal(signal.SIGSTOP)

    wait_until(lambda: len(podman()) == 1)
    assert len(podman("--filter=status=running")) == 1
    worker.send_signal(signal.SIGCONT)
    worker.send_signal(signal.SIGQUIT)
