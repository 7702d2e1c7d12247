"""Give all that is open in one mailbox to another agent of the same root. Each step is safe to repeat."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, TypedDict

from amq.base import message
from amq.base.errors import AmqError, NotFoundError, UsageError, describe
from amq.base.message import Message
from amq.mail import leases, marking
from amq.mail.caller import in_others_names
from amq.mail.draft import Draft
from amq.mail.mailbox import boxes, holding
from amq.mail.mailbox.inbox import Inbox
from amq.mail.receive.reader import Reader
from amq.mail.send import composing, routing
from amq.queue import layout
from amq.queue.roots import Root
from amq.requests import forwarding, model, replying, store
from amq.requests.correspondence import RECEIVED, SENT, Correspondence

if TYPE_CHECKING:
    from amq.mail.mailbox.marks import Mark

# A request that the owner owes. `about` is an excerpt of it, and `reported` one of the owner's last reply, or "".
OwedRequest = TypedDict("OwedRequest", {"from": str, "about": str, "reported": str})


class SentMail(TypedDict):
    """A message of the owner's. `about` is an excerpt of it."""

    id: str
    to: list[str]
    about: str


class PassedOn(TypedDict):
    """`request` says whether the message is one. `problem` is why it has stayed with the owner, or ""."""

    id: str
    request: bool
    problem: str


class Handover:
    """What the agent `owner` has open, which is to go to `heir`."""

    def __init__(self, root: Root, owner: str, heir: str) -> None:
        if layout.check_handle(owner) == layout.check_handle(heir):
            raise UsageError(f"{owner} cannot hand over to itself; name another agent")
        self._root = in_others_names(root)
        handles = layout.handles(root.path)
        for name in (owner, heir):
            if name not in handles:
                raise NotFoundError(f"there is no {name} in {root.path}; name two of {', '.join(handles[:20])}")
        self._route = routing.resolve(routing.Route.within(self._root, owner, [heir]), guarded=True)
        self._mail = Correspondence(self._root, owner)
        self.owner, self.heir = owner, heir

    def open_mail(self) -> list[Message]:
        """Oldest first, and without bodies: what is unread or leased, and the requests that are read but open."""
        Reader(Inbox(self._root, self.owner)).unread()  # This brings back the mail of readers that have died.
        mail = Correspondence(self._root, self.owner)
        by_name = {
            waiting._name: waiting for waiting in mail.mail(("new", "held")) if not message.has_expired(waiting.header)
        }
        by_name |= {request.name: request.message for request in store.owed(mail)}
        return sorted(by_name.values(), key=message.order)

    def _excerpt(self, mail: Message) -> str:
        try:
            body = boxes.fetch(self._mail.mailbox_dir, mail._name, boxes.ALL)[1].body
        except (AmqError, OSError):
            return mail.subject[:100]  # That will do for a note. If the file is needed, `pass_on` reports it.
        return " ".join(f"{mail.subject[:100]} {body[:400]}".split())[:200]

    def owed(self) -> Iterator[OwedRequest]:
        """Each request that the heir will owe."""
        for mail in self.open_mail():
            if message.is_request(mail.header) and message.author(mail.header) != self.heir:
                replies = self._mail.citing(mail.id, SENT)
                reported = self._excerpt(replies[-1]) if replies else ""
                yield {"from": message.byline(mail.header), "about": self._excerpt(mail), "reported": reported}

    def awaited(self) -> Iterator[SentMail]:
        """The owner's own open requests, each with those who have yet to answer."""
        for sent, copies in store.awaited(self._mail):
            if to := [copy.recipient_name for copy in copies if copy.is_open]:
                yield {"id": sent.id, "to": to, "about": self._excerpt(sent)}

    def reported(self, most: int) -> list[SentMail]:
        """The last messages that the owner wrote, oldest first."""
        written = [sent for sent in self._mail.mail(SENT) if "forwards" not in sent.header]
        return [{"id": sent.id, "to": sent.to, "about": self._excerpt(sent)} for sent in written[-most:]]

    def announce(self, sender: str, note: str, key: str) -> str:
        """Send the heir a note that is read before the rest, and only once for each key. Returns its id."""
        route = routing.Route.within(self._root, layout.check_handle(sender), [self.heir])
        draft = Draft(subject=f"Handover from {self.owner}", kind="status", priority="urgent", key=f"handover {key}")
        draft.with_body(note.encode(errors="replace"))
        return composing.send(routing.resolve(route, allow_self=True, guarded=True), draft).id

    def pass_on(self, open_mail: list[Message]) -> list[PassedOn]:
        """Move these messages to the heir. One that cannot go stays where it is, and does not stop the others."""
        results: list[PassedOn] = []
        for mail in open_mail:
            problem = ""
            try:
                self._pass_on_one(mail)
            except (AmqError, OSError) as error:
                problem = describe(error)
            results.append({"id": mail.id, "request": message.is_request(mail.header), "problem": problem})
        return results

    def _is_from_the_heir(self, mail: Message) -> bool:
        """Mail with a `reply_to` is from a namesake in another session or project."""
        return mail.sender == self.heir and not mail.header.get("reply_to")

    def _pass_on_one(self, mail: Message) -> None:
        inbox = Inbox(self._root, self.owner)
        match mail_type := mail.mail_type:
            case "request":
                self._pass_on_request(mail)
            case "plain" | "reply" | "notice":
                if not (self._is_from_the_heir(mail) or self.heir in mail.to):
                    self._forward(mail)
            case _:
                model.unhandled(mail_type)
        if boxes.lease_of(inbox.mailbox_dir, mail._name):
            leases.ack(inbox, mail._name)
        with Reader(inbox) as reader:  # File it as read, so that the owner is not given it again.
            if reader.take(mail):
                reader.shown(touch=False)

    def _pass_on_request(self, mail: Message) -> None:
        request = store.of_received(self._root, self.owner, mail)
        if request.fate == "forwarded":  # An earlier try was cut short after the mark, so finish that step.
            self._mark(mail, request.mark)
        elif not request.is_open:
            return
        elif self._is_from_the_heir(mail):
            self._decline(mail)
        elif self.heir not in mail.to:
            self._forward(mail)
        elif store.of_received(self._root, self.heir, mail).mark.get("fate"):
            raise AmqError(f"{self.heir} was asked too, and has finished with it; name another agent for it")
        else:  # The heir has the same request, so its answer counts for both.
            session = self._route.source.session
            self._mark(
                mail, {"fate": "forwarded", "by": self.owner, "to": self.heir, "as": mail.id, "session": session}
            )

    def _mark(self, mail: Message, new_mark: Mark) -> None:
        mark, _ = holding.call_off(self._mail.mailbox_dir, mail._name, new_mark)
        marking.tell_far_asker(self._root, self.owner, mail, mark)

    def _decline(self, mail: Message) -> None:
        words = f"{self.owner} has handed its work over to you, so this request of yours is back with you."
        draft = Draft(key=f"hand over {mail.id}").with_body(words.encode())
        replying.Reply(self._root, self.owner, mail._name).send(draft, "declined")

    def _forward(self, mail: Message) -> None:
        """The owner has not chosen to pass it on, so what another project forwarded must still name that project."""
        with_body = boxes.fetch(self._mail.mailbox_dir, mail._name, RECEIVED)[1]
        forwarder = message.forwarder(with_body.header)
        forwarding.as_recipient(with_body, self._route, forwarder=forwarder if "@" in forwarder else "")
