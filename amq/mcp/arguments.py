"""Take a tool's arguments as clients really send them, wherever their meaning is plain.

An optional argument that is `null` or `""` counts as left out, and a list may come as JSON text or as one string. An
unknown argument is ignored with a warning, unless its name is near one that a tool takes, or asks for what none does,
such as `project` or `dry_run`.
"""

from __future__ import annotations

import difflib
import json
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, get_origin

import pydantic

# What the command, or mail in general, has and no tool takes. To ignore one would send or take the wrong mail.
_LACKING = ("from", "peek", "project", "context", "attachments", "files", "include", "cc", "dry_run")


def _as_list(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        if text.lstrip().startswith("[") and all(isinstance(item, str) for item in json.loads(text)):
            return json.loads(text)
    return [text]


def _as_meant(name: str, annotation: object, value: Any) -> Any:
    if annotation is str and type(value) is int:
        return str(value)
    if get_origin(annotation) is list and isinstance(value, str):
        value = _as_list(value)
    if not (isinstance(value, list) and all(isinstance(item, str) for item in value)):
        return value
    if name == "to":
        value = [handle.strip() for item in value for handle in item.split(",")]
    return list(filter(None, value))


def read(
    model: type[pydantic.BaseModel], given: dict[str, Any], ours: Collection[str], warn: Callable[[str], None]
) -> dict[str, Any]:
    """`ours` are the names that any tool takes. Raises ValidationError, also for a name that is near one of those."""
    plain = {}
    mistakable = [*ours, *_LACKING] if model.model_fields else []
    for name, value in given.items():
        field = model.model_fields.get(name)
        if value in (None, "") and not (field and field.is_required()):
            continue
        if field:
            plain[name] = _as_meant(name, field.annotation, value)
        elif difflib.get_close_matches(name[:100].lower(), mistakable, cutoff=0.75):
            plain[name] = value
        else:
            warn(f"{model.__name__} has no argument {name[:100]}, so it was ignored")
    return dict(model.model_validate(plain))
