"""What the operations on requests return. `to_json` gives the form that the commands, tools and library publish."""

from __future__ import annotations

from amq.base import codec
from amq.base.address import Address
from amq.base.message import person_key, summary, verdict_in_words, worktree_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.mail.mailbox.tracking import DeliveryState
    from amq.mail.send.operations import Delivery
    from amq.queue.presence import Activity, AgentState
    from amq.requests.model import Fate, NeedKind

    Role = Literal["request", "message", "progress", "question", "declined", "answer", "reply"]


def _address_json(agent: Address) -> Json:
    return {"handle": agent.handle, "session": agent.session, "project": agent.project}


class RecipientStatus:
    """What has become of a message for one recipient. A fate and what follows from it are set only for a request."""

    def __init__(self, handle: str, delivery: DeliveryState, agent: Activity) -> None:
        self.handle = handle
        self.delivery = delivery
        self.agent = agent
        self.fate: Fate | None = None
        self.progress: str | None = None  # The start of the latest progress note.
        self.stalled = ""  # Why nobody will get to it, in words.
        self.late_answer: str | None = None  # The start of an answer that came despite a cancel, forward or expiry.
        self.forwarded_to = ""  # Who has it now, as `handle` or `handle@project`.
        self.forwarded: RecipientStatus | None = None  # The status of that agent's copy.

    def to_json(self) -> Json:
        row: Json = {"handle": self.handle, "state": self.delivery, "agent": self.agent.row()}
        if self.fate:
            row["request"] = self.fate
        if self.progress is not None:
            row["progress"] = self.progress
        if self.stalled:
            row["stalled"] = self.stalled
        if self.late_answer is not None:
            row["late_answer"] = self.late_answer
        if self.forwarded:
            row |= {"forwarded_to": self.forwarded_to, "forwarded": self.forwarded.to_json()}
        return row


class Remark:
    """One message in the exchange about another. `text` is the start of its body."""

    def __init__(self, mail: Message, role: Role, text: str) -> None:
        self.mail = mail
        self.role = role
        self.text = text

    def in_words(self) -> str:
        """Its verdict or its role, and its text."""
        if verdict := verdict_in_words(self.mail.header):
            return f"{verdict}: {codec.quote(self.text)}" if self.text else verdict
        words = f"{self.role}: {codec.quote(self.text)}"
        worktree = worktree_of(self.mail.header)
        return f"{words} (worktree: {worktree})" if worktree else words

    def to_json(self) -> Json:
        mail = self.mail
        row = {"id": mail.id, "from": mail.origin, "created": mail.created, "role": self.role, "text": self.text}
        row |= summary(mail.header, (), ("worktree",))
        return row | ({"verdict": mail.verdict} if mail.verdict else {}) | person_key(mail)


class Released:
    """A recipient who no longer owes an answer.

    `withdrawn` is True if it will never see the message, False if it had read it, and None if it is on another host,
    where that is decided.
    """

    def __init__(self, handle: str, withdrawn: bool | None) -> None:
        self.handle = handle
        self.withdrawn = withdrawn

    def to_json(self) -> Json:
        return {"handle": self.handle, "withdrawn": self.withdrawn}


class Cancelled:
    """A cancelled message, by its whole id, and those of its recipients who had not answered."""

    def __init__(self, id: str, recipients: list[Released]) -> None:
        self.id = id
        self.recipients = recipients


class Forwarded:
    """A forwarded message, by its whole id, and the delivery of the copy."""

    def __init__(self, original_id: str, delivery: Delivery) -> None:
        self.original_id = original_id
        self.delivery = delivery


class AgentSummary:
    """One mailbox in the overview: what its agent is doing, and how much mail waits there."""

    def __init__(self, address: Address, state: AgentState, since: str, detail: str, seen: str) -> None:
        self.address = address
        self.state = state
        self.since = since
        self.detail = detail
        self.seen = seen  # When the agent last did anything, or "".
        self.note = ""  # What it says of itself.
        self.is_guest = False  # Whether it is a worker of the base root, which serves this session too.
        self.is_vacant = False  # True only if no agent runs there, except perhaps a guest.
        self.unread = 0
        self.notices = 0  # How many of the unread messages are amq's own notices, which are no work.
        self.leased = 0
        self.lapsed = 0  # Leases that have run out, and whose mail nobody has taken since.
        self._json: Json = {}

    def to_json(self) -> Json:
        """The same object each time, since a page asks again for thousands of mailboxes that have not changed."""
        self._json = self._json or {
            "handle": self.address.handle,
            "session": self.address.session,
            "state": self.state,
            "since": self.since,
            "detail": self.detail,
            "unread": self.unread,
            "leased": self.leased,
            "lapsed": self.lapsed,
            "seen": self.seen,
            "note": self.note,
            "notices": self.notices,
        } | ({"guest": True} if self.is_guest else {})
        return self._json


class RequestSummary:
    """One open request in the overview.

    `waiting_for` names those who have it now and have not answered, as `handle` or `handle@project`. `about` is its
    subject or the start of its text, and `problem` says in words what holds it up, if anything does.
    """

    def __init__(self, message: Message, asker: Address, waiting_for: list[str], about: str, problem: str) -> None:
        self.message = message
        self.asker = asker
        self.waiting_for = waiting_for
        self.recipients: list[Address] = []  # Those of `waiting_for`, each where it has the request.
        self.about = about
        self.problem = problem

    def to_json(self) -> Json:
        return {
            "id": self.message.id,
            "from": self.asker.handle,
            "to": self.waiting_for,
            "session": self.asker.session,
            "subject": self.message.subject,
            "created": self.message.created,
            "thread": self.message.thread,
            "asked": self.message.to,
            "about": self.about,
            "problem": self.problem,
            "recipients": [_address_json(recipient) for recipient in self.recipients],
        }


class Finished:
    """A request that its recipient answered or declined `at` that time. `about` is as in `RequestSummary`."""

    def __init__(self, message: Message, about: str, fate: Fate, at: str) -> None:
        self.message = message
        self.about = about
        self.fate = fate
        self.at = at

    def to_json(self) -> Json:
        request = self.message
        row: Json = {"id": request.id, "from": request.origin, "subject": request.subject, "created": request.created}
        return row | {"about": self.about, "fate": self.fate, "at": self.at}


class Need:
    """Something that waits for a person, and the shell command that ends it in the name of the agent at `address`.

    It is about one message, with that `id`, or about `count` messages, or about neither.
    """

    def __init__(self, kind: NeedKind, address: Address, text: str, command: str, *, id: str = "") -> None:
        self.kind = kind
        self.address = address
        self.text = text
        self.command = command
        self.id = id
        self.count = 0
        self.about: Address | None = None  # The agent that is its cause.
        self.move_to: Address | None = None  # To whom the command forwards a request.
        self.name: str = kind  # Its `kind` in JSON. A pause has a name of its own.

    def to_json(self) -> Json:
        row: Json = {"kind": self.name, "text": self.text, "command": self.command}
        row |= {"handle": self.address.handle, "session": self.address.session}
        if self.id:
            row["id"] = self.id
        if self.count:
            row["count"] = self.count
        for key, agent in (("about", self.about), ("move_to", self.move_to)):
            if agent:
                row[key] = _address_json(agent)
        return row


class Wait:
    """The agent `waiter` waits for the answer of the agent `on` to a message."""

    def __init__(self, waiter: Address, on: Address, message: Message) -> None:
        self.waiter = waiter
        self.on = on
        self.message = message
        self.circle: tuple[Address, ...] = ()  # The agents who wait on each other through this wait, if any do.

    def to_json(self) -> Json:
        return {
            "waiter": str(self.waiter),
            "session": self.waiter.session,
            "id": self.message.id,
            "thread": self.message.thread,
            "subject": self.message.subject,
            "created": self.message.created,
            # The colon tells a project from a session of the same name.
            "on": f"{self.on.handle}@{self.on.project}:" if self.on.project else str(self.on),
            "circle": [str(agent) for agent in self.circle],
        }


class Overview:
    """A base root and all its sessions: the agents, the open requests, and what waits for a person."""

    def __init__(self) -> None:
        self.agents: list[AgentSummary] = []
        self.requests: list[RequestSummary] = []
        self.from_other_projects: list[RequestSummary] = []  # Open requests that agents of this tree owe.
        self.needs: list[Need] = []
        self.waits: list[Wait] = []
        self.circles: list[tuple[Address, ...]] = []
        self.is_whole = True  # False if the time ran out before all mail had been read.
        self.has_gaps = False  # Some mail could not be read, as a warning has said, so there may be more needs.

    def to_json(self) -> dict[str, list[Json]]:
        return {
            "agents": [agent.to_json() for agent in self.agents],
            "requests": [request.to_json() for request in self.requests],
            "needs_you": [need.to_json() for need in self.needs],
        }
