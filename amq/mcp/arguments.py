"""Take a tool's arguments as clients really send them, wherever their meaning is plain."""

from __future__ import annotations

import difflib
import json
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, get_origin

import pydantic

# Flags of `amq recv` that no tool has. Ignoring one would take mail that the caller meant to leave.
_FLAGS = ("from", "peek")


def _as_list(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        if text.lstrip().startswith("[") and all(isinstance(item, str) for item in json.loads(text)):
            return json.loads(text)
    return [text]


def read(
    model: type[pydantic.BaseModel], given: dict[str, Any], ours: Collection[str], warn: Callable[[str], None]
) -> dict[str, Any]:
    """`ours` are the names that any tool takes. Raises ValidationError, also for a name that is near one of those."""
    plain = {}
    for name, value in given.items():
        field = model.model_fields.get(name)
        if value in (None, "") and not (field and field.is_required()):
            continue
        if not field and not difflib.get_close_matches(name[:100].lower(), [*ours, *_FLAGS], cutoff=0.75):
            warn(f"{model.__name__} has no argument {name[:100]}, so it was ignored")
        elif field and get_origin(field.annotation) is list and isinstance(value, str):
            plain[name] = _as_list(value)
        else:
            plain[name] = value
    return dict(model.model_validate(plain))
