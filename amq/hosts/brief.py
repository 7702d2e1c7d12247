"""What an agent needs to know when it has just started, or has forgotten. Nothing is changed."""

from __future__ import annotations

from amq.base import codec, message, text
from amq.base.message import id_of, summary
from amq.mail import people
from amq.mail.mailbox import boxes, tracking
from amq.queue import presence
from amq.requests import store
from amq.requests.open_requests import OpenRequests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.mail.mailbox.inbox import Inbox
    from amq.requests.store import StoredRequest

NO_MAIL = "No unread mail."
_LISTED = 5
_NAMES = 12


def _about(found: Message) -> Json:
    origin = summary(found.header, ("from",), ("from_project", "forwarded_by"))
    return {"id": id_of(found._name)} | origin | {"subject": found.subject[:60]}


def _section(rows: list[Json], count: int = 0) -> Json:
    return {"count": count or len(rows), "first": rows[:_LISTED]}


def _awaited(found: Message, ends: list[StoredRequest]) -> Json:
    project = ends[0].recipient.project
    there = {"to_project": project[:64]} if project else {}
    return _about(found) | {"waiting_for": [end.handle for end in ends[:_NAMES]]} | there


def _stuck(found: StoredRequest) -> Json:
    from amq.requests import wording

    why = wording.explain(found, quotes=False)
    return {"id": found.message.id, "to": found.recipient_name, "problem": found.problem, "why": why}


def _header(inbox: Inbox, name: str, path: str) -> Message | None:
    try:
        return inbox.load(path, name, body=False)
    except (message.Corrupt, OSError):
        return None  # It has been taken meanwhile, or `recv` will report it.


def gather(inbox: Inbox) -> Json:
    inbox.require()
    root, paths, held = inbox.root, dict(boxes.files(inbox.mailbox_dir, "new", inbox.warn)), []
    for entry in sorted(boxes.held(inbox.mailbox_dir), key=lambda entry: entry.deadline):
        if tracking.is_abandoned(entry):  # The next reader puts it back.
            paths[entry.name] = entry.path
        elif entry.attempt:
            held.append(entry)
    names = sorted(paths)
    looked = [_header(inbox, name, paths[name]) for name in dict.fromkeys(names[:100] + names[-100:])]
    unread = [found for found in looked if found and not message.has_expired(found.header)]
    unread.sort(key=lambda found: (found.priority != "urgent", message.order(found)))
    expired = sum(map(bool, looked)) - len(unread)
    mail = OpenRequests.recent(root, inbox.me)
    asked = store.awaited(mail)[::-1]
    awaited = [(found, left) for found, ends in asked if (left := [end for end in ends if end.is_open])]
    others = [agent for agent in people.agents_in(root.path, inbox.warn) if agent.handle != inbox.me]
    return {
        "me": inbox.me,
        "root": root.path,
        "project": root.project,
        "session": root.session,
        "peers": sorted(root.peers),
        "others": [
            {"handle": a.handle, "active": a.active, "status": a.status[:30], "state": a.activity.state} for a in others
        ],
        "unread": _section([_about(f) | {"urgent": f.priority == "urgent"} for f in unread], len(names) - expired),
        "unread_in_sessions": inbox.elsewhere(),
        "leased": _section([{"id": id_of(e.name), "attempt": e.attempt, "lease_expires": e.expiry()} for e in held]),
        "owed": _section([_about(found.message) for found in reversed(store.owed(mail))]),
        "awaited": _section([_awaited(found, ends) for found, ends in awaited]),
        "stuck": _section([_stuck(end) for _, ends in asked for end in ends if end.problem]),
    }


def some(items: Sequence[str], count: int = 0, between: str = ", ") -> str:
    left = (count or len(items)) - len(items[:_NAMES])
    shown = list(items[:_NAMES])
    if left:
        shown.append(f"{left:,} more")
    return between.join(shown)


def lines(facts: Json) -> list[str]:
    """Statements of fact, not orders. Whatever others wrote is quoted, cut and on one line."""

    def quoted(row: Json) -> str:
        return f" {codec.quote(row['subject'])}" if row["subject"] else ""

    def listed(label: str, key: str, rows: list[str]) -> list[str]:
        count = facts[key]["count"]
        return [f"{label} ({count:,}): {some(rows, count, between='; ')}."] if count else []

    def addressed(row: Json) -> str:
        return "@".join(filter(None, (", ".join(row["waiting_for"]), row.get("to_project"))))

    def person(agent: Json) -> str:
        if agent["state"] in presence.STUCK:
            return f"{agent['handle']} ({agent['state']})"
        status = "active" if agent["status"] in ("", "active") else codec.quote(agent["status"])
        return f"{agent['handle']} ({status})" if agent["active"] else str(agent["handle"])

    place = ", ".join(f"{key} {facts[key]}" for key in ("project", "session") if facts[key]) or facts["root"]
    others = sorted(facts["others"], key=lambda agent: not agent["active"])
    said = [f"In amq mail you are {facts['me']} ({place}). Others here: {some(list(map(person, others))) or 'nobody'}."]
    if facts["peers"]:
        said.append(f"Linked projects, reached as handle@project: {some(facts['peers'])}.")
    unread = [
        f"{message.short(r['id'])} from {message.byline(r)[:80]}{' (urgent)' if r['urgent'] else ''}{quoted(r)}"
        for r in facts["unread"]["first"]
    ]
    said += listed("Unread, which `amq recv` shows", "unread", unread) or [NO_MAIL]
    if elsewhere := [f"{count:,} in {name}" for name, count in facts["unread_in_sessions"].items()]:
        said.append(f"Unread in other sessions: {some(elsewhere)}.")
    leased = [
        f"{message.short(r['id'])} attempt {r['attempt']} until {r['lease_expires'][:19]}Z"
        for r in facts["leased"]["first"]
    ]
    said += listed("Leased and not yet acked", "leased", leased)
    owed = [f"{message.short(r['id'])} from {message.byline(r)[:80]}{quoted(r)}" for r in facts["owed"]["first"]]
    said += listed("Questions that you have read and not answered", "owed", owed)
    awaited = [f"{message.short(r['id'])} to {addressed(r)}{quoted(r)}" for r in facts["awaited"]["first"]]
    said += listed("Your questions without an answer yet", "awaited", awaited)
    stuck = [f"{message.short(r['id'])} to {r['to']}: {r['why']}" for r in facts["stuck"]["first"]]
    said += listed("Stuck, until they are answered, forwarded or cancelled", "stuck", stuck)
    return [text.one_line(line)[:900] for line in said]
