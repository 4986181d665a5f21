"""Rendezvous hashing: all replicas agree on who does what, and only a leaver's share ever moves."""

from collections.abc import Iterable
from functools import partial

import mmh3


def _score(key: str, name: str) -> bytes:
    return mmh3.hash_bytes(f"{name}\0{key}".encode())


def preference(key: str, names: Iterable[str]) -> list[str]:
    """The names, starting with the one that `key` belongs to."""
    return sorted(names, key=partial(_score, key))


def rendezvous(key: str, names: Iterable[str]) -> str | None:
    """The name that `key` belongs to, or None when there are no names."""
    return min(names, key=partial(_score, key), default=None)
