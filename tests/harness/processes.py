"""Looks at processes that may end at any moment."""

from contextlib import suppress

import psutil


def of_each(processes, read):
    """`read`'s value for each process that is still there."""
    values = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            values.append(read(process))
    return values
