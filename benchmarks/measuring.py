"""Clocks and tables."""

import time
from contextlib import suppress

import psutil


def seconds_until(condition, timeout=600, pause=0.02):
    began = time.perf_counter()
    while not condition():
        if time.perf_counter() - began > timeout:
            raise TimeoutError(f"not within {timeout} s: {condition.__code__}")
        time.sleep(pause)
    return time.perf_counter() - began


def steady_rate(done, total):
    """A second, from the first tenth to the last twentieth, which leaves out the start and the stragglers."""
    seconds_until(lambda: done() >= total * 0.1)
    began, first = time.perf_counter(), done()
    seconds_until(lambda: done() >= total * 0.95)
    return (done() - first) / (time.perf_counter() - began)


def percentile(values, share):
    return sorted(values)[min(len(values) - 1, int(len(values) * share))]


def cpu_seconds(pids):
    """Of these processes, and of the children that they have waited for."""
    total = 0
    for pid in pids:
        with suppress(psutil.Error):
            total += sum(psutil.Process(pid).cpu_times()[:4])
    return total


def heading(title):
    print(f"\n{title}\n{'-' * len(title)}", flush=True)


def row(what, value, target=""):
    print(f"{what:<66} {value:>22}  {target and f'target: {target}'}".rstrip(), flush=True)
