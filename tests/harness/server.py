import os
import shutil
import socket
import subprocess

from redis import Redis, RedisError

from tests.harness.waiting import wait_until


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def server_program():
    """MAKEROOM_TEST_SERVER runs the suite on another build."""
    return os.getenv("MAKEROOM_TEST_SERVER") or shutil.which("redis-server") or shutil.which("valkey-server")


class Server:
    def __init__(self, folder, *options):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.options = folder, options
        for _ in range(5):
            self.port = free_port()
            if self._start():
                break
        else:
            raise AssertionError((folder / "server.log").read_text())
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.redis = Redis.from_url(self.url)

    def _start(self):
        """False if somebody else got the port first."""
        log = self.folder / "server.log"
        log.write_text("")
        settings = [
            "--bind",
            "127.0.0.1",
            "--port",
            self.port,
            "--dir",
            self.folder,
            "--save",
            "",
            "--logfile",
            log,
        ]
        self.process = subprocess.Popen([server_program(), *map(str, [*settings, *self.options])])
        wait_until(lambda: self.process.poll() is not None or "Ready to accept" in log.read_text())
        return self.process.poll() is None

    def start(self):
        """Again, on the same port and data."""
        assert self._start()
        wait_until(self._answers)

    def _answers(self):
        try:
            return self.redis.ping()
        except RedisError:
            return False

    def kill(self):
        self.process.kill()
        self.process.wait()
