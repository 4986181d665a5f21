"""Containers, in a real Podman."""

import glob
import os
import subprocess
import tempfile

import psutil
import pytest

from makeroom.limits import host, owner, sweep
from makeroom.limits.containers import container_command, find_runtime
from tests.harness.waiting import wait_until
from tests.limits.support import IMAGE, ROOMY, container_groups

pytestmark = pytest.mark.slow
every_enforcer = pytest.mark.parametrize("enforcer", ["cgroup", "watchdog"], indirect=True)
SPIN = "taskset 1 sh -c 'while :; do :; done' &"


def leftovers():
    return glob.glob(f"{tempfile.gettempdir()}/{owner.own_name()}*")


@pytest.fixture
def run(podman, start):
    """Starts a shell script in a container."""
    runtime = find_runtime()
    jobs = []
    groups_before = container_groups()

    def run(script, env=None, cwd=None, **limits):
        job = start()
        job.cell = runtime.open(job.cell, ROOMY._replace(**limits))
        job.send("run_in_container", IMAGE, ["sh", "-c", script], env, cwd, job.cell.environment)
        jobs.append(job)
        return job

    yield run
    for job in jobs:
        job.end()
    assert not leftovers()
    wait_until(lambda: container_groups() <= groups_before)  # those of tests that run alongside go too


def test_runtime_reports_its_size(podman):
    runtime = find_runtime()

    assert runtime.budget.memory >= host.host_size().memory
    assert runtime.enforced == {"memory", "cpu", "pids"}


def test_command_gets_its_environment_and_gives_its_status(run):
    env = {"PATH": "/bin", "LINES": "one\n two", "PLAIN": " 'é' #$x=1 ", "EMPTY": ""}
    job = run('printf "%s|" "$LINES" "$PLAIN" "${EMPTY-unset}" "$PATH" "$PWD"; exit 3', env, "/bin", memory=8)

    assert job.answer() == [3, "one\n two| 'é' #$x=1 ||/bin|/bin|"]
    assert not job.cell.oom_killed()


@every_enforcer
@pytest.mark.parametrize("script", ["exec tail /dev/zero", "tail /dev/zero; exit 0"])
def test_hog_dies_and_its_neighbour_keeps_its_memory(run, script):
    neighbour = run("head -c 40m /dev/zero > /dev/shm/held; sleep 100", memory=64)
    wait_until(lambda: neighbour.cell.usage().memory >= 39)
    hog = run(script, memory=32)
    hog.answer()

    assert hog.cell.oom_killed()
    assert not neighbour.cell.oom_killed()
    assert 39 <= neighbour.cell.usage().memory <= 45


def test_forks_stop_at_the_limit_and_the_neighbour_still_forks(run):
    script = "for i in $(seq 20); do sleep 100 & echo forked; done"
    forker, neighbour = run(script, pids=8), run(script, pids=64)

    assert forker.answer()[1].count("forked") == 7
    assert neighbour.answer() == [0, "forked\n" * 20]


def test_spinner_is_capped_and_its_neighbour_keeps_its_share(run):
    jobs = [run(f"{SPIN * 4} wait", cpus=20, weight=20), run(f"{SPIN} wait", cpus=80, weight=80)]
    wait_until(lambda: all(job.cell.usage().cpu_time for job in jobs))
    before = [job.cell.usage().cpu_time for job in jobs]
    wait_until(lambda: jobs[1].cell.usage().cpu_time - before[1] > 1500)

    assert jobs[0].cell.usage().cpu_time - before[0] < 600


def test_large_file_is_not_usage(run):
    job = run("for i in $(seq 10); do head -c 10m /dev/zero >> /file; sync /file; done; sleep 1", memory=48)

    assert job.answer() == [0, ""]
    assert job.cell.usage().memory < 10
    assert not job.cell.oom_killed()


@every_enforcer
def test_kill_removes_a_running_container(run, podman):
    job = run("setsid sleep 100 & sleep 100", env={"TOKEN": "hunter2"})
    wait_until(lambda: podman("--filter=status=running"))
    tree = psutil.Process(job.process.pid).children(recursive=True)
    assert not [process for process in tree if "hunter2" in str(process.cmdline())]
    job.end()

    assert podman() == []
    assert not psutil.wait_procs(tree, timeout=10)[1]


@every_enforcer
def test_sweep_removes_a_running_container(enforcer, run, podman):
    run("sleep 100")
    wait_until(lambda: podman("--filter=status=running"))
    sweep(enforcer.remains())

    assert podman() == []
    assert not leftovers()
    enforcer.close()


def test_without_our_worker_a_killed_job_still_leaves_nothing(podman):
    with subprocess.Popen(container_command(IMAGE, ["sleep", "100"]), start_new_session=True) as client:
        wait_until(lambda: podman("--filter=status=running"))
        os.killpg(client.pid, 9)

    wait_until(lambda: not leftovers())
    assert podman() == []
