"""Read the JSON of a plan, and collect each thing that is wrong with it, by its place."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import Any, TypeVar

import amq
from amq import layer

T = TypeVar("T")
_MAX_SIZE = 1 << 20
_KINDS = {str: "text in double quotes", list: "a list", dict: "an object", int: "a number", bool: "true or false"}


def quoted(value: object) -> str:
    return json.dumps(str(value)[:80], ensure_ascii=False)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if members.setdefault(key, value) != value:
            raise ValueError(f"the key {quoted(key)} appears twice in one object")
    return members


class Fields:
    """One object of a file. As in Go, keys are read in any letter case, and null counts as absent."""

    def __init__(self, value: object, place: str, keys: Sequence[str], problems: list[str]) -> None:
        self.place, self.problems = place, problems
        self.values: dict[str, Any] = {}
        self.is_object = isinstance(value, dict)
        if not isinstance(value, dict):
            self.complain("", "it must be an object")
            return
        for key, item in value.items():
            if key.lower() not in keys:
                self.complain("", f"the key {quoted(key)} is not known; use {', '.join(keys)}")
            elif item is not None and self.values.setdefault(key.lower(), item) != item:
                self.complain(key.lower(), "it appears twice in different letter case; keep one")

    @classmethod
    def of_file(cls, project: str, name: str, keys: Sequence[str], problems: list[str]) -> Fields | None:
        """None if there is no such file, or it cannot be parsed."""
        path = f"{project}/{name}"
        try:
            if os.path.islink(path):
                raise amq.AmqError("it is a symlink; put a real file in its place")
            if (data := layer.read_file(path, _MAX_SIZE)) is None:
                return None
            value = json.loads(data, object_pairs_hook=_without_repeats)
        except amq.AmqError as error:
            problems.append(f"{name}: {error}")
        except (ValueError, RecursionError) as error:
            reason = "it is nested too deeply" if isinstance(error, RecursionError) else error
            problems.append(f"{name}: it is not valid JSON ({reason}); correct it")
        else:
            fields = cls(value, f"{name}:", ["schema", *keys], problems)
            if fields.is_object and (type(schema := fields.values.get("schema")), schema) != (int, 1):
                fields.complain("schema", "it must be 1")
            return fields
        return None

    def place_of(self, key: str) -> str:
        gap = " " if self.place.endswith(":") else "."
        return f"{self.place}{gap}{key}" if key else self.place.removesuffix(":")

    def complain(self, key: str, problem: str) -> None:
        self.problems.append(f"{self.place_of(key)}: {problem}")

    def get(self, key: str, default: T, *, required: bool = False) -> T:
        """The value, if it is of the default's type."""
        value = self.values.get(key, default)
        if type(value) is not type(default):
            self.complain(key, f"it must be {_KINDS[type(default)]}")
            return default
        if required and not value and self.is_object:
            self.complain(key, "it is missing or empty; fill it in")
        return value

    def choice(self, key: str, choices: Sequence[str]) -> str:
        """The first is the default."""
        if (value := self.get(key, "") or choices[0]) not in choices:
            self.complain(key, f"{quoted(value)} is not known; use {' or '.join(choices)}")
        return value

    def words(self, key: str, *, required: bool = False) -> list[str]:
        words = self.get(key, list[Any](), required=required)
        wrong = [index for index, word in enumerate(words) if not (isinstance(word, str) and word)]
        for index in wrong:
            self.complain(f"{key}[{index}]", "it must be text, and not empty")
        return [] if wrong else words

    def within(self, key: str, keys: Sequence[str]) -> Fields | None:
        return Fields(self.values[key], self.place_of(key), keys, self.problems) if key in self.values else None
