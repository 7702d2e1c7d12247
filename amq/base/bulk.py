"""Read thousands of messages at a time, a column at a time, so that the loops run in C.

Only plain mail takes this path: well-formed, UTC, and with no header key that can hold a number, which orjson
might round. For any other file the answer is None, and `amq.base.message` decides.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from operator import itemgetter
from typing import Any

import orjson

from amq.base import clock, fs, message, text

_BATCH = 200
_FIRST = 8192
_REQUIRED = ("schema", "id", "from", "to", "thread", "created")
_TYPES = {key: kind for key, kind in message.TYPES.items() if kind is not dict}
_TYPES |= {"to_project": str, "to_session": str, "expects_reply": bool}
_TYPES |= {"fyi": bool, "own_kind": bool, "outcome": str, "answers": str}
_IDS = re.compile(r"(?:[0-9A-Za-z][-.\w]*+(?<!\.md)\n)*+", re.ASCII)
_TIMES = re.compile(r"(?:\d{4}-\d\d-\d\dT(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,9})?Z\n)*+", re.ASCII)


def _every_line(pattern: re.Pattern[str], values: list[str]) -> bool:
    lines = "\n".join(values) + "\n"
    return lines.count("\n") == len(values) and pattern.fullmatch(lines) is not None


@cache
def _is_day(day: str) -> bool:
    return clock.instant(f"{day}T00:00:00Z") is not None


def _are_plain(headers: list[Any]) -> bool:
    if set(map(type, headers)) != {dict}:
        return False
    keys = set().union(*headers)
    if not (keys <= _TYPES.keys() and keys.issuperset(_REQUIRED)):
        return False
    columns = {
        key: list(map(itemgetter(key), headers)) if key in _REQUIRED else [h[key] for h in headers if key in h]
        for key in keys
    }
    for key, column in columns.items():
        if set(map(type, column)) != {_TYPES[key]}:
            return False
        if _TYPES[key] is list and not set(map(type, chain.from_iterable(column))) <= {str}:
            return False
    return (
        set(columns["schema"]) == {1}
        and _every_line(_IDS, columns["id"])
        and _every_line(_TIMES, columns["created"])
        and all(map(_is_day, set(map(itemgetter(slice(10)), columns["created"]))))
        and all(columns["to"])
        and all(map(text.is_handle, set(columns["from"]).union(*columns["to"])))
        and all(columns["thread"])
        and list(map(str.strip, columns["thread"])) == columns["thread"]
        and set(columns.get("priority", ())).issubset(message.PRIORITIES)
        and set(columns.get("kind", ())).issubset(message.KINDS)
    )


def headers(files: Sequence[bytes]) -> list[Any]:
    """The header of each plain message, and None for the others."""
    try:
        parsed = [orjson.loads(data[8 : data.index(b"\n---\n")]) for data in files if data[:8] == b"---json\n"]
        if len(parsed) == len(files) and _are_plain(parsed):
            return parsed
    except (ValueError, KeyError):
        pass  # One of the files is not plain. The caller reads it with care, and reports it.
    if len(files) <= 16:
        return [None] * len(files)
    half = len(files) // 2  # One odd file should not slow all the others down.
    return headers(files[:half]) + headers(files[half:])


def read(directory: str, names: Sequence[str]) -> Iterator[tuple[Sequence[str], list[Any], list[bytes]]]:
    """Batches of names, their headers or None, and their first 8 kB. The names are those of regular files."""
    at = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for start in range(0, len(names), _BATCH):
            batch = names[start : start + _BATCH]
            files = fs.beginnings(at, batch, _FIRST, message.MAX_SIZE)
            yield batch, headers(files), files
    finally:
        os.close(at)


def is_whole(data: bytes) -> bool:
    return len(data) < _FIRST
