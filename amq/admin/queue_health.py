"""`doctor --ops`: how deep the queues are, who is listening, and what looks stuck."""

from __future__ import annotations

import os
import time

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
            pass
    return ages


def _depth(root: str, handle: str, box: str) -> tuple[int, int]:
    """The number of files in a box, and the age of the oldest."""
    try:
        ages = _ages(path for _, path in boxes.files(layout.mailbox(root, handle), box))
    except (OSError, AmqError):
        return 0, 0  # The Mailboxes check reports it.
    return len(ages), max(ages, default=0)


def _hint(code: str, message: str, fix: str = "", status: str = "warn", **details: Json) -> Json:
    return {"code": code, "status": status, "message": message} | ({"fix": fix} if fix else {}) | details


def _depths(root: Root, handle: str) -> Json:
    mailbox_dir = layout.mailbox(root.path, handle)
    found = people.record(mailbox_dir, lambda _: None)
    (unread, unread_age), (dead, dead_age) = _depth(root.path, handle, "new"), _depth(root.path, handle, "dlq/new")
    return {
        "handle": handle,
        "unread_count": unread,
        "oldest_unread_age_seconds": unread_age,
        "held_count": _depth(root.path, handle, "held")[0],
        "dlq_count": dead,
        "oldest_dlq_age_seconds": dead_age,
        "presence_status": found.get("status") or "unknown",
        "presence_age_seconds": round(people.age(found) or 0),
    } | summary(
        found | {"presence_source": people.source(mailbox_dir, found)}, (), ("presence_source", *people.WAKE_KEYS)
    )


def _backlog_hints(root: Root, row: Json) -> Iterator[Json]:
    handle = row["handle"]

    def look(path: str) -> str:
        """Whoever runs it is seldom that agent, whose mail must stay unread."""
        return text.command("amq", "list", "--me", handle, "--root", path)

    if row["unread_count"] and row.get("presence_source") != "notifier_live" and handle != layout.HUMAN:
        details = {"agent": handle} | summary(row, ("unread_count", "oldest_unread_age_seconds"), ())
        details |= {
            "command": look(root.path),
            "remedy": f"prompt {handle} to read its mail, or run it under `amq start`",
        }
        message = f"{handle} has {text.count(row['unread_count'], 'unread message')}, and nothing is telling it"
        yield _hint("unread_backlog_no_notifier", message, look(root.path), unread_backlog_no_notifier=details)
    if row.get("doorbell_parked"):
        yield _hint("doorbell_parked", f"the waker has given up on {handle}", look(root.path))
    if root.session and (pending := _depth(root.base, handle, "new")[0]):
        backlog = {"root": root.base, "current_session": root.session, "agent": handle, "pending": pending}
        message = f"{handle} has {text.count(pending, 'unread message')} at the base root, outside this session"
        yield _hint("base_backlog", message, look(root.base), backlog=backlog | {"command": look(root.base)})
    for session in layout.sessions(root.base):
        if session != root.session and (pending := _depth(path := f"{root.base}/{session}", handle, "new")[0]):
            message = f"{handle} has {text.count(pending, 'unread message')} in session {session}"
            yield _hint("sibling_backlog", message, look(path))


def _place_hints(root: Root) -> Iterator[Json]:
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
    for handle in handles:
        mailbox_dir = layout.mailbox(root.path, handle)
        state, lock = notifier.inspect(mailbox_dir), f"{mailbox_dir}/{notifier.RECORD}"
        if state["status"] == "stale" and fix and notifier.clear_stale(mailbox_dir):
            state["status"] = "fixed"
        elif state["status"] == "stale":
            state["fix"] = text.command("amq", "doctor", "--ops", "--fix-wake-locks", "--root", root.path)
        if state["status"] != "missing":
            yield {"status": state["status"], "agent": handle, "root": root.path, "lock": lock} | state


def report(root: Root, base: str | None, *, fix_wake_locks: bool = False) -> Json:
    hints = [*_place_hints(root), *_circle_hints(root)]
    try:
        roster = config.roster(base or root.path) or config.roster(root.base) or []
    except AmqError as error:
        roster = []
        hints.append(_hint("config_error", str(error), "amq doctor", "error"))
    agents = [_depths(root, handle) for handle in roster]
    hints += [hint for row in agents for hint in _backlog_hints(root, row)]
    try:
        set_aside = _ages(leftovers.quarantined(root.path))
    except OSError as error:
        set_aside = []
        hints.append(_hint("wake_quarantine_scan_error", str(error), "amq doctor", "error"))
    waiting, oldest = _depth(root.path, layout.HUMAN, "new")
    locks = list(_wake_locks(root, layout.handles(root.path), fix_wake_locks))
    return {
        "root": {"path": root.path, "source": root.source},
        "agents": agents,
        "operator_gate": {"open_count": waiting, "oldest_gate_age_seconds": oldest},
        **({"wake_locks": locks} if locks else {}),
        "wake_quarantine": {"count": len(set_aside), "newest_age_seconds": min(set_aside, default=0)},
        "hints": hints,
    }
