"""`doctor --ops`: how deep the queues are, who is listening, and what looks stuck."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass

from amq.admin import leftovers
from amq.base import text
from amq.base.errors import AmqError
from amq.base.message import summary
from amq.mail import people
from amq.mail.mailbox import boxes
from amq.queue import config, layout, notifier
from amq.requests import waits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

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
class _Depth:
    """Of one box."""

    count: int = 0
    oldest_age: int = 0  # Seconds.


def _depth(root: str, handle: str, box: str) -> _Depth:
    try:
        ages = _ages(path for _, path in boxes.files(layout.mailbox(root, handle), box))
    except (OSError, AmqError):
        return _Depth()  # The Mailboxes check reports it.
    return _Depth(len(ages), max(ages, default=0))


def _hint(code: str, message: str, fix: str = "", status: str = "warn", **details: Json) -> Json:
    hint: Json = {"code": code, "status": status, "message": message}
    if fix:
        hint["fix"] = fix
    return hint | details


class _AgentQueue:
    """How much mail waits for one agent, and whether anything tells it so."""

    def __init__(self, root: Root, handle: str) -> None:
        mailbox_dir = layout.mailbox(root.path, handle)
        self.handle = handle
        self.presence = people.record(mailbox_dir, lambda _: None)  # A broken record shows as the status "unknown".
        self.presence_source = people.source(mailbox_dir, self.presence)
        self.unread = _depth(root.path, handle, "new")
        self.held = _depth(root.path, handle, "held")
        self.dead = _depth(root.path, handle, "dlq/new")

    def to_json(self) -> Json:
        optional = self.presence | {"presence_source": self.presence_source}
        return {
            "handle": self.handle,
            "unread_count": self.unread.count,
            "oldest_unread_age_seconds": self.unread.oldest_age,
            "held_count": self.held.count,
            "dlq_count": self.dead.count,
            "oldest_dlq_age_seconds": self.dead.oldest_age,
            "presence_status": self.presence.get("status") or "unknown",
            "presence_age_seconds": round(people.age(self.presence) or 0),
        } | summary(optional, (), ("presence_source", *people.WAKE_KEYS))


def _backlog_hints(root: Root, agent: _AgentQueue) -> Iterator[Json]:
    """Unread mail that the agent is unlikely to notice."""
    handle, unread = agent.handle, agent.unread

    def list_command(path: str) -> str:
        """Whoever runs it is seldom that agent, whose mail must stay unread."""
        return text.command("amq", "list", "--me", handle, "--root", path)

    here = list_command(root.path)
    if unread.count and agent.presence_source != "notifier_live" and handle != layout.HUMAN:
        details = {
            "agent": handle,
            "unread_count": unread.count,
            "oldest_unread_age_seconds": unread.oldest_age,
            "command": here,
            "remedy": f"prompt {handle} to read its mail, or run it under `amq start`",
        }
        message = f"{handle} has {text.count(unread.count, 'unread message')}, and nothing is telling it"
        yield _hint("unread_backlog_no_notifier", message, here, unread_backlog_no_notifier=details)
    if agent.presence.get("doorbell_parked"):
        yield _hint("doorbell_parked", f"the waker has given up on {handle}", here)
    if root.session and (pending := _depth(root.base, handle, "new").count):
        command = list_command(root.base)
        backlog = {"root": root.base, "current_session": root.session, "agent": handle, "pending": pending}
        message = f"{handle} has {text.count(pending, 'unread message')} at the base root, outside this session"
        yield _hint("base_backlog", message, command, backlog=backlog | {"command": command})
    for session in layout.sessions(root.base):
        path = f"{root.base}/{session}"
        if session != root.session and (pending := _depth(path, handle, "new").count):
            message = f"{handle} has {text.count(pending, 'unread message')} in session {session}"
            yield _hint("sibling_backlog", message, list_command(path))


def _global_root_hints(root: Root) -> Iterator[Json]:
    if chosen := root.ctx.var("AMQ_GLOBAL_ROOT"):
        if os.path.isdir(path := root.ctx.resolve(chosen)):
            yield _hint("global_root_configured", f"AMQ_GLOBAL_ROOT is {path}", status="ok")
        else:
            yield _hint("global_root_missing", f"AMQ_GLOBAL_ROOT is {path}, which is missing", "unset AMQ_GLOBAL_ROOT")


def _circle_hints(root: Root) -> Iterator[Json]:
    try:
        circles = waits.find_circles(waits.recent(root))
    except (AmqError, OSError):
        return  # The other checks report a tree that cannot be read.
    for circle in circles:
        names = [str(agent) for agent in circle]
        message = f"circular wait: {', '.join(names)} wait on each other's answers; have one reply first"
        yield _hint("circular_wait", message, "amq tail --all-sessions", circular_wait={"agents": names})


def _wake_locks(root: Root, handles: list[str], fix: bool) -> Iterator[Json]:
    """The state of each waker's lock. With `fix`, the locks of wakers that have ended are removed."""
    for handle in handles:
        mailbox_dir = layout.mailbox(root.path, handle)
        state, lock = notifier.inspect(mailbox_dir).to_json(), f"{mailbox_dir}/{notifier.RECORD}"
        if state["status"] == "stale" and fix and notifier.clear_stale(mailbox_dir):
            state["status"] = "fixed"
        elif state["status"] == "stale":
            state["fix"] = text.command("amq", "doctor", "--ops", "--fix-wake-locks", "--root", root.path)
        if state["status"] != "missing":
            yield {"status": state["status"], "agent": handle, "root": root.path, "lock": lock} | state


def report(root: Root, base: str | None, *, fix_wake_locks: bool = False) -> Json:
    """The `ops` part of `doctor --json`."""
    hints = [*_global_root_hints(root), *_circle_hints(root)]
    try:
        roster = config.roster(base or root.path) or config.roster(root.base) or []
    except AmqError as error:
        roster = []
        hints.append(_hint("config_error", str(error), "amq doctor", "error"))
    agents = [_AgentQueue(root, handle) for handle in roster]
    hints += [hint for agent in agents for hint in _backlog_hints(root, agent)]
    try:
        set_aside = _ages(leftovers.quarantined(root.path))
    except OSError as error:
        set_aside = []
        hints.append(_hint("wake_quarantine_scan_error", str(error), "amq doctor", "error"))
    for_the_person = _depth(root.path, layout.HUMAN, "new")
    locks = list(_wake_locks(root, layout.handles(root.path), fix_wake_locks))
    return {
        "root": {"path": root.path, "source": root.source},
        "agents": [agent.to_json() for agent in agents],
        "operator_gate": {"open_count": for_the_person.count, "oldest_gate_age_seconds": for_the_person.oldest_age},
        **({"wake_locks": locks} if locks else {}),
        "wake_quarantine": {"count": len(set_aside), "newest_age_seconds": min(set_aside, default=0)},
        "hints": hints,
    }
