import pytest

pytest.register_assert_rewrite("tests.harness")

from tests.harness import waiting  # noqa: E402
from tests.harness.cluster import Cluster  # noqa: E402
from tests.harness.invariants import check_invariants  # noqa: E402
from tests.harness.server import Server  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the slow suites")


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("slow"):
            if not item.get_closest_marker("timeout"):
                item.add_marker(pytest.mark.timeout(600))
            if not config.getoption("--slow"):
                item.add_marker(pytest.mark.skip(reason="needs --slow"))


@pytest.fixture(autouse=True)
def patience(request, monkeypatch):
    """A slow test may share its cores with an emulated machine or a chaos run."""
    if request.node.get_closest_marker("slow"):
        monkeypatch.setattr(waiting, "PATIENCE", 4 * waiting.PATIENCE)
        monkeypatch.setenv("MAKEROOM_TEST_PATIENCE", str(waiting.PATIENCE))


@pytest.fixture
def server_options():
    """Override this to start the server with other settings."""
    return ()


@pytest.fixture
def server(tmp_path, server_options):
    server = Server(tmp_path / "server", *server_options)
    try:
        yield server
        if server.process.poll() is None:
            check_invariants(server.redis)
    finally:
        server.kill()


@pytest.fixture
def redis(server):
    return server.redis


@pytest.fixture
def cluster(server, tmp_path):
    cluster = Cluster(server, tmp_path)
    try:
        yield cluster
        if server.process.poll() is None:
            check_invariants(server.redis)
    finally:
        cluster.stop()
        for process in cluster.processes:
            print(f"--- {process.name} ({process.returncode})\n{process.log[-4000:]}")
