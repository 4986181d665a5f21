"""Reads plain data out of a job's `meta` without running it.

`pickle.loads` can run code, and even a restricted unpickler can be made to allocate or hash without bound. This
walks the opcodes instead, in time and memory that grow with the input alone. Objects come out as `Opaque`.
"""

import json
import pickletools
from typing import Any


class Opaque(dict[str, Any]):
    """An object that was not built. Items are kept, since `OrderedDict` and its kin are pickled this way."""


_LITERAL_TYPES = {"int", "int_or_bool", "float", "str", "bytes_or_str"}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}


def _set_items(target: object, items: list[Any]) -> None:
    if isinstance(target, dict):
        for key, value in zip(items[::2], items[1::2], strict=True):
            # Hashing a nested tuple, or many colliding numbers, can take for ever.
            target[key if isinstance(key, str) else None] = value


def _walk_pickle(pickled: bytes) -> object:
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[str, Any] = {}
    for opcode, argument, _ in pickletools.genops(pickled):
        name, before, after = opcode.name, opcode.stack_before, opcode.stack_after
        if name == "MARK":
            marks.append(len(stack))
        elif name == "MEMOIZE" or name.endswith("PUT"):
            memo[str(len(memo) if argument is None else argument)] = stack[-1]
        elif name.endswith("GET"):
            stack.append(memo[str(argument)])
        elif name == "POP" and marks and marks[-1] == len(stack):
            marks.pop()
        elif name == "DUP":
            stack.append(stack[-1])
        elif name in _CONSTANTS:
            stack.append(_CONSTANTS[name])
        elif not before and after and after[0].name in _LITERAL_TYPES:
            stack.append(argument)
        else:
            if pickletools.markobject in before:
                start = marks.pop() - before.index(pickletools.markobject)
            else:
                start = len(stack) - len(before)
            if start < 0:
                raise ValueError("the stack is too short")
            taken = stack[start:]
            del stack[start:]
            if name == "STOP":
                return taken[0]
            if name in ("EMPTY_DICT", "DICT"):
                stack.append({})
                _set_items(stack[-1], taken)
            elif name in ("SETITEM", "SETITEMS"):
                _set_items(taken[0], taken[1:])
                stack.append(taken[0])
            elif name == "BUILD":
                stack.append(taken[0])
            elif after:
                stack.append([] if after[0].name in ("list", "tuple", "set", "frozenset") else Opaque())
    raise ValueError("the pickle has no end")


def read_meta(raw: bytes) -> object:
    """Raises ValueError for anything but a pickle or JSON."""
    try:
        if raw.lstrip()[:1] == b"{":
            return json.loads(raw)
        return _walk_pickle(raw)
    except (ValueError, LookupError, RecursionError, OverflowError, Warning) as error:
        raise ValueError(str(error)) from None
