import pytest
from redis.connection import parse_url

from makeroom.cli.common import resolve_url
from tests.k8s.conftest import PASSWORD


@pytest.mark.parametrize(
    ("url", "user", "password"),
    [
        ("redis://host:6379/0", None, PASSWORD),
        ("rediss://me@host:6379", "me", PASSWORD),
        ("unix:///run/redis.sock", None, PASSWORD),
        ("redis://me:own@host", "me", "own"),
    ],
)
def test_a_password_from_the_environment_is_taken_as_it_is(monkeypatch, url, user, password):
    monkeypatch.setenv("MAKEROOM_PASSWORD", PASSWORD)
    options = parse_url(resolve_url(url))
    assert (options.get("username"), options["password"]) == (user, password)
