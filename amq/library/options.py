"""The arguments of the library's calls, checked and turned into what the operations take."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

from amq.base import codec
from amq.base.errors import UsageError
from amq.mail.draft import Draft
from amq.mail.send.operations import Destination

Path = str | os.PathLike[str]


class Content(TypedDict, total=False):
    """The options of `reply`. An unknown option is a TypeError. `diff` is of the current directory's checkout."""

    subject: str
    kind: str
    priority: str
    labels: str | Sequence[str]
    context: dict[str, Any] | None
    attach: Path | Sequence[Path]
    diff: bool
    base: str
    head: str
    include: Path | Sequence[Path]
    fyi: bool
    allow_empty: bool


class Sending(Content, total=False):
    """The options of `send`, `broadcast` and `ask`: those of `reply`, and these.

    `request=False` keeps mail from being a request by its kind.
    """

    thread: str
    refs: str | Sequence[str]
    key: str
    request: bool | None
    expires: float | None
    replaces: str
    project: str
    session: str
    allow_self: bool
    allow_unknown: bool


class Filters(TypedDict, total=False):
    sender: str
    thread: str
    kind: str
    labels: str | Sequence[str]


def check_text(**values: object) -> None:
    for name, value in values.items():
        if not isinstance(value, str):
            raise UsageError(f"{name} must be a string, not {type(value).__name__}")


def _as_strings(name: str, value: object) -> list[str]:
    items: list[Any] = list(value) if isinstance(value, Iterable) else [value]
    for item in items:
        if not isinstance(item, str):
            raise UsageError(f"{name} must be strings, not {type(item).__name__}")
    return items


def as_words(name: str, value: str | Sequence[str]) -> list[str]:
    return value.replace(",", " ").split() if isinstance(value, str) else _as_strings(name, value)


def as_labels(value: str | Sequence[str]) -> list[str]:
    if isinstance(value, str):
        return [label.strip() for label in value.split(",") if label.strip()]
    return _as_strings("labels", value)


def _check_names(options: Mapping[str, object], allowed: frozenset[str]) -> None:
    if not allowed.issuperset(options):
        raise TypeError(f"unexpected keyword argument {min(options.keys() - allowed)!r}")


def as_draft(body: str | bytes, options: Sending | Content, allowed: frozenset[str]) -> Draft:
    _check_names(options, allowed)
    if isinstance(body, str):
        body = codec.well_formed(body).encode()
    elif not isinstance(body, bytes | bytearray):
        raise UsageError(f"a body is str or bytes, not {type(body).__name__}")
    given: dict[str, Any] = {}
    value: Any
    for key, value in options.items():
        if key == "labels":
            value = as_labels(value)
        elif key == "refs":
            value = as_words("refs", value)
        elif key in ("attach", "include"):
            value = [os.fspath(file) for file in ([value] if isinstance(value, str | os.PathLike) else value or ())]
        given[key] = value
    return Draft.from_options(given).with_body(bytes(body), options.get("allow_empty", False))


def check_times(timeout: float | None = None, lease: float = 1) -> None:
    if not 0 < lease < 1e9 or not (timeout is None or timeout >= 0):
        raise UsageError("lease must be a positive number of seconds, and timeout zero or more")


def as_destination(to: str | Sequence[str] | None, options: Sending) -> Destination:
    project, session = options.get("project") or "", options.get("session") or ""
    check_text(project=project, session=session)
    return Destination(
        None if to is None else as_words("recipients", to),
        project,
        session,
        allow_self=options.get("allow_self", False),
        allow_unknown=options.get("allow_unknown", False),
    )


def as_filters(only: Filters) -> dict[str, Any]:
    _check_names(only, Filters.__optional_keys__)
    check_text(sender=only.get("sender", ""), thread=only.get("thread", ""), kind=only.get("kind", ""))
    return {**only, "labels": as_labels(only.get("labels", ()))}
