"""Small tools for tests that break things."""

from pathlib import Path

import psutil

from tests.harness.cluster import ROOT

DURABLE = ("--appendonly", "yes", "--appendfsync", "always")


def skewed_clock(seconds):
    """The environment of a process whose host's clock is that far ahead."""
    return {"CLOCK_SKEW": str(seconds), "PYTHONPATH": f"{Path(__file__).with_name('skewed_clock')}:{ROOT}"}


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
