"""Who is here: `presence set`, `presence list` and `who`."""

from __future__ import annotations

import time

from amq import clock, fs, text
from amq.core import boxes, config, layout, notifier, presence
from amq.core.inbox import check_member
from amq.errors import AmqError, UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from amq.codec import Json
    from amq.core.roots import Root

RECENT = 600
SHARED = ("status", "note", "last_seen")
WAKE_KEYS = ("notifier_status", "notifier_mode", "notifier_reason", "doorbell_parked", "doorbell_attempts")


def announce(root: Root, me: str, status: str, note: str = "", *, strict: bool = False) -> Json:
    if not status.strip():
        raise UsageError("no status was given; pass --status TEXT, such as busy")
    if not layout.is_initialized(root.path):
        raise AmqError(f"there is no queue at {root.path}; {root.how_to_create()}")
    if len(status) + len(note) > config.MAX_SIZE // 8:
        raise UsageError("the status and note are too long; keep them to a line or two", "too_large")
    check_member(root, me, strict)
    layout.make_mailbox(root.path, me)
    changes = {"schema": 1, "handle": me, "status": status.strip(), "note": note.strip() or None}
    return presence.update(layout.mailbox(root.path, me), changes)


def record(agent: str, warn: Callable[[str], None]) -> Json:
    """An agent's presence; empty if it has none that can be used."""
    try:
        found = (layout.real_mailbox(agent) and presence.read(agent)) or {}
        if not all(isinstance(found.get(key, ""), str) for key in ("status", "last_seen", "note")):
            raise config.broken(f"{agent}/presence.json", "a key has the wrong type; run `amq presence set`")
    except AmqError as error:
        warn(str(error))
        return {}
    return found


def age(found: Json) -> float | None:
    seen = clock.instant(found.get("last_seen", ""))
    return None if seen is None else max(0.0, time.time() - seen / 1e9)


def source(agent: str, found: Json) -> str:
    """Why the agent counts as active, or ""."""
    if agent.endswith(f"/{layout.HUMAN}"):
        return ""
    if notifier.inspect(agent)["status"] == "valid":
        return "notifier_live"
    return "recent_activity" if (seconds := age(found)) is not None and seconds < RECENT else ""


def _kind(handle: str) -> Json:
    return {"kind": "human" if handle == layout.HUMAN else "agent", "presence_applicable": handle != layout.HUMAN}


def listing(root: Root) -> list[Json]:
    root.require()
    roster = config.roster(root.path)
    if roster is None:
        roster = [handle for handle in layout.handles(root.path) if handle != layout.HUMAN]
    rows = []
    for handle in dict.fromkeys((*roster, layout.HUMAN)):
        if found := record(layout.mailbox(root.path, handle), root.ctx.warn):
            row = {"schema": found.get("schema", 1), "handle": handle}
            rows.append(row | boxes.summary(found, ("status", "last_seen"), ("note",)) | _kind(handle))
        elif handle == layout.HUMAN:
            rows.append({"handle": handle, "status": "human"} | _kind(handle))
    return rows


def agents_in(root: str, warn: Callable[[str], None]) -> list[Json]:
    rows = []
    for handle in layout.handles(root):
        if fs.is_dir(f"{(agent := layout.mailbox(root, handle))}/inbox"):
            found = record(agent, warn)
            why = source(agent, found)
            optional = ("presence_source", "status", "last_seen", "note", *WAKE_KEYS[:3])
            details = boxes.summary(found | {"presence_source": why}, (), optional)
            rows.append({"handle": handle} | _kind(handle) | {"active": bool(why)} | details)
    return rows


def census(root: Root) -> Json:
    """Whom another project can write to: by session, "" being the base, the roster and each mailbox's presence."""
    found = {}
    for session in ("", *filter(text.is_name, layout.sessions(root.base))):
        path = f"{root.base}/{session}".rstrip("/")
        seen = {handle: record(layout.mailbox(path, handle), lambda _: None) for handle in layout.reachable(path)}
        agents = {handle: {key: said[key][:200] for key in SHARED if key in said} for handle, said in seen.items()}
        try:
            roster = config.roster(path)
        except AmqError:
            roster = None
        found[session] = {"roster": roster, "agents": agents}
    return found


def who(root: Root) -> list[Json]:
    """The sessions of a tree, each with its agents."""
    names = [name for name in layout.sessions(root.base) if name[0] != "_"]
    found = [{"name": name, "agents": agents_in(f"{root.base}/{name}", root.ctx.warn)} for name in names]
    return [session for session in found if session["agents"]]
