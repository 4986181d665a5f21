"""Pickles that would do something when loaded. None does harm: they leave a marker, or take under a GiB."""

import pathlib
import pickle
import zlib


class _Marker:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return pathlib.Path.touch, (self.path,)


class _Allocation:
    def __reduce__(self):
        return str.ljust, ("", 600 << 20)


def leaving_a_marker(path, **beside):
    return pickle.dumps({"object": _Marker(path), **beside})


def bombs():
    return {
        "call": pickle.dumps({"object": _Allocation()}),
        "memo": b"\x80\x04Nr" + (40 << 20).to_bytes(4, "little") + b".",
        "length": b"\x80\x05\x96" + (600 << 20).to_bytes(8, "little") + b".",
        "doubling": b"\x80\x04})" + b"2\x86" * 24 + b"Ns.",
        "nesting": b"\x80\x04)" + b"\x85" * 50_000 + b".",
        "json": b'{"a":' * 50_000,
    }


def compressed_bomb():
    """600 MiB of zeros, in RQ's form for `data`."""
    compressor = zlib.compressobj()
    first, other = (
        compressor.compress(bytes(1 << 20)) + compressor.flush(zlib.Z_FULL_FLUSH) for _ in range(2)
    )
    checksum = ((600 << 20) % 65521 << 16 | 1).to_bytes(4)
    return first + other * 599 + b"\x03\x00" + checksum
