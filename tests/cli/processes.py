import psutil

from tests.harness import wait_until


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_until_gone(pids):
    wait_until(lambda: all(map(is_gone, pids)))
