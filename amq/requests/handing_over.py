"""Give all that is open in one mailbox to another agent of the same root. Each step is safe to repeat."""

from __future__ import annotations

from typing import TYPE_CHECKING

from amq.base import message
from amq.base.errors import AmqError
from amq.base.message import Message
from amq.mail import leases, marking
from amq.mail.mailbox import boxes, holding
from amq.mail.mailbox.inbox import Inbox
from amq.mail.receive.reader import Reader
from amq.mail.send import routing
from amq.mail.send.draft import Draft
from amq.queue.roots import Root
from amq.requests import forwarding, replying, standing
from amq.requests.correspondence import Correspondence

if TYPE_CHECKING:
    from amq.mail.mailbox.marks import Mark


def open_mail(root: Root, me: str) -> list[Message]:
    """Oldest first, and without bodies: what is unread or leased, and the requests that are read but open."""
    Reader(Inbox(root, me)).unread()  # Brings back the mail of readers that have died.
    mail = Correspondence(root, me)
    found = {one._name: one for one in mail.mail(("new", "held")) if not message.has_expired(one.header)}
    found |= {owed.name: owed.request for owed in standing.owed(mail)}
    return sorted(found.values(), key=message.order)


def _file_as_read(inbox: Inbox, found: Message) -> None:
    if boxes.lease_of(inbox.mailbox_dir, found._name):
        leases.ack(inbox, found._name)
    with Reader(inbox) as reader:
        if reader.take(found):
            reader.shown(touch=False)


def _leave_to_them(route: routing.Route, found: Message, mailbox_dir: str) -> None:
    """They have the same request, so their answer counts for both."""
    facts: Mark = {
        "fate": "forwarded",
        "by": route.me,
        "to": route.to[0],
        "as": found.id,
        "session": route.source.session,
    }
    marking.tell_far_asker(route.source, route.me, found, holding.call_off(mailbox_dir, found._name, facts)[0])


def _decline(route: routing.Route, found: Message) -> None:
    words = f"{route.me} has handed its work over to you, so this request of yours is back with you."
    draft = Draft(key=f"hand over {found.id}").with_body(words.encode())
    replying.Reply(route.source, route.me, found._name).send(draft, "declined")


def pass_on(route: routing.Route, found: Message) -> None:
    """Raises AmqError if it cannot go; it then stays where it is."""
    root, me, heir = route.source, route.me, route.to[0]
    inbox = Inbox(root, me)
    is_theirs = found.sender == heir and not found.header.get("reply_to")
    if not message.is_request(found.header):
        if not (is_theirs or heir in found.to):
            _forward(inbox, found, route)
    elif (owed := standing.of_received(root, me, found)).fate == "open":
        if is_theirs:
            _decline(route, found)
        elif heir in found.to and not standing.of_received(root, heir, found).mark.get("fate"):
            _leave_to_them(route, found, inbox.mailbox_dir)
        elif heir in found.to:
            raise AmqError(f"{heir} was asked too, and has finished with it; name another agent for it")
        else:
            _forward(inbox, found, route)
    elif owed.fate == "forwarded":  # An earlier try was cut short, after the mark.
        marking.tell_far_asker(root, me, found, holding.call_off(inbox.mailbox_dir, found._name, owed.mark)[0])
    _file_as_read(inbox, found)


def _forward(inbox: Inbox, mail: Message, route: routing.Route) -> None:
    """Nobody vouches for what is handed over, so what another project has forwarded stays that project's."""
    whole = boxes.fetch(inbox.mailbox_dir, mail._name, ("new", "held", "cur"))[1]
    forwarder = message.forwarder(whole.header)
    forwarding.as_recipient(whole, route, by=forwarder if "@" in forwarder else "")
