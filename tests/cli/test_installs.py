import shutil
import subprocess
import sys

import pytest

from tests.harness.cluster import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_example_outside_the_checkout(tmp_path, monkeypatch, source):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run("uv", "build", "--quiet", "--wheel", "--out-dir", tmp_path, cwd=ROOT)
        [package] = tmp_path.glob("*.whl")
    run("uv", "venv", "--quiet", "--python", sys.executable, "venv", cwd=tmp_path)
    run("uv", "pip", "install", "--quiet", "--python", "venv", package, cwd=tmp_path)
    shutil.copy(ROOT / "examples" / "build.jsonl", tmp_path)

    summary = run("venv/bin/makeroom", "run", "build.jsonl", cwd=tmp_path)

    assert "Made room for link" in summary
    assert "42 jobs finished in" in summary
