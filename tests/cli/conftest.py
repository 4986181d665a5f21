import json
import subprocess
import sys
from typing import NamedTuple

import pytest

from makeroom import Fleet
from makeroom.cli import main


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def refusal(self):
        """The message of an expected error."""
        assert self.code == 2, self
        assert 1 <= len(self.err.splitlines()) <= 2, self.err
        return self.err


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No command may fall through to the user's own server, or see the user's own `up`."""
    monkeypatch.setenv("MAKEROOM_URL", f"unix://{tmp_path}/nothing")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("MAKEROOM_CONTAINER_RUNTIME", "none")
    for name in ("RQ_REDIS_URL", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def fleet(server, monkeypatch):
    """Also points the command line at that server."""
    monkeypatch.setenv("MAKEROOM_URL", server.url)
    return Fleet(server.redis)


@pytest.fixture
def cli(monkeypatch, capfdbinary):
    """The command line within this process, which spares each call its imports."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["makeroom", *map(str, arguments)])
        capfdbinary.readouterr()
        with pytest.raises(SystemExit) as ending:
            main()
        out, err = (text.decode(errors="replace") for text in capfdbinary.readouterr())
        return Result(ending.value.code or 0, out, err)

    return call


@pytest.fixture
def spawn(tmp_path):
    """The command line as a process of its own."""
    started = []

    def start(*arguments, **options):
        command = [sys.executable, "-P", "-m", "makeroom", *map(str, arguments)]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        started.append(subprocess.Popen(command, cwd=tmp_path, **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def job_file(tmp_path):
    def write(*jobs):
        path = tmp_path / "jobs.jsonl"
        path.write_text("".join(f"{job if isinstance(job, str) else json.dumps(job)}\n" for job in jobs))
        return path

    return write
