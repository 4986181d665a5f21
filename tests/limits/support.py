import json
import os
import subprocess
import sys
from contextlib import suppress

from makeroom.limits import Limits
from tests.harness.waiting import wait_until
from tests.limits import workloads

IMAGE = "localhost/busybox"
ROOMY = Limits(memory=256, cpus=100, weight=100, pids=256)


class Died(Exception):
    pass


class JobProcess:
    """A process in a cell, which runs the functions of `workloads` on request."""

    def __init__(self, enforcer):
        self.process = subprocess.Popen(
            [sys.executable, "-P", workloads.__file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.answer()
        self.cell = enforcer.open(self.process.pid)
        self._ended = False

    def send(self, name, *args):
        self.process.stdin.write(json.dumps([name, *args], default=str).encode() + b"\n")
        self.process.stdin.flush()

    def answer(self):
        line = self.process.stdout.readline()
        if not line:
            raise Died
        return json.loads(line)

    def call(self, name, *args):
        self.send(name, *args)
        return self.answer()

    def end(self):
        if not self._ended:
            self._ended = True
            wait_until(self.cell.kill)
            self.process.wait()
            self.cell.close()
            self.process.stdout.close()
            with suppress(BrokenPipeError):
                self.process.stdin.close()


class Lifeline:
    """A named pipe that tells whether any process that has opened it is still alive."""

    def __init__(self, path):
        self.path = str(path)
        os.mkfifo(path)
        self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)

    def is_held(self):
        try:
            return os.read(self.descriptor, 1) != b""
        except BlockingIOError:
            return True


def groups_of(enforcer):
    return [each.removeprefix("cgroup:") for each in enforcer.remains() if each.startswith("cgroup:")]
