"""What an agent needs to know when it has just started, or has forgotten. Nothing is changed."""

from __future__ import annotations

from amq.base import clock, codec, message, text
from amq.base.message import id_of, summary
from amq.mail import people
from amq.mail.mailbox import boxes, marks, tracking
from amq.requests import lately_closed, store
from amq.requests.open_requests import OpenRequests
from amq.requests.stalls import Survey

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.mail.mailbox.inbox import Inbox
    from amq.requests.lately_closed import Closed
    from amq.requests.store import StoredRequest

NO_MAIL = "No unread mail."
_LISTED = 5  # Of each kind of mail, so many are shown and the rest are counted.
_NAMES = 12
_FINISHED = 2  # Of the requests that it has answered, and of its own.
_SUBJECT = 60  # Characters.
_QUOTED = 100  # Characters of a progress note or an answer.
_HEADERS_READ = 100  # Of a large backlog, only so many of the oldest and of the newest messages are opened.


class Brief:
    """The agent's place and colleagues, and the mail that is open for it.

    `owed` are the requests that it has read and not answered. `awaited` are its own, each with the copies whose
    recipients have not answered, and `stuck` are the copies of its own that something holds up. `finished` are the
    last few that were answered, by it or for it. The newest are first.
    """

    def __init__(self, inbox: Inbox) -> None:
        inbox.require()
        self.me, self.root = inbox.me, inbox.root
        paths, self.leased = _unread_and_leased(inbox)
        self.unread, self.unread_count = _read_headers(inbox, paths)
        requests = self._mail = OpenRequests.recent(inbox.root, inbox.me)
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
        self.owed = store.owed(requests)[::-1]
        for owed in self.owed[:_LISTED]:
            owed.message = boxes.reload_to_show(inbox.mailbox_dir, owed.message)
        self.finished = lately_closed.find(requests, _FINISHED)
        listed = [*self.unread, *(owed.message for owed in self.owed), *(request for request, _ in self.awaited)]
        listed += [closed.request.message for closed in self.finished]
        self._short = message.short_ids(map(message.id_to_give, listed))

    def to_json(self) -> Json:
        def section(rows: Iterable[Json], count: int) -> Json:
            return {"count": count, "first": list(rows)}

        unread = (_row(mail) | {"urgent": mail.priority == "urgent"} for mail in self.unread[:_LISTED])
        leased = (
            {"id": id_of(lease.name), "attempt": lease.attempt, "lease_expires": lease.expiry()}
            for lease in self.leased[:_LISTED]
        )
        owed = (_row(request.message) | self._progress_key([request]) for request in self.owed[:_LISTED])
        awaited = (
            _awaited_row(request, copies) | self._progress_key(copies) for request, copies in self.awaited[:_LISTED]
        )
        finished = [
            _row(closed.request.message)
            | {"to": closed.request.recipient_name, "fate": closed.request.fate, "at": closed.at}
            | ({"verdict": closed.reply.verdict} if closed.reply and closed.reply.verdict else {})
            for closed in self.finished
        ]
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
            "owed": section(owed, len(self.owed)),
            "awaited": section(awaited, len(self.awaited)),
            "stuck": section(stuck, len(self.stuck)),
            "finished": finished,
        }

    def _progress_key(self, copies: list[StoredRequest]) -> Json:
        note = _latest(copy.progress for copy in copies)
        return {"progress": self._mail.opening(note, _QUOTED)} if note else {}

    def lines(self) -> list[str]:
        """Statements of fact, not orders. Whatever others wrote is quoted, cut and on one line."""
        said = [self._introduction()]
        if self.root.peers:
            said.append(f"Linked projects, reached as handle@project: {_some(sorted(self.root.peers))}.")
        unread = [self._unread_line(mail) for mail in self.unread[:_LISTED]]
        said += _listing("Unread, which `recv` shows", unread, self.unread_count) or [NO_MAIL]
        if elsewhere := [f"{count:,} in {session}" for session, count in self.unread_in_sessions.items()]:
            said.append(f"Unread in other sessions: {_some(elsewhere)}.")
        leased = [
            f"{message.short(id_of(lease.name))} attempt {lease.attempt}, {clock.span(-clock.age(lease.expiry()))} left"
            for lease in self.leased[:_LISTED]
        ]
        said += _listing("Leased and not yet acked", leased, len(self.leased))
        owed = [self._from_whom(request.message) + self._news([request]) for request in self.owed[:_LISTED]]
        said += _listing("Requests that you have read and not answered", owed, len(self.owed))
        awaited = [self._to_whom(request, copies) + self._news(copies) for request, copies in self.awaited[:_LISTED]]
        said += _listing("Your requests without an answer yet", awaited, len(self.awaited))
        stuck = [
            f"{message.short(copy.message.id)} to {copy.recipient_name}: {_why_stuck(copy)}"
            for copy in self.stuck[:_LISTED]
        ]
        said += _listing("Stuck, until they are answered, forwarded or cancelled", stuck, len(self.stuck))
        if self.finished:
            said += ["Last finished:", *(f"- {self._finished_line(closed)}" for closed in self.finished)]
        return [text.one_line(line)[:900] for line in said]

    def _introduction(self) -> str:
        names = {"project": self.root.project, "session": self.root.session}
        place = ", ".join(f"{kind} {name}" for kind, name in names.items() if name) or self.root.path
        others = [_with_state(agent) for agent in sorted(self.others, key=lambda agent: not agent.active)]
        return f"In amq mail you are {self.me} ({place}). Others here: {_some(others) or 'nobody'}."

    def _about(self, mail: Message) -> str:
        """After a space, the subject or, for a request without one, the start of its body."""
        words = "" if mail.subject == message.RE_NO_SUBJECT else mail.subject[:_SUBJECT]
        if mail.is_request and not words:
            words = self._mail.opening(mail, _SUBJECT)
        return f" {codec.quote(words)}" if words else ""

    def _from_whom(self, mail: Message, *marks: str) -> str:
        sender = message.with_person_mark(mail, message.byline(_origin(mail))[:80])
        if verdict := message.verdict_in_words(mail.header):
            marks += (verdict,)
        elif mail.is_request and mail.has_patch:
            marks += ("a patch to review",)
        remarks = "".join(f" ({mark})" for mark in marks)
        return f"{self._short[message.id_to_give(mail)][:64]} from {sender}{remarks}{self._about(mail)}"

    def _to_whom(self, request: Message, copies: list[StoredRequest]) -> str:
        recipients = ", ".join(copy.handle for copy in copies[:_NAMES])
        if project := copies[0].recipient.project:
            recipients += f"@{project[:64]}"
        patch = " (a patch)" if request.has_patch else ""
        return f"{self._short[message.id_to_give(request)][:64]} to {recipients}{patch}{self._about(request)}"

    def _unread_line(self, mail: Message) -> str:
        marks = ["urgent"] if mail.priority == "urgent" else []
        if mail.is_request and not mail.has_patch:
            marks.append("a request")
        return self._from_whom(mail, *marks)

    def _said(self, request: StoredRequest, reply: Message, deed: str) -> str:
        """What a request's recipient did, when, and in which words."""
        words = self._mail.opening(reply, _QUOTED)
        return _did(request, reply, deed) + (f": {codec.quote(words)}" if words else "")

    def _news(self, copies: list[StoredRequest]) -> str:
        """The latest progress on an open request, and a question back that still waits for its answer."""
        news = ""
        if note := _latest(copy.progress for copy in copies):
            news += self._said(copies[0], note, "sent progress")
        if question := _latest(copy.question for copy in copies):
            news += self._said(copies[0], question, f"asked back in {message.short(question.id)},")
        return news

    def _finished_line(self, closed: Closed) -> str:
        request, reply = closed.request, closed.reply
        line = self._from_whom(request.message) if request.as_recipient else self._to_whom(request.message, [request])
        if not reply:
            return f"{line}; acked {clock.ago(closed.at)}"
        if reply.has_patch:  # Its words ask for a review, which may be long over. One that is not is listed as open.
            return line + _did(request, reply, "answered with a patch")
        deeds = {"approved": "approved", "changes_requested": "requested changes"}
        return line + self._said(request, reply, deeds.get(reply.verdict, request.fate))


def _did(request: StoredRequest, reply: Message, deed: str) -> str:
    """The end of a request's line: what its recipient did, and when."""
    who = "you" if request.as_recipient else reply.origin[:80]
    return f"; {who} {deed} {clock.ago(reply.created)}"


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
    row = {"id": message.id_to_give(mail)} | _origin(mail) | message.person_key(mail)
    row["subject"] = mail.subject[:_SUBJECT]
    return row | ({"verdict": mail.verdict} if mail.verdict else {})


def _awaited_row(request: Message, copies: list[StoredRequest]) -> Json:
    row = _row(request) | {"waiting_for": [copy.handle for copy in copies[:_NAMES]]}
    if project := copies[0].recipient.project:
        row["to_project"] = project[:64]
    return row


def _why_stuck(copy: StoredRequest) -> str:
    from amq.requests import wording

    return wording.explain(copy, quotes=False)


def _latest(replies: Iterable[Message | None]) -> Message | None:
    return max(filter(None, replies), key=message.order, default=None)


def _with_state(agent: people.Person) -> str:
    """The state is the word that `status` has. Where the host reports none, what is known is when it was last seen."""
    facts = []
    if agent.activity.state != "unknown":
        facts.append(str(agent.activity.state))
    elif agent.last_seen and not agent.is_human:
        facts.append(f"seen {clock.ago(agent.last_seen)[:30]}")
    if agent.active and agent.status not in ("", "active"):
        facts.append(codec.quote(agent.status[:30]))
    return f"{agent.handle} ({', '.join(facts)})" if facts else agent.handle


def _some(items: Sequence[str]) -> str:
    """The first few, and how many more there are."""
    more = [f"{len(items) - _NAMES:,} more"] if len(items) > _NAMES else []
    return ", ".join([*items[:_NAMES], *more])


def _listing(label: str, items: Sequence[str], count: int) -> list[str]:
    """A heading and a line for each item, or nothing if there is none. `count` is the number of all, shown or not."""
    more = [f"- {count - len(items):,} more"] if count > len(items) else []
    return [f"{label} ({count:,}):", *(f"- {item}" for item in items), *more] if count else []
