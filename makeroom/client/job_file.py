"""Files of jobs: JSON Lines, one job on each line."""

import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

from makeroom.client.spec import JobSpec, parse_spec
from shared_state.errors import BadInput
from shared_state.units import quoted

MAX_LINE = 1 << 20
MAX_JOBS = 1_000_000


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise BadInput(f"the key {quoted(key)} is there twice; keep one")
        table[key] = value
    return table


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def _decode(line: str) -> object:
    try:
        return _DECODER.decode(line)
    except json.JSONDecodeError as error:
        raise BadInput(
            f"not valid JSON at column {error.pos + 1} ({error.msg}); write each job as one {{...}} on one line"
        ) from None
    except BadInput:
        raise
    except (RecursionError, ValueError):
        raise BadInput("a value is nested too deeply, or a number is too long") from None


def _check_names(spec: JobSpec, lines_by_name: dict[str, int]) -> None:
    for name in spec.after:
        if name not in lines_by_name:
            raise BadInput(f"after: no earlier line has the name {quoted(name)}")
    if spec.name and lines_by_name.setdefault(spec.name, spec.line) != spec.line:
        raise BadInput(f"name: {quoted(spec.name)} is already the name of line {lines_by_name[spec.name]}")


def _parse_lines(lines: Iterable[str], source: str) -> Iterator[JobSpec]:
    lines_by_name: dict[str, int] = {}
    for number, line in enumerate(lines, 1):
        try:
            if len(line.rstrip("\n")) > MAX_LINE:
                raise BadInput(f"it is longer than the limit of {MAX_LINE:,} characters")
            if number > MAX_JOBS:
                raise BadInput(f"a file may have {MAX_JOBS:,} lines at most; split it")
            if line.strip():
                spec = parse_spec(_decode(line.rstrip()), number)
                _check_names(spec, lines_by_name)
                yield spec
        except BadInput as error:
            raise BadInput(f"{source}, line {number}: {error}") from None


def read_jobs(path: str | os.PathLike[str]) -> list[JobSpec]:
    """Read and check a whole file. `-` is standard input."""
    piped = path == "-"
    source = "standard input" if piped else os.fspath(path)
    try:
        with open(0 if piped else path, encoding="utf-8-sig", closefd=not piped) as file:
            specs = list(_parse_lines(iter(lambda: file.readline(MAX_LINE + 1), ""), source))
    except OSError as error:
        raise BadInput(f"cannot read {source}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{source} is not UTF-8 text; save it as UTF-8") from None
    if not specs:
        raise BadInput(f'{source} holds no jobs; write one on each line, such as {{"command": "make"}}')
    return specs
