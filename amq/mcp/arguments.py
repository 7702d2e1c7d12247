"""Take a tool's arguments as clients really send them, wherever their meaning is plain.

An optional argument that is `null` or `""` counts as left out, and a list may come as JSON text or as one string.
Seconds may come as a duration, such as `"30s"`. A few names that the commands use work too, such as `approve` in
`reply` and `timeout` in `recv`. Any other unknown argument is ignored with a warning, unless its name is near one that
a tool takes, or asks for what none does, such as `project` or `dry_run`.
"""

from __future__ import annotations

import difflib
import json
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, get_origin

import pydantic

from amq.base import clock

# Options that a model may expect, from the commands or from e-mail, but that no tool has. These are refused, since
# ignoring one would send or take the wrong mail.
_UNSUPPORTED = ("from", "peek", "project", "context", "attachments", "files", "include", "cc", "dry_run")
_IN_SECONDS = ("wait", "timeout", "lease", "expires")
_USUAL_WAIT = 50  # Seconds, for `wait: true`. Some hosts give a call up after a minute.
# Other names for an argument. Each counts only in a tool that has the argument, and lacks one of that name.
_SYNONYMS = {"message_id": "id", "message": "body", "text": "body", "from": "sender", "timeout": "wait"}
# The switches of `amq reply`. If `progress` were ignored, the reply would end the request.
_REPLY_SWITCHES = {
    "progress": ("outcome", "progress"),
    "ask": ("outcome", "question"),
    "decline": ("outcome", "declined"),
    "approve": ("verdict", "approved"),
    "request_changes": ("verdict", "changes_requested"),
}


def _as_list(text: str) -> Any:
    with suppress(ValueError, RecursionError):  # Text that is no JSON list is one item.
        if text.lstrip().startswith("[") and all(isinstance(item, str) for item in json.loads(text)):
            return json.loads(text)
    return [text]


def _under_own_names(model: type[pydantic.BaseModel], given: dict[str, Any]) -> dict[str, Any]:
    """A name that contradicts another argument stays as it is, and is refused."""
    renamed = {name: value for name, value in given.items() if value is not None}
    synonyms = _SYNONYMS | ({"thread": "id"} if model.__name__ == "thread" else {})
    if renamed.get("wait") is True and "timeout" in renamed:
        del renamed["wait"]
    for other, name in synonyms.items():
        if other in renamed and other not in model.model_fields and name in model.model_fields and name not in renamed:
            renamed[name] = renamed.pop(other)
    for switch, (name, value) in _REPLY_SWITCHES.items() if model.__name__ == "reply" else ():
        if renamed.get(name) == switch:
            renamed[name] = value
        if renamed.get(switch) is False:
            del renamed[switch]
        elif renamed.get(switch) is True and renamed.get(name, "") in ("", value):
            del renamed[switch]
            renamed[name] = value
    return renamed


def _coerced(name: str, annotation: object, value: Any) -> Any:
    if name in _IN_SECONDS and annotation is float:
        if value is True:  # Pydantic would take it for 1 second.
            return _USUAL_WAIT if name == "wait" else "true"
        with suppress(ValueError):  # It may be a bare number. Pydantic refuses all else.
            return clock.parse_duration(value) if isinstance(value, str) else value
    if name == "to" and annotation is str and isinstance(value, list) and len(value) == 1:
        return value[0]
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
    mistakable = [*known_names, *_UNSUPPORTED, *_SYNONYMS, *_REPLY_SWITCHES] if model.model_fields else []
    for name, value in _under_own_names(model, given).items():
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
