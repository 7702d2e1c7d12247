"""`doctor --ops`: how deep the queues are, who is listening, and what looks stuck."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass

from amq.admin import leftovers
from amq.base import text
from amq.base.address import Address
from amq.base.errors import AmqError
from amq.base.message import summary
from amq.mail import people
from amq.mail.mailbox import boxes
from amq.queue import config, layout, notifier, presence
from amq.requests import waits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from amq.admin.mailbox_health import Status
    from amq.base.codec import Json
    from amq.queue.roots import Root


def _ages(paths: Iterable[str]) -> list[int]:
    ages = []
    for path in paths:
        try:
            ages.append(max(0, round(time.time() - os.lstat(path).st_mtime)))
        except FileNotFoundError:
            pass  # It has just been read.
    return ages


@dataclass
class Depth:
    """Of one box."""

    count: int = 0
    oldest_age: int = 0  # Seconds.


def _depth(root: str, handle: str, box: str) -> Depth:
    try:
        ages = _ages(path for _, path in boxes.files(layout.mailbox(root, handle), box))
    except (OSError, AmqError):
        return Depth()  # The Mailboxes check reports it.
    return Depth(len(ages), max(ages, default=0))


@dataclass
class Hint:
    """Something that looks stuck. `fix` is a shell command, or ""."""

    code: str
    message: str
    fix: str = ""
    status: Status = "warn"

    def to_json(self) -> Json:
        hint: Json = {"code": self.code, "status": self.status, "message": self.message}
        if self.fix:
            hint["fix"] = self.fix
        return hint


@dataclass(kw_only=True)
class UnnoticedMail(Hint):
    """Unread mail that no waker tells its reader of."""

    handle: str
    unread: Depth

    def to_json(self) -> Json:
        details = {
            "agent": self.handle,
            "unread_count": self.unread.count,
            "oldest_unread_age_seconds": self.unread.oldest_age,
            "command": self.fix,
            "remedy": f"prompt {self.handle} to read its mail, or run it under `amq start`",
        }
        return super().to_json() | {self.code: details}


@dataclass(kw_only=True)
class BaseBacklog(Hint):
    """Unread mail at the base root for an agent of `session`."""

    handle: str
    session: Root
    count: int

    def to_json(self) -> Json:
        backlog = {
            "root": self.session.base,
            "current_session": self.session.session,
            "agent": self.handle,
            "pending": self.count,
            "command": self.fix,
        }
        return super().to_json() | {"backlog": backlog}


@dataclass(kw_only=True)
class CircularWait(Hint):
    agents: list[str]

    def to_json(self) -> Json:
        return super().to_json() | {self.code: {"agents": self.agents}}


@dataclass
class WakeLock:
    """A waker's lock. `is_removed` says that it was stale, and that this call has removed it."""

    root: Root
    handle: str
    state: notifier.WakerState
    is_removed: bool

    @property
    def status(self) -> str:
        return "fixed" if self.is_removed else self.state.status

    @property
    def name(self) -> str:
        return str(Address(self.handle, session=self.root.session))

    @property
    def fix(self) -> str:
        if self.status != "stale":
            return ""
        return text.command("amq", "doctor", "--ops", "--fix-wake-locks", "--root", self.root.path)

    def to_json(self) -> Json:
        path = f"{layout.mailbox(self.root.path, self.handle)}/{notifier.RECORD}"
        lock: Json = {"status": "", "agent": self.handle, "root": self.root.path, "lock": path}
        lock |= self.state.to_json() | {"status": self.status}
        if self.fix:
            lock["fix"] = self.fix
        return lock


class AgentQueue:
    """How much mail waits for one agent, and whether anything tells it so."""

    def __init__(self, root: Root, handle: str) -> None:
        mailbox_dir = layout.mailbox(root.path, handle)
        self.root = root
        self.handle = handle
        self.presence = people.record(mailbox_dir, lambda _: None)  # A broken record shows as the status "unknown".
        self.presence_source = people.source(mailbox_dir, self.presence)
        self.state = presence.activity(mailbox_dir, self.presence).state
        self.unread = _depth(root.path, handle, "new")
        self.held = _depth(root.path, handle, "held")
        self.dead = _depth(root.path, handle, "dlq/new")

    @property
    def is_in_use(self) -> bool:
        """Every session has a mailbox for everyone, and most of those have never been used."""
        return bool(self.presence.whole or self.unread.count or self.held.count or self.dead.count)

    @property
    def status(self) -> str:
        return self.presence.status or "unknown"

    def to_json(self) -> Json:
        optional = self.presence.whole | {"presence_source": self.presence_source}
        return {
            "handle": self.handle,
            "session": self.root.session,
            "unread_count": self.unread.count,
            "oldest_unread_age_seconds": self.unread.oldest_age,
            "held_count": self.held.count,
            "dlq_count": self.dead.count,
            "oldest_dlq_age_seconds": self.dead.oldest_age,
            "presence_status": self.status,
            "presence_age_seconds": round(self.presence.age() or 0),
        } | summary(optional, (), ("presence_source", *people.WAKE_KEYS))


@dataclass
class QueueHealth:
    """`set_aside` has the age in seconds of each file that Go AMQ's waker has set aside."""

    root: Root
    agents: list[AgentQueue]
    for_the_person: Depth
    wake_locks: list[WakeLock]
    set_aside: list[int]
    hints: list[Hint]
    covers_sessions: bool

    def worth_showing(self) -> list[Hint]:
        """For a person, who needs no pointer to a session's mail if its agents are listed."""
        return [hint for hint in self.hints if not (self.covers_sessions and hint.code == "sibling_backlog")]

    def to_json(self) -> Json:
        waiting = self.for_the_person
        health: Json = {
            "root": {"path": self.root.path, "source": self.root.source},
            "agents": [agent.to_json() for agent in self.agents],
            "operator_gate": {"open_count": waiting.count, "oldest_gate_age_seconds": waiting.oldest_age},
        }
        if self.wake_locks:
            health["wake_locks"] = [lock.to_json() for lock in self.wake_locks]
        health["wake_quarantine"] = {"count": len(self.set_aside), "newest_age_seconds": min(self.set_aside, default=0)}
        health["hints"] = [hint.to_json() for hint in self.hints]
        return health


def _list_command(root: str, handle: str) -> str:
    """Whoever runs it is seldom that agent, whose mail must stay unread."""
    return text.command("amq", "list", "--me", handle, "--root", root)


def _waking_hints(viewer: Root, agent: AgentQueue) -> Iterator[Hint]:
    """Unread mail that nothing tells the agent of."""
    handle, unread = agent.handle, agent.unread
    command = _list_command(agent.root.path, handle)
    where = f" in session {agent.root.session}" if agent.root.path != viewer.path else ""
    if unread.count and agent.presence_source != "notifier_live" and handle != layout.HUMAN:
        message = f"{handle} has {text.count(unread.count, 'unread message')}{where}, and nothing is telling it"
        yield UnnoticedMail("unread_backlog_no_notifier", message, command, handle=handle, unread=unread)
    if agent.presence.whole.get("doorbell_parked"):
        yield Hint("doorbell_parked", f"the waker has given up on {handle}{where}", command)


def _elsewhere_hints(root: Root, handle: str) -> Iterator[Hint]:
    """Unread mail for the same handle in the tree's other roots."""
    if root.session and (pending := _depth(root.base, handle, "new").count):
        message = f"{handle} has {text.count(pending, 'unread message')} at the base root, outside this session"
        yield BaseBacklog(
            "base_backlog", message, _list_command(root.base, handle), handle=handle, session=root, count=pending
        )
    for session in layout.sessions(root.base):
        path = f"{root.base}/{session}"
        if session != root.session and (pending := _depth(path, handle, "new").count):
            message = f"{handle} has {text.count(pending, 'unread message')} in session {session}"
            yield Hint("sibling_backlog", message, _list_command(path, handle))


def _global_root_hints(root: Root) -> Iterator[Hint]:
    if chosen := root.ctx.var("AMQ_GLOBAL_ROOT"):
        if os.path.isdir(path := root.ctx.resolve(chosen)):
            yield Hint("global_root_configured", f"AMQ_GLOBAL_ROOT is {path}", status="ok")
        else:
            yield Hint("global_root_missing", f"AMQ_GLOBAL_ROOT is {path}, which is missing", "unset AMQ_GLOBAL_ROOT")


def _circle_hints(root: Root) -> Iterator[Hint]:
    try:
        circles = waits.find_circles(waits.recent(root))
    except (AmqError, OSError):
        return  # The other checks report a tree that cannot be read.
    for circle in circles:
        names = [str(agent) for agent in circle]
        message = f"circular wait: {', '.join(names)} wait on each other's answers; have one reply first"
        yield CircularWait("circular_wait", message, "amq tail --all-sessions", agents=names)


def _wake_locks(root: Root, fix: bool) -> Iterator[WakeLock]:
    """With `fix`, the locks of wakers that have ended are removed."""
    for handle in layout.handles(root.path):
        mailbox_dir = layout.mailbox(root.path, handle)
        state = notifier.inspect(mailbox_dir)
        if state.status != "missing":
            is_removed = fix and state.status == "stale" and notifier.clear_stale(mailbox_dir)
            yield WakeLock(root, handle, state, is_removed)


def _agents_in_use(session: Root) -> list[AgentQueue]:
    agents = (AgentQueue(session, handle) for handle in layout.handles(session.path) if handle != layout.HUMAN)
    return [agent for agent in agents if agent.is_in_use]


def examine(root: Root, base: str | None, sessions: list[Root], *, fix_wake_locks: bool = False) -> QueueHealth:
    """Of one root, and of those of its `sessions` that the report is to cover."""
    hints = [*_global_root_hints(root), *_circle_hints(root)]
    try:
        roster = config.roster(base or root.path) or config.roster(root.base) or []
    except AmqError as error:
        roster = []
        hints.append(Hint("config_error", str(error), "amq doctor", "error"))
    agents = [AgentQueue(root, handle) for handle in roster]
    for agent in agents:
        hints += [*_waking_hints(root, agent), *_elsewhere_hints(root, agent.handle)]
    readable = [session for session in sessions if os.access(f"{session.path}/agents", os.R_OK | os.X_OK)]
    for agent in (agent for session in readable for agent in _agents_in_use(session)):
        agents.append(agent)
        hints += _waking_hints(root, agent)
    places = [root, *readable]
    set_aside: list[int] = []
    for place in places:
        try:
            set_aside += _ages(leftovers.quarantined(place.path))
        except OSError as error:
            hints.append(Hint("wake_quarantine_scan_error", str(error), "amq doctor", "error"))
    depths = [_depth(place.path, layout.HUMAN, "new") for place in places]
    for_the_person = Depth(sum(depth.count for depth in depths), max(depth.oldest_age for depth in depths))
    locks = [lock for place in places for lock in _wake_locks(place, fix_wake_locks)]
    return QueueHealth(root, agents, for_the_person, locks, set_aside, hints, covers_sessions=bool(sessions))
