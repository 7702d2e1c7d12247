"""Who is here: `presence set`, `presence list` and `who`."""

from __future__ import annotations

import os
import time

from amq.base import fs, message, text
from amq.base.address import Address
from amq.base.errors import AmqError, NotFoundError, UsageError
from amq.base.message import summary
from amq.mail.mailbox.inbox import check_member
from amq.queue import config, layout, notifier, presence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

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


def announce(caller: Caller, status: str, note: str = "", state: str = "") -> presence.Record:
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


def record(mailbox_dir: str, warn: Callable[[str], None]) -> presence.Record:
    """An agent's presence; empty if it has none that can be used."""
    try:
        if layout.real_mailbox(mailbox_dir):
            return presence.read(mailbox_dir)
    except AmqError as error:
        warn(str(error))
    return presence.Record({})


def source(mailbox_dir: str, said: presence.Record) -> str:
    """Why the agent counts as active, or ""."""
    if mailbox_dir.endswith(f"/{layout.HUMAN}") or presence.activity(mailbox_dir, said).state == "gone":
        return ""
    if notifier.inspect(mailbox_dir).status == "valid":
        return "notifier_live"
    return "recent_activity" if (seconds := said.age()) is not None and seconds < RECENT else ""


def is_silent(mailbox_dir: str, seconds: float) -> bool:
    """Whether the agent has given no sign for that long, and neither it nor a waker runs. It parses no record."""
    if os.access(record := presence.path_of(mailbox_dir), os.F_OK):
        if _file_age(record) < seconds:
            return False
        if os.access(f"{mailbox_dir}/{presence.ALIVE}", os.F_OK) and presence.is_held(mailbox_dir):
            return False
    return not (notifier.has_record(mailbox_dir) and notifier.inspect(mailbox_dir).status == "valid")


class Person:
    """One who has a mailbox, with what its presence record says."""

    def __init__(self, root: str, handle: str, ctx: Context) -> None:
        mailbox_dir = layout.mailbox(root, handle)
        self.handle = handle
        self.is_human = handle == layout.HUMAN
        self._said = record(mailbox_dir, ctx.warn)
        self._source = source(mailbox_dir, self._said)
        self.has_a_record = bool(self._said.whole)
        self.activity = presence.activity(mailbox_dir, self._said, identity=ctx.identity)
        self.active = bool(self._source)
        self.is_guest = self._said.is_guest
        self.status = self._said.status
        self.note = self._said.note
        self.last_seen = self._said.last_seen

    @property
    def says(self) -> str:
        """Its own words. `active` is only what a record starts with, and one who has gone says nothing any more."""
        if self.activity.state == "gone":
            return ""
        return ": ".join(words for words in (self.status, self.note) if words not in ("", "active"))

    @property
    def has_been_seen(self) -> bool:
        return self.has_a_record or self.active

    def _kind_keys(self) -> Json:
        return {"kind": "human" if self.is_human else "agent", "presence_applicable": not self.is_human}

    def _agent_key(self) -> Json:
        return {} if self.activity.state == "unknown" else {"agent": self.activity.row()}

    def row(self) -> Json:
        """As Go AMQ's `who --json` has it, and with the agent object if its state is known."""
        facts = self._said.whole | {"presence_source": self._source}
        details = summary(facts, (), ("presence_source", "status", "last_seen", "note", *WAKE_KEYS[:3]))
        return {"handle": self.handle} | self._kind_keys() | {"active": self.active} | details | self._agent_key()

    def presence_row(self) -> Json:
        """As Go AMQ's `presence list --json` has it."""
        if not self.has_a_record:
            return {"handle": self.handle, "status": "human"} | self._kind_keys()
        row = {"schema": self._said.whole.get("schema", 1), "handle": self.handle} | self._agent_key()
        return row | summary(self._said.whole, ("status", "last_seen"), ("note",)) | self._kind_keys()


def listing(root: Root) -> list[Person]:
    """The agents on a root's roster that have a presence record, and the person."""
    root.require()
    roster = config.roster(root.path)
    if roster is None:
        roster = [handle for handle in layout.handles(root.path) if handle != layout.HUMAN]
    everyone = [Person(root.path, handle, root.ctx) for handle in dict.fromkeys((*roster, layout.HUMAN))]
    return [person for person in everyone if person.has_a_record or person.is_human]


def agents_in(root: str, ctx: Context) -> list[Person]:
    with_inbox = [handle for handle in layout.handles(root) if fs.is_dir(f"{layout.mailbox(root, handle)}/inbox")]
    return [Person(root, handle, ctx) for handle in with_inbox]


def _shared(mailbox_dir: str, ctx: Context) -> Json:
    """The part of an agent's presence that another project may see."""
    said = record(mailbox_dir, lambda _: None)  # `amq who` warns of a damaged one.
    shared = {key: said.whole[key][:200] for key in _SAID if key in said.whole}
    if (now := presence.activity(mailbox_dir, said, identity=ctx.identity)).state != "unknown":
        shared |= {"state": now.state, "state_since": now.since, "state_detail": "" if now.is_quiet else now.detail}
    return shared


def reachable(root: Root) -> Json:
    """Whom another project can write to: by session, "" being the base, the roster and each mailbox's presence."""
    by_session = {}
    for session in ("", *filter(text.is_name, layout.sessions(root.base))):
        path = layout.root_in(root.base, session)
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


def one_mailbox_each(unused: Iterable[Address], sessions_in_use: set[str], own_session: str = "") -> set[Address]:
    """Where to list the agents that have used none of their mailboxes, which every root has for them.

    That is the caller's own session, or else a root in which others work, or else the base root.
    """

    def rank(mailbox: Address) -> tuple[bool, bool, bool]:
        is_own = bool(own_session) and mailbox.session == own_session
        return is_own, mailbox.session in sessions_in_use, not mailbox.session

    best = {mailbox.handle: mailbox for mailbox in sorted(unused, key=rank)}  # The last of each handle stays.
    return set(best.values())


def each_where_it_is(sessions: dict[str, list[Person]], own_session: str) -> dict[str, list[Person]]:
    """The result of `who`, with each agent only where it has been seen.

    The person, and a worker that serves the sessions, are in every root, and are listed in one.
    """
    people = {Address(person.handle, session=name): person for name, there in sessions.items() for person in there}
    in_every_root = {address for address, person in people.items() if person.is_guest or person.is_human}
    in_every_root |= {Address(address.handle) for address in in_every_root} & people.keys()
    seen = {address for address, person in people.items() if person.has_been_seen} - in_every_root
    placed = {address.handle for address in seen | in_every_root}
    unseen = [address for address in people if address.handle not in placed]
    listed = seen | one_mailbox_each(in_every_root, set(), own_session)
    listed |= one_mailbox_each(unseen, {address.session for address in seen}, own_session)
    return {
        name: [person for person in there if Address(person.handle, session=name) in listed]
        for name, there in sessions.items()
    }
