"""What the tests' files of jobs call."""

import ctypes
import os
import subprocess
import sys


def surroundings():
    print("out")
    print("err", file=sys.stderr)
    return os.getenv("COLOUR"), os.getcwd()


async def double(number):
    return 2 * number


def write_holding_the_gil(size):
    ctypes.PyDLL(None).write(1, bytes(size), size)


def leave_the_pipe_open():
    return subprocess.Popen(["sleep", "100"]).pid
