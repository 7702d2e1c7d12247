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

# Options that a model may expect, from the commands or from e-mail, but that no tool has. These are refused, since
# ignoring one would send or take the wrong mail.
_UNSUPPORTED = ("from", "peek", "project", "context", "attachments", "files", "include", "cc", "dry_run")


def _as_list(text: str) -> Any:
    with suppress(ValueError, RecursionError):  # Text that is no JSON list is one item.
        if text.lstrip().startswith("[") and all(isinstance(item, str) for item in json.loads(text)):
            return json.loads(text)
    return [text]


def _coerced(name: str, annotation: object, value: Any) -> Any:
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
    model: type[pydantic.BaseModel], given: dict[str, Any], known_names: Collection[str], warn: Callable[[str], None]
) -> dict[str, Any]:
    """`known_names` are the arguments of all tools. Raises ValidationError, also for a name that is near one."""
    plain = {}
    mistakable = [*known_names, *_UNSUPPORTED] if model.model_fields else []
    for name, value in given.items():
        field = model.model_fields.get(name)
        if value in (None, "") and not (field and field.is_required()):
            continue
        if field:
            plain[name] = _coerced(name, field.annotation, value)
        elif difflib.get_close_matches(name[:100].lower(), mistakable, cutoff=0.75):
            plain[name] = value  # The model refuses it, and names the arguments that it has.
        else:
            warn(f"{model.__name__} has no argument {name[:100]}, so it was ignored")
    return dict(model.model_validate(plain))
