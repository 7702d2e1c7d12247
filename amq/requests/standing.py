"""The fate of a request for one of its recipients, and what holds it up."""

from __future__ import annotations

import os

from amq.base import clock, codec, message, text
from amq.base.errors import AmqError, describe
from amq.base.message import id_of
from amq.mail.mailbox import marks, receipts, tracking
from amq.queue import layout, presence
from amq.requests.correspondence import RECEIVED, SENT, Correspondence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.queue.roots import Root

BLOCKED_FOR = 30  # Seconds. A person who is there answers a dialog sooner.
CANNOT_ANSWER = ("gone", "limited")  # States in which waiting is in vain from the start.
_LONGEST_CHAIN = 20
_UNANSWERED = {
    "queued": "queued, never read",
    "held": "held, not answered",
    "done": "read, not answered",
    "missing": "missing: the mailbox has no trace of it",
}


def _closes(reply: Message, request_id: str) -> bool:
    """A reply cites the whole conversation, so the answer to a question back says that it answers only that."""
    is_on_the_way = reply.header.get("outcome") in ("progress", "question")
    return not is_on_the_way and reply.header.get("answers", request_id) == request_id


class Standing:
    """One message and one recipient, whose mailbox is in the root `place`, as the owner of `mail` sees them.

    That owner is the asker or, with `owed`, the recipient. After a forward, `name` is that of the copy.
    """

    def __init__(
        self, mail: Correspondence, request: Message, handle: str, place: str, name: str = "", *, owed: bool = False
    ) -> None:
        self._mail, self._owed = mail, owed
        self.request, self.handle, self.place = request, handle, place
        self.name = name or request._name
        self.id = id_of(name) if name else request.id
        self.mailbox_dir = layout.mailbox(place, handle)
        self.mark = marks.read(self.mailbox_dir, self.name)
        self.forwarded: Standing | None = None
        self._state = ""
        self._agent: presence.Activity | None = None
        counts, places = (self._reaches_the_asker, SENT) if owed else (self._is_theirs, RECEIVED)
        said = list(filter(counts, mail.citing(self.id, places)))
        self.has_replied = any(_closes(found, self.id) for found in said)  # In time or not.
        self._said = [found for found in said if self._is_in_time(found.created)]
        self.reply = next((found for found in self._said if _closes(found, self.id)), None)

    def _reaches_the_asker(self, reply: Message) -> bool:
        asker = self.request.sender
        try:
            there = layout.mailbox(tracking.delivery_root(self._mail.root, reply), asker)
        except (AmqError, OSError):
            return asker in reply.to
        return asker in reply.to and not tracking.is_unseen(there, reply)

    def _is_theirs(self, reply: Message) -> bool:
        """An agent on another host must not answer for its namesake here, or on a third."""
        if reply.sender != self.handle:
            return False
        origin = self._mail.root.peers.get(project, "") if (project := reply.header.get("from_project")) else ""
        if self.is_far or (origin and layout.is_stand_in(origin)):
            return bool(origin) and f"{self.place}/".startswith(f"{origin}/")
        return True

    def _is_in_time(self, moment: str) -> bool:
        expires = clock.instant(str(self.request.header.get("expires", "")))
        return expires is None or (clock.instant(moment) or 0) <= expires

    @property
    def is_far(self) -> bool:
        return self.place != self._mail.root.path and layout.is_stand_in(self.place)

    @property
    def is_in_a_removed_session(self) -> bool:
        root = self._mail.root
        return self.place != root.path and os.path.dirname(self.place) == root.base and not os.path.isdir(self.place)

    @property
    def state(self) -> str:
        self._state = self._state or tracking.sent_state(self.place, self.handle, self.name)
        return self._state

    @property
    def agent(self) -> presence.Activity:
        self._agent = self._agent or presence.activity(self.mailbox_dir)
        return self._agent

    @property
    def fate(self) -> str:
        marked = self.mark.get("fate", "") if self._is_in_time(self.mark.get("at", "")) else ""
        if marked in marks.CALLED_OFF:
            return marked
        if self.reply:
            return "declined" if self.reply.header.get("outcome") == "declined" else "answered"
        if marked == "answered":
            return marked
        if message.has_expired(self.request.header):
            return "expired"
        return "failed" if self.state == "dead" else "open"

    def load(self) -> str:
        """Read now what its fate depends on, so that asking for that later cannot fail."""
        return self.problem

    @property
    def last(self) -> Standing:
        """Whoever has it in the end, after any forwards."""
        return self.chain[-1]

    @property
    def chain(self) -> list[Standing]:
        return [self, *self.forwarded.chain] if self.forwarded else [self]

    def _latest(self, outcome: str) -> Message | None:
        return next((found for found in reversed(self._said) if found.header.get("outcome") == outcome), None)

    @property
    def progress(self) -> Message | None:
        return self._latest("progress")

    @property
    def question(self) -> Message | None:
        """The recipient's question back, while the asker owes it an answer."""
        if not (asked := self._latest("question")) or marks.read(self._mail.mailbox_dir, asked._name).get("fate"):
            return None
        answers = self._mail.citing(asked.id, RECEIVED if self._owed else SENT)
        return None if any(_closes(answer, asked.id) for answer in answers) else asked

    @property
    def problem(self) -> str:
        """`failed`, `expired`; while it is open `gone`, `limited`, `blocked`, `braked`, `unheeded`, `quiet`; or ""."""
        if (fate := self.fate) != "open":
            is_dealt_with = self.has_replied or "fate" in self.mark
            return fate if fate in ("failed", "expired") and not is_dealt_with else ""
        agent = self.agent
        if agent.state in CANNOT_ANSWER or (agent.state == "blocked" and clock.age(agent.since) >= BLOCKED_FOR):
            return agent.state
        if agent.is_braked and self.state == "queued":
            return "braked"
        unheeded = clock.instant(self.mark.get("unheeded", ""))
        if unheeded and not any((clock.instant(said.created) or 0) > unheeded for said in self._said):
            return "unheeded"
        return "quiet" if agent.is_quiet or self._is_left_lying() else ""

    def _is_left_lying(self) -> bool:
        """A note of progress puts a reminder off, but an agent that is idle makes no more."""
        noted, agent = self.progress, self.agent
        if not noted or agent.state != "idle" or self.question:
            return False
        return min(clock.age(noted.created), clock.age(agent.since)) >= presence.QUIET

    def project_and_session(self) -> tuple[str, str]:
        """The recipient's; the project is "" if it is the onlooker's own."""
        root = self._mail.root
        if self.place == root.path:
            return "", root.session
        bases = {path: name for name, path in root.peers.items()} | {root.base: ""}
        if self.place in bases:
            return bases[self.place], ""
        return bases.get(os.path.dirname(self.place), ""), os.path.basename(self.place)

    @property
    def address(self) -> str:
        project = self.project_and_session()[0]
        return f"{self.handle}@{project}" if project else self.handle

    def follow(self, depth: int = 0) -> Standing:
        """Find those to whom it was forwarded."""
        mark, root = self.mark, self._mail.root
        if mark.get("fate") != "forwarded" or self.fate != "forwarded" or depth == _LONGEST_CHAIN:
            return self
        project, session = mark.get("project") or self.project_and_session()[0], mark.get("session", "")
        base = root.base if project in ("", root.project) else root.peers.get(project)
        is_sound = text.is_handle(mark.get("to", "")) and message.is_id(mark.get("as", ""))
        if base and is_sound and (not session or text.is_name(session)):
            place = f"{base}/{session}" if session else base
            self.forwarded = Standing(self._mail, self.request, mark["to"], place, f"{mark['as']}.md").follow(depth + 1)
        return self

    def reloaded(self) -> Standing:
        """With the mark as it is now."""
        name = self.name if self.name != self.request._name else ""
        return Standing(self._mail, self.request, self.handle, self.place, name, owed=self._owed).follow()

    def _quoted(self, found: Message) -> str:
        return codec.quote(self._mail.opening(found))

    def _why_it_failed(self) -> str:
        """The start and the end of the reason, since a program's stderr has its cause last."""
        from amq.mail import read_receipts

        receipt = read_receipts.read(receipts.path_of(self.mailbox_dir, self.id, "dlq")) or {}
        words = " ".join(str(receipt.get("detail", "")).split())
        return words if len(words) <= 300 else f"{words[:80]}…{words[-220:]}"

    def _of_the_mail(self, quotes: bool) -> str:
        fate = self.fate
        if fate == "forwarded":
            return f"forwarded to {self.last.address}: {self.last.why(quotes)}" if self.forwarded else fate
        if fate == "declined" and self.reply and quotes:
            return f"declined: {self._quoted(self.reply)}"
        if fate == "failed" and quotes and (reason := self._why_it_failed()):
            return f"dead, so it has failed: {codec.quote(reason)}"
        if fate != "open":
            return {
                "answered": "answered" if self.reply else "answered by an ack",
                "failed": "dead, so it has failed",
            }.get(fate, fate)
        if asked := self.question:
            return f"asked back in {asked.id}" + (f": {self._quoted(asked)}" if quotes else "")
        if self.problem == "unheeded":
            return "read, not answered, even after a reminder"
        if noted := self.progress:
            return f"in progress: {self._quoted(noted)}" if quotes else "in progress"
        if self.is_far and self.name != self.request._name and self.state == "queued":
            return "not answered"  # No news comes here of the reading of a copy that another host made.
        return _UNANSWERED[self.state]

    def why(self, quotes: bool = True) -> str:
        """For people and models. Without `quotes`, it has no words that the recipient chose."""
        words, agent = self._of_the_mail(quotes), self.agent
        if self.fate == "open" and (agent.state in presence.STUCK or self.problem in ("quiet", "braked")):
            words += f"; {self.handle} is {agent if quotes or agent.is_quiet or agent.is_braked else agent.state}"
        return words

    def row(self) -> Json:
        """As `status` gives it."""
        row: Json = {"handle": self.handle, "state": self.state, "agent": self.agent.row()}
        if is_tracked(self._mail, self.request):
            row["request"] = self.fate
            if noted := self.progress:
                row["progress"] = self._mail.opening(noted)
            if self.forwarded:
                row |= {"forwarded_to": self.last.address, "forwarded": self.last.row()}
        return row


def is_tracked(mail: Correspondence, sent: Message) -> bool:
    """Whether it is a request whose answers come to this mailbox. Those to a forward go to the first asker."""
    return message.is_request(sent.header) and sent.sender == mail.me


def of_sent(mail: Correspondence, sent: Message, place: str = "") -> list[Standing]:
    place = place or tracking.delivery_root(mail.root, sent)
    return [Standing(mail, sent, handle, place).follow() for handle in sent.to]


def of_received(root: Root, me: str, request: Message) -> Standing:
    return Standing(Correspondence(root, me, request.created), request, me, root.path, owed=True)


def awaited(mail: Correspondence) -> list[tuple[Message, list[Standing]]]:
    """The agent's own requests, oldest first, each with those who have it in the end."""
    found = []
    for request in mail.requests(SENT, RECEIVED):
        try:
            if "forwards" not in request.header:  # The first request leads to it.
                last = (s.last for s in of_sent(mail, request))
                ends = {(end.mailbox_dir, end.name): end for end in last if not end.is_in_a_removed_session}
                for end in ends.values():
                    end.load()
                found.append((request, list(ends.values())))
        except (AmqError, OSError):
            continue  # Its peer has gone, or a mailbox is broken; `status` with its id says so.
    return found


def owed(mail: Correspondence, places: Sequence[str] = ("held", "cur")) -> list[Standing]:
    """The open requests in these boxes, by default those that the agent has read or leased. Oldest first."""
    found = []
    for request in mail.requests(places, SENT):
        try:
            if (standing := Standing(mail, request, mail.me, mail.root.path, owed=True)).fate == "open":
                found.append(standing)
        except (AmqError, OSError) as error:
            mail.root.ctx.warn(f"the fate of {request.id} is not known: {describe(error)}")
    return found
