"""Who is here: `presence set`, `presence list` and `who`."""

from __future__ import annotations

import os
import time

from amq.base import clock, fs, message, text
from amq.base.errors import AmqError, NotFoundError, UsageError
from amq.base.message import summary
from amq.mail.mailbox.inbox import check_member
from amq.queue import config, layout, notifier, presence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from amq.base.codec import Json
    from amq.mail.caller import Caller
    from amq.queue.context import Context
    from amq.queue.roots import Root

RECENT = 600
_SAID = ("status", "note", "last_seen")
SHARED = (*_SAID, "state", "state_since", "state_detail")
WAKE_KEYS = ("notifier_status", "notifier_mode", "notifier_reason", "doorbell_parked", "doorbell_attempts")
SILENT_AFTER = 7 * 86_400  # Seconds.


def _file_age(path: str) -> float:
    """Seconds since it was written; infinite if it is not there."""
    try:
        return time.time() - os.lstat(path).st_mtime
    except OSError:
        return float("inf")


def announce(caller: Caller, status: str, note: str = "", state: str = "") -> Json:
    """Record what the caller says of itself. Returns its presence record, as the file now has it."""
    me, root, strict = caller.me(), caller.root(), caller.strict
    state = message.check_choice("state", state, presence.STATES)
    if not (status.strip() or state):
        raise UsageError("no status was given; pass --status TEXT, such as busy, or --state")
    if not layout.is_initialized(root.path):
        raise NotFoundError(f"there is no queue at {root.path}; {root.how_to_create()}")
    if len(status) + len(note) > config.MAX_SIZE // 8:
        raise UsageError("the status and note are too long; keep them to a line or two", "too_large")
    if not (strict or fs.exists(layout.mailbox(root.path, me))) and root.ctx.minds_roster:
        from amq.queue import spelling

        spelling.check_own_handle(root, me)
    check_member(root, me, strict)
    layout.make_mailbox(root.path, me)
    changes: Json = {"schema": 1, "handle": me}
    if status.strip():
        changes |= {"status": status.strip(), "note": note.strip() or None}
    return presence.update(layout.mailbox(root.path, me), changes, state, note.strip())


def be_present(caller: Caller) -> fs.Lock:
    """Count as alive. The agent is gone once the last such lock has been released, as it is when its process ends."""
    return presence.hold(caller.inbox().mailbox_dir, "idle")


def record(mailbox_dir: str, warn: Callable[[str], None]) -> Json:
    """An agent's presence; empty if it has none that can be used."""
    try:
        said = (layout.real_mailbox(mailbox_dir) and presence.read(mailbox_dir)) or {}
        if not all(isinstance(said.get(key, ""), str) for key in ("status", "last_seen", "note")):
            raise config.broken(f"{mailbox_dir}/presence.json", "a key has the wrong type; run `amq presence set`")
    except AmqError as error:
        warn(str(error))
        return {}
    return said


def age(said: Json) -> float | None:
    """Seconds since the agent of this presence record was last seen, or None if it does not say."""
    seen = clock.instant(said.get("last_seen", ""))
    return None if seen is None else max(0.0, time.time() - seen / 1e9)


def source(mailbox_dir: str, said: Json) -> str:
    """Why the agent counts as active, or ""."""
    if mailbox_dir.endswith(f"/{layout.HUMAN}") or presence.activity(mailbox_dir, said).state == "gone":
        return ""
    if notifier.inspect(mailbox_dir).status == "valid":
        return "notifier_live"
    return "recent_activity" if (seconds := age(said)) is not None and seconds < RECENT else ""


def is_silent(mailbox_dir: str, seconds: float) -> bool:
    """Whether the agent has given no sign for that long, and neither it nor a waker runs. It parses no record."""
    if os.access(record := presence.path_of(mailbox_dir), os.F_OK):
        if _file_age(record) < seconds:
            return False
        if os.access(f"{mailbox_dir}/{presence.ALIVE}", os.F_OK) and presence.is_held(mailbox_dir):
            return False
    has_waker = os.access(f"{mailbox_dir}/{notifier.RECORD}", os.F_OK)
    return not (has_waker and notifier.inspect(mailbox_dir).status == "valid")


def _kind(handle: str) -> Json:
    return {"kind": "human" if handle == layout.HUMAN else "agent", "presence_applicable": handle != layout.HUMAN}


def listing(root: Root) -> list[Json]:
    """The presence record of each agent on a root's roster."""
    root.require()
    roster = config.roster(root.path)
    if roster is None:
        roster = [handle for handle in layout.handles(root.path) if handle != layout.HUMAN]
    rows = []
    for handle in dict.fromkeys((*roster, layout.HUMAN)):
        if said := record(layout.mailbox(root.path, handle), root.ctx.warn):
            row = {"schema": said.get("schema", 1), "handle": handle}
            now = presence.activity(layout.mailbox(root.path, handle), said, identity=root.ctx.identity)
            row |= {} if now.state == "unknown" else {"agent": now.row()}
            rows.append(row | summary(said, ("status", "last_seen"), ("note",)) | _kind(handle))
        elif handle == layout.HUMAN:
            rows.append({"handle": handle, "status": "human"} | _kind(handle))
    return rows


class Person:
    """One who has a mailbox, with what its presence record says."""

    def __init__(self, handle: str, said: Json, source: str, activity: presence.Activity) -> None:
        self.handle = handle
        self.activity = activity
        self.is_human = handle == layout.HUMAN
        self.active = bool(source)
        self.status: str = said.get("status", "")
        self.note: str = said.get("note", "")
        self.last_seen: str = said.get("last_seen", "")
        self._presence = said | {"presence_source": source}

    def row(self) -> Json:
        """As Go AMQ's `who --json` has it, and with the agent object if its state is known."""
        details = summary(self._presence, (), ("presence_source", "status", "last_seen", "note", *WAKE_KEYS[:3]))
        details |= {} if self.activity.state == "unknown" else {"agent": self.activity.row()}
        return {"handle": self.handle} | _kind(self.handle) | {"active": self.active} | details


def agents_in(root: str, ctx: Context) -> list[Person]:
    people = []
    for handle in layout.handles(root):
        if fs.is_dir(f"{(mailbox_dir := layout.mailbox(root, handle))}/inbox"):
            said = record(mailbox_dir, ctx.warn)
            activity = presence.activity(mailbox_dir, said, identity=ctx.identity)
            people.append(Person(handle, said, source(mailbox_dir, said), activity))
    return people


def _shared(mailbox_dir: str, ctx: Context) -> Json:
    """The part of an agent's presence that another project may see."""
    said = record(mailbox_dir, lambda _: None)  # `amq who` warns of a damaged one.
    shared = {key: said[key][:200] for key in _SAID if key in said}
    if (now := presence.activity(mailbox_dir, said, identity=ctx.identity)).state != "unknown":
        shared |= {"state": now.state, "state_since": now.since, "state_detail": "" if now.is_quiet else now.detail}
    return shared


def reachable(root: Root) -> Json:
    """Whom another project can write to: by session, "" being the base, the roster and each mailbox's presence."""
    by_session = {}
    for session in ("", *filter(text.is_name, layout.sessions(root.base))):
        path = f"{root.base}/{session}".rstrip("/")
        agents = {handle: _shared(layout.mailbox(path, handle), root.ctx) for handle in layout.reachable(path)}
        try:
            roster = config.roster(path)
        except AmqError:
            roster = None  # This project's own commands report a broken one.
        by_session[session] = {"roster": roster, "agents": agents}
    return by_session


def is_long_silent(root: str) -> bool:
    """Whether no agent of a session has joined or given a sign for a week."""
    if not fs.is_dir(f"{root}/agents") or _file_age(f"{root}/agents") < SILENT_AFTER:
        return False
    mailboxes = (layout.mailbox(root, name) for name in os.listdir(f"{root}/agents"))
    return all(is_silent(one, SILENT_AFTER) for one in mailboxes if os.access(presence.path_of(one), os.F_OK))


def who(root: Root, silent: list[str] | None = None) -> dict[str, list[Person]]:
    """The agents of a tree by session. The base root comes first, as "", and is there even if it is empty.

    With a list for them, other sessions that have long been `silent` are only named there.
    """
    sessions = {}
    for name in layout.sessions(root.base):
        if name[0] == "_":
            continue
        if silent is not None and name != root.session and is_long_silent(f"{root.base}/{name}"):
            silent.append(name)
        elif people := agents_in(f"{root.base}/{name}", root.ctx):
            sessions[name] = people
    return {"": agents_in(root.base, root.ctx)} | sessions
