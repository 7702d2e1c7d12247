"""The values that shell completion offers for a flag."""

from __future__ import annotations

from collections.abc import Callable

import typer

from amq.base import message, text
from amq.base.errors import AmqError
from amq.hosts import IDENTITY
from amq.mail.caller import Caller
from amq.queue import layout
from amq.queue.context import Context

_FIXED = {
    "kind": message.KINDS,
    "priority": message.PRIORITIES,
    "stage": message.RECEIPT_STAGES,
    "wait_for": message.RECEIPT_STAGES,
}
_FROM_QUEUE = ("me", "from_", "agents", "to", "session", "from_session", "project")


def _from_queue(name: str, typed: dict[str, str]) -> list[str]:
    """The projects, sessions or handles that the flag `name` could take, given the flags that are typed so far."""
    root = Caller(Context(lambda _: None, identity=IDENTITY), typed.get("root")).root()
    if name == "project":
        return list(root.peers)
    peer = root.peers.get(typed.get("project", ""), "") if name in ("to", "session") else ""
    if name.endswith("session"):
        return layout.sessions(peer or root.base)
    session = typed.get("session", "")
    handles = layout.handles(f"{peer or root.base}/{session}" if session else peer or root.path)
    if name == "to" and not peer:
        handles += [f"{handle}@{project}" for project, path in root.peers.items() for handle in layout.handles(path)]
    return handles


def for_flag(name: str) -> Callable[[typer.Context, str], list[str]] | None:
    def suggest(ctx: typer.Context, incomplete: str) -> list[str]:
        typed = {key: value[-1] for key, value in ctx.params.items() if value and isinstance(value, list | tuple)}
        try:
            values = _FIXED.get(name) or _from_queue(name, typed)
        except (AmqError, OSError):
            return []  # An error would garble the line being typed. The command itself will report it.
        earlier, comma, _ = incomplete.rpartition(",")
        # zsh evaluates what we print, so a name that would need quoting is not offered.
        return [earlier + comma + value for value in values if text.quote(earlier + value) == earlier + value]

    return suggest if name in _FIXED or name in _FROM_QUEUE else None
