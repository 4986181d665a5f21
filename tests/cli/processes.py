from tests.harness import wait_until
from tests.harness.faults import is_gone


def wait_until_gone(pids):
    wait_until(lambda: all(map(is_gone, pids)))
