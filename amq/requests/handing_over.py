"""Give all that is open in one mailbox to another agent of the tree. Each step is safe to repeat."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, TypedDict

from amq.base import message
from amq.base.address import Address
from amq.base.errors import AmqError, NotFoundError, UsageError, describe
from amq.base.message import Message
from amq.mail import leases, notices
from amq.mail.draft import Draft
from amq.mail.mailbox import attempts, boxes, marks
from amq.mail.mailbox.inbox import Inbox
from amq.mail.receive.reader import Reader
from amq.mail.resident import in_others_names
from amq.mail.send import composing, routing
from amq.queue import addressing, layout, presence
from amq.queue.roots import Root
from amq.requests import copying, forwarding, model, replying, store
from amq.requests.correspondence import RECEIVED, SENT, Correspondence
from amq.requests.reply_index import IndexedMail

if TYPE_CHECKING:
    from amq.mail.mailbox.marks import Mark

_REFRESH_AFTER = 0.1  # Seconds for which a handover goes by one listing of the owner's replies.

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


def open_mail_of(root: Root, handle: str) -> list[Message]:
    """What a handover would move. Nothing is changed."""
    mail = Correspondence(root, handle)
    by_name = {
        waiting._name: waiting
        for waiting in mail.mail(("new", "held"))
        if waiting.mail_type != "notice" and not message.has_expired(waiting.header)
    }
    by_name |= {request.name: request.message for request in store.owed(mail)}
    return sorted(by_name.values(), key=message.order)


class Handover:
    """What the agent `owner` of a root has open, which is to go to `heir`. `by` is who tells the owner to stop."""

    def __init__(self, root: Root, owner: str, heir: Address, by: str = layout.HUMAN) -> None:
        layout.check_handle(heir.handle)
        if heir == Address(layout.check_handle(owner), session=root.session):
            raise UsageError(f"{owner} cannot hand over to itself; name another agent")
        self._root = in_others_names(root)
        self._heirs_root = addressing.root_of(self._root, heir)
        for name, place in ((owner, self._root), (heir.handle, self._heirs_root)):
            if name not in (handles := layout.handles(place.path)):
                raise NotFoundError(f"there is no {name} in {place.path}; name two of {', '.join(handles[:20])}")
        self._route = routing.resolve(routing.Route(self._root, owner, [heir]), guarded=True)
        self._inbox = Inbox(self._root, owner)
        self._mail = Correspondence(self._root, owner)
        self._replies, self._refreshed_at = IndexedMail(self._root, owner), time.monotonic()
        self._by = layout.check_handle(by)
        self.owner, self.heir = owner, heir

    def open_mail(self) -> list[Message]:
        """Oldest first, and without bodies: what is unread or leased, and the requests that are read but open.

        amq's own notices are no work, and stay for the owner to read.
        """
        Reader(self._inbox).unread()  # This brings back the mail of readers that have died.
        return open_mail_of(self._root, self.owner)

    def _received(self, mail: Message) -> store.StoredRequest:
        """How the owner's copy stands now. Listing its outbox for each message would take quadratic time."""
        if time.monotonic() - self._refreshed_at > _REFRESH_AFTER:
            self._replies.refresh()
            self._refreshed_at = time.monotonic()
        return store.StoredRequest(self._replies, mail, self.owner, self._root.path, as_recipient=True)

    def _excerpt(self, mail: Message) -> str:
        try:
            body = boxes.fetch(self._mail.mailbox_dir, mail._name, boxes.ALL)[1].body
        except (AmqError, OSError):
            return mail.subject[:100]  # That will do for a note. If the file is needed, `pass_on` reports it.
        return " ".join(f"{mail.subject[:100]} {body[:400]}".split())[:200]

    def owed(self) -> Iterator[OwedRequest]:
        """Each request that the heir will owe."""
        for mail in self.open_mail():
            if mail.is_request and not self._is_from_the_heir(mail) and self._received(mail).is_open:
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
        written = [
            sent for sent in self._mail.mail(SENT) if "forwards" not in sent.header and sent.mail_type != "notice"
        ]
        return [{"id": sent.id, "to": sent.to, "about": self._excerpt(sent)} for sent in written[-most:]]

    def announce(self, sender: str, note: str, key: str) -> str:
        """Send the heir a note that is read before the rest, and only once for each key. Returns its id."""
        route = routing.Route(self._heirs_root, layout.check_handle(sender), [self.heir])
        owner = Address(self.owner, session=self._root.session).written_in(self.heir.session, self._root.peers)
        draft = Draft(subject=f"Handover from {owner}", kind="status", priority="urgent", key=f"handover {key}")
        draft.with_body(note.encode(errors="replace"))
        draft.more["handover_of"] = owner  # An agent reads the note, but a worker must not run it.
        draft.only_relays = True
        return composing.send(routing.resolve(route, allow_self=True, guarded=True), draft).id

    def pass_on(self, open_mail: list[Message]) -> list[PassedOn]:
        """Move these messages to the heir. One that cannot go stays where it is, and does not stop the others.

        Mail that has been cancelled or answered meanwhile is only filed away, and is not in the result.
        """
        results: list[PassedOn] = []
        self._replies.refresh()
        for mail in open_mail:
            try:
                was_open = self._pass_on_one(mail)
                self._file_as_read(mail)
            except (AmqError, OSError) as error:
                results.append({"id": mail.id, "request": mail.is_request, "problem": describe(error)})
                continue
            if was_open:
                results.append({"id": mail.id, "request": mail.is_request, "problem": ""})
        if not any(result["problem"] for result in results):
            presence.note_handover(self._inbox.mailbox_dir)
        return results

    def _is_from_the_heir(self, mail: Message) -> bool:
        return copying.first_sender(mail, self._route, is_ours=False) == self.heir

    def _pass_on_one(self, mail: Message) -> bool:
        """False if there was nothing to pass on."""
        received = self._received(mail)
        if received.fate == "forwarded":  # An earlier try was cut short after the mark, so finish that step.
            forwarding.give_up(self._inbox, mail, received.mark)
            return True
        match mail_type := mail.mail_type:
            case "request":
                if is_open := received.is_open:
                    self._pass_on_request(received)
                return is_open
            case "plain" | "reply":
                if marks.calls_off(received.mark):
                    return False
                if not (self._is_from_the_heir(mail) or forwarding.has_it_too(self._route, mail)):
                    forwarding.release(received, self._route, self._send_copy(mail))
                return True
            case "notice":
                return False
            case _:
                model.unhandled(mail_type)

    def _file_as_read(self, mail: Message) -> None:
        """So that the owner is not given it again."""
        if not (located := boxes.locate(self._inbox.mailbox_dir, mail._name, ("cur", boxes.WITHDRAWN, "new", "held"))):
            return
        box, _ = located
        if box == "held" and boxes.lease_of(self._inbox.mailbox_dir, mail._name):
            leases.ack(self._inbox, mail._name)
        elif box == "new":
            with Reader(self._inbox) as reader:
                if reader.look(mail._name, body=False) and reader.take(mail):
                    reader.shown(touch=False)

    def _pass_on_request(self, request: store.StoredRequest) -> None:
        """The owner is told before its request is closed, since a second try looks only at those that are open."""
        mail, route = request.message, self._route
        if self._is_from_the_heir(mail):
            self._tell_the_owner(request)
            self._decline(mail)
            return
        if forwarding.has_it_too(route, mail):  # Then the heir's answer counts for both.
            if marks.read(layout.mailbox(route.delivery, self.heir.handle), mail._name).get("fate"):
                raise AmqError(f"{self.heir} was asked too, and has finished with it; name another agent for it")
            self._tell_the_owner(request)
            _, is_withdrawn = forwarding.give_up(self._inbox, mail, forwarding.mark_for(route, mail.id, request))
        else:
            copy = self._send_copy(mail)
            self._tell_the_owner(request)
            is_withdrawn = forwarding.release(request, route, copy)
        if not (is_withdrawn or _has_been_seen(request)):  # The owner has taken it just now.
            self._tell_the_owner(request.reloaded())

    def _tell_the_owner(self, request: store.StoredRequest) -> None:
        """An owner that has seen a request may yet go on with it, as after a dialog, and answer beside the heir."""
        if self._by != self.owner and _has_been_seen(request):
            mark: Mark = {"fate": "forwarded", "to": self.heir.handle}
            notices.tell_to_stop(self._root, self._by, request.recipient, request.message, request.id, mark)

    def _decline(self, mail: Message) -> None:
        words = f"{self.owner} has handed its work over to you, so this request of yours is back with you."
        draft = Draft(key=f"hand over {mail.id}").with_body(words.encode())
        replying.Reply(self._root, self.owner, mail._name).send(draft, "declined")

    def _send_copy(self, mail: Message) -> composing.Sent:
        """The owner has not chosen to pass it on, so what another project forwarded must still name that project."""
        _, with_body = boxes.fetch(self._mail.mailbox_dir, mail._name, ("cur", *RECEIVED))
        forwarder = message.forwarder(with_body.header)
        return forwarding.copy_received(with_body, self._route, forwarder=forwarder if "@" in forwarder else "")


def _has_been_seen(request: store.StoredRequest) -> bool:
    """Whether its recipient has read or leased it. After a lease has run out, it is unread again."""
    return request.delivery != "queued" or attempts.last(request.mailbox_dir, request.name).count > 0
