"""Rendezvous hashing: all replicas agree on who does what, and only a leaver's share ever moves."""

from collections.abc import Iterable

import mmh3


def preference(key: str, names: Iterable[str]) -> list[str]:
    """The names, starting with the one that `key` belongs to."""
    return sorted(names, key=lambda name: (mmh3.hash_bytes(f"{name}\0{key}".encode()), name))


def rendezvous(key: str, names: Iterable[str]) -> str | None:
    """The name that `key` belongs to, or None when there are no names."""
    return next(iter(preference(key, names)), None)
