import pytest

from tests.harness.proxy import Proxy


@pytest.fixture
def proxy(server):
    proxy = Proxy(server.port)
    yield proxy
    proxy.close()
