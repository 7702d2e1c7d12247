"""What an agent needs to know when it has just started, or has forgotten. Nothing is changed."""

from __future__ import annotations

from amq.base import codec, message, text
from amq.base.message import id_of, summary
from amq.mail import people
from amq.mail.mailbox import boxes, marks, tracking
from amq.queue import presence
from amq.requests import store
from amq.requests.open_requests import OpenRequests
from amq.requests.stalls import Survey

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.mail.mailbox.inbox import Inbox
    from amq.requests.store import StoredRequest

NO_MAIL = "No unread mail."
_LISTED = 5  # Of each kind of mail, so many are shown and the rest are counted.
_NAMES = 12
_HEADERS_READ = 100  # Of a large backlog, only so many of the oldest and of the newest messages are opened.


class Brief:
    """The agent's place and colleagues, and the mail that is open for it.

    `owed` are the requests that it has read and not answered. `awaited` are its own, each with the copies whose
    recipients have not answered, and `stuck` are the copies of its own that something holds up. The newest are first.
    """

    def __init__(self, inbox: Inbox) -> None:
        inbox.require()
        self.me, self.root = inbox.me, inbox.root
        paths, self.leased = _unread_and_leased(inbox)
        self.unread, self.unread_count = _read_headers(inbox, paths)
        requests = OpenRequests.recent(inbox.root, inbox.me)
        self.awaited: list[tuple[Message, list[StoredRequest]]] = []
        self.stuck: list[StoredRequest] = []
        survey = Survey(inbox.root)
        for request, copies in reversed(store.awaited(requests)):
            survey.judge(copies)
            if open_copies := [copy for copy in copies if copy.is_open]:
                self.awaited.append((request, open_copies))
            self.stuck += [copy for copy in copies if copy.problem]
        self.others = [agent for agent in people.agents_in(inbox.root.path, inbox.root.ctx) if agent.handle != inbox.me]
        self.unread_in_sessions = inbox.elsewhere()
        self.owed = [request.message for request in reversed(store.owed(requests))]
        self.owed[:_LISTED] = [boxes.reload_to_show(inbox.mailbox_dir, mail) for mail in self.owed[:_LISTED]]

    def to_json(self) -> Json:
        def section(rows: Iterable[Json], count: int) -> Json:
            return {"count": count, "first": list(rows)}

        unread = (_row(mail) | {"urgent": mail.priority == "urgent"} for mail in self.unread[:_LISTED])
        leased = (
            {"id": id_of(lease.name), "attempt": lease.attempt, "lease_expires": lease.expiry()}
            for lease in self.leased[:_LISTED]
        )
        awaited = (_awaited_row(request, copies) for request, copies in self.awaited[:_LISTED])
        stuck = (
            {"id": copy.message.id, "to": copy.recipient_name, "problem": copy.problem, "why": _why_stuck(copy)}
            for copy in self.stuck[:_LISTED]
        )
        return {
            "me": self.me,
            "root": self.root.path,
            "project": self.root.project,
            "session": self.root.session,
            "peers": sorted(self.root.peers),
            "others": [
                {
                    "handle": agent.handle,
                    "active": agent.active,
                    "status": agent.status[:30],
                    "state": agent.activity.state,
                }
                for agent in self.others
            ],
            "unread": section(unread, self.unread_count),
            "unread_in_sessions": self.unread_in_sessions,
            "leased": section(leased, len(self.leased)),
            "owed": section(map(_row, self.owed[:_LISTED]), len(self.owed)),
            "awaited": section(awaited, len(self.awaited)),
            "stuck": section(stuck, len(self.stuck)),
        }

    def lines(self) -> list[str]:
        """Statements of fact, not orders. Whatever others wrote is quoted, cut and on one line."""
        said = [self._introduction()]
        if self.root.peers:
            said.append(f"Linked projects, reached as handle@project: {_some(sorted(self.root.peers))}.")
        unread = [_from_whom(mail, is_urgent=mail.priority == "urgent") for mail in self.unread[:_LISTED]]
        said += _listing("Unread, which `amq recv` shows", unread, self.unread_count) or [NO_MAIL]
        if elsewhere := [f"{count:,} in {session}" for session, count in self.unread_in_sessions.items()]:
            said.append(f"Unread in other sessions: {_some(elsewhere)}.")
        leased = [
            f"{message.short(id_of(lease.name))} attempt {lease.attempt} until {lease.expiry()[:19]}Z"
            for lease in self.leased[:_LISTED]
        ]
        said += _listing("Leased and not yet acked", leased, len(self.leased))
        owed = [_from_whom(mail) for mail in self.owed[:_LISTED]]
        said += _listing("Questions that you have read and not answered", owed, len(self.owed))
        awaited = [_to_whom(request, copies) for request, copies in self.awaited[:_LISTED]]
        said += _listing("Your questions without an answer yet", awaited, len(self.awaited))
        stuck = [
            f"{message.short(copy.message.id)} to {copy.recipient_name}: {_why_stuck(copy)}"
            for copy in self.stuck[:_LISTED]
        ]
        said += _listing("Stuck, until they are answered, forwarded or cancelled", stuck, len(self.stuck))
        return [text.one_line(line)[:900] for line in said]

    def _introduction(self) -> str:
        names = {"project": self.root.project, "session": self.root.session}
        place = ", ".join(f"{kind} {name}" for kind, name in names.items() if name) or self.root.path
        others = []
        for agent in sorted(self.others, key=lambda agent: not agent.active):
            if agent.activity.state in presence.STUCK:
                others.append(f"{agent.handle} ({agent.activity.state})")
            elif not agent.active:
                others.append(agent.handle)
            elif agent.status in ("", "active"):
                others.append(f"{agent.handle} (active)")
            else:
                others.append(f"{agent.handle} ({codec.quote(agent.status[:30])})")
        return f"In amq mail you are {self.me} ({place}). Others here: {_some(others) or 'nobody'}."


def _unread_and_leased(inbox: Inbox) -> tuple[dict[str, str], list[boxes.Held]]:
    """The path of each unread file by its name, and the leases that still run, the first to end first."""
    paths, leased = dict(boxes.files(inbox.mailbox_dir, "new", inbox.warn)), []
    for entry in sorted(boxes.held(inbox.mailbox_dir), key=lambda entry: entry.deadline):
        if tracking.is_abandoned(entry):  # The next reader puts it back.
            paths[entry.name] = entry.path
        elif entry.attempt:
            leased.append(entry)
    return paths, leased


def _read_headers(inbox: Inbox, paths: dict[str, str]) -> tuple[list[Message], int]:
    """Some of these messages, the urgent first, and the number of all. Those seen to be void are left out."""
    names, unread, void = sorted(paths), [], 0
    for name in dict.fromkeys(names[:_HEADERS_READ] + names[-_HEADERS_READ:]):
        try:
            mail = inbox.load(paths[name], name, body=False)
            is_called_off = marks.is_called_off(inbox.mailbox_dir, name)
        except (message.Corrupt, OSError):
            continue  # It has been taken meanwhile, or `recv` will report it.
        if is_called_off or message.has_expired(mail.header):
            void += 1
        else:
            unread.append(mail)
    unread.sort(key=lambda mail: (mail.priority != "urgent", message.order(mail)))
    return unread, len(names) - void


def _origin(mail: Message) -> Json:
    return summary(mail.header, ("from",), ("from_project", "forwarded_by"))


def _row(mail: Message) -> Json:
    row = {"id": message.id_to_give(mail)} | _origin(mail) | message.person_key(mail) | {"subject": mail.subject[:60]}
    return row | ({"verdict": mail.verdict} if mail.verdict else {})


def _awaited_row(request: Message, copies: list[StoredRequest]) -> Json:
    row = _row(request) | {"waiting_for": [copy.handle for copy in copies[:_NAMES]]}
    if project := copies[0].recipient.project:
        row["to_project"] = project[:64]
    return row


def _why_stuck(copy: StoredRequest) -> str:
    from amq.requests import wording

    return wording.explain(copy, quotes=False)


def _quoted_subject(mail: Message) -> str:
    return f" {codec.quote(mail.subject[:60])}" if mail.subject else ""


def _from_whom(mail: Message, *, is_urgent: bool = False) -> str:
    sender = message.with_standing(mail, message.byline(_origin(mail))[:80]) + (" (urgent)" if is_urgent else "")
    if verdict := message.verdict_in_words(mail.header):
        sender += f" ({verdict})"
    elif mail.is_request and mail.has_patch:
        sender += " (a patch to review)"
    return f"{message.short(message.id_to_give(mail))} from {sender}{_quoted_subject(mail)}"


def _to_whom(request: Message, copies: list[StoredRequest]) -> str:
    recipients = ", ".join(copy.handle for copy in copies[:_NAMES])
    if project := copies[0].recipient.project:
        recipients += f"@{project[:64]}"
    return f"{message.short(message.id_to_give(request))} to {recipients}{_quoted_subject(request)}"


def _some(items: Sequence[str], count: int = 0, between: str = ", ") -> str:
    """The first few, and how many more there are. `count` is the number of all, if there are more than `items`."""
    shown = list(items[:_NAMES])
    if left := (count or len(items)) - len(shown):
        shown.append(f"{left:,} more")
    return between.join(shown)


def _listing(label: str, items: Sequence[str], count: int) -> list[str]:
    """One line, or none if there is nothing to list."""
    return [f"{label} ({count:,}): {_some(items, count, between='; ')}."] if count else []
