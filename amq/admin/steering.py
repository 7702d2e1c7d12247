"""What the person in charge does from `amq ui`, as `user` or in an agent's name, in any root of a tree.

`place` is the root of the mailbox that is acted for, and recipients are exact addresses.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from amq.admin.directory import addressable
from amq.base import message
from amq.base.address import Address
from amq.base.errors import UsageError
from amq.mail import dead_letters, notices, people
from amq.mail.draft import Draft
from amq.mail.mailbox import boxes
from amq.mail.mailbox.inbox import Inbox
from amq.mail.receive import operations as receiving
from amq.mail.resident import Resident, at_the_page, in_others_names
from amq.mail.send import operations as sending
from amq.mail.send.composing import Sent
from amq.mail.send.operations import Delivery, Destination, Sender
from amq.queue import addressing, layout, presence, tree
from amq.queue.layout import HUMAN
from amq.queue.roots import Root
from amq.requests import operations as requests
from amq.requests import replying


def _for_agent(place: Root, handle: str) -> Resident:
    if handle == HUMAN:
        return at_the_page(place)
    return Resident(layout.check_handle(handle), in_others_names(place))


def _inbox(place: Root, handle: str) -> Inbox:
    return Inbox(in_others_names(place), layout.check_handle(handle))


def _check_recipients(place: Root, recipients: Sequence[Address]) -> None:
    """The person is on no roster, so sending would let any handle pass. For other projects it makes its own check."""
    if not recipients:
        raise UsageError(f"write to one of {', '.join(addressable(place.path, place.base)) or 'nobody'}; tick its box")
    for recipient in recipients:
        if recipient.project:
            continue
        there = addressing.root_of(place, recipient).path
        roster = addressable(there, place.base)
        if recipient.handle == HUMAN or recipient.handle not in (*roster, *layout.handles(there)):
            raise UsageError(f"there is no agent {recipient}; write to one of {', '.join(roster) or 'nobody'}")


def _by_message(recipients: Sequence[Address]) -> list[list[Address]]:
    """The recipients of each message. One message can name a handle only once, and another project's agent alone."""
    ours: list[dict[str, Address]] = []
    for recipient in recipients:
        if recipient.project:
            continue
        if with_room := next((group for group in ours if recipient.handle not in group), None):
            with_room[recipient.handle] = recipient
        else:
            ours.append({recipient.handle: recipient})
    return [list(group.values()) for group in ours] + [[recipient] for recipient in recipients if recipient.project]


def broadcast(place: Root, draft: Draft) -> Delivery:
    return Sender(at_the_page(place)).send(Destination(None), draft)


def send(place: Root, recipients: Sequence[Address], draft: Draft) -> Delivery:
    """As few messages as can reach them all, in one thread. Returns the last. Nothing goes unless all can be reached.

    A new conversation with the agents of one root is held in that root.
    """
    recipients = list(dict.fromkeys(recipients))
    _check_recipients(place, recipients)
    first = recipients[0]
    if not draft.thread and all(not other.project and other.session == first.session for other in recipients):
        place = addressing.root_of(place, first)
    if len(recipients) > 1 and not draft.thread:
        draft.thread = sending.group_thread([HUMAN, *(recipient.handle for recipient in recipients)])
    sender, key = Sender(at_the_page(place)), draft.key
    destinations = [Destination(group) for group in _by_message(recipients)]
    for destination in destinations:
        sender.resolve(destination)
    for number, destination in enumerate(destinations):
        draft.key = key and f"{key} {number}"
        draft.rewind()
        delivery = sender.send(destination, draft)
    return delivery


def reply(place: Root, id: str, draft: Draft, *, declines: bool = False, verdict: str = "", shown: str = "") -> Sent:
    """A `verdict` is on the patch with the digest `shown`, and is refused if the message has another."""
    if verdict and not shown:
        raise UsageError("a verdict must name the patch that was shown; load the page again")
    person = at_the_page(place)
    done = replying.reply(person, id, draft, outcome="declined" if declines else "", verdict=verdict, shown=shown)
    replying.mark_as_read(person, done)
    return done.sent


def mark_read(place: Root, handle: str, id: str) -> None:
    receiving.mark_as_read(_inbox(place, handle), id)


def _tell(place: Root, handle: str, id: str, subject: str, words: str) -> None:
    """Tell an agent what the person has done with a message. As a notice, this is never taken for work."""
    if handle != HUMAN:
        draft = Draft(subject=subject, kind="status", key=f"called off {id}").with_body(words.encode())
        draft.only_relays = not message.is_own_id(id)  # Any other id is quoted, and is its sender's text.
        draft.more = notices.CancelNotice(id).header_keys()
        send(place, [Address(handle, session=place.session)], draft)


def _tell_if_it_has_read(place: Root, handle: str, name: str, what: str) -> None:
    """After the person has given up a request in its recipient's name, which might otherwise still answer."""
    if boxes.locate(layout.mailbox(place.path, handle), name, ("held", "cur")):
        id = message.id_of(name)
        words = f"I have {what} {message.short(id)} for you. Stop any work on it; it needs no answer."
        _tell(place, handle, id, "A request is no longer yours", words)


def cancel(place: Root, asker: str, id: str) -> None:
    """In the asker's name. It is told, since it might otherwise go on waiting."""
    done = requests.cancel(_for_agent(place, asker), id, f"{HUMAN} has cancelled it.")
    words = f"I have cancelled your request {message.short(done.id)}. Do not wait for an answer."
    _tell(place, asker, done.id, "Your request is cancelled", words)


def decline(place: Root, recipient: str, id: str) -> None:
    """In the recipient's name, which leaves the request with any others who were asked."""
    agent = _for_agent(place, recipient)
    draft = Draft(key=f"page decline {id}").with_body(f"{HUMAN} has declined this for {recipient}.".encode())
    done = replying.reply(agent, id, draft, outcome="declined")
    _tell_if_it_has_read(place, recipient, done.original_name, "declined")
    replying.mark_as_read(agent, done)
    if HUMAN not in done.sent.to:
        return
    for root in tree.places(place):
        if root.path == done.sent.root:  # The person had asked, and need not read their own words.
            mark_read(root, HUMAN, done.sent.id)


def forward(place: Root, handle: str, id: str, to: Sequence[Address]) -> None:
    """In the name of the asker or of the recipient. Either way the answer goes to the asker."""
    sender = Sender(_for_agent(place, handle))
    if not to:
        raise UsageError("choose the agent to forward it to")
    _check_recipients(place, to)
    done = requests.forward(sender, id, Destination(to))
    _tell_if_it_has_read(place, handle, boxes.file_name(done.original_id), "passed on")


def note_as_unblocked(place: Root, handle: str) -> None:
    """Some hosts do not tell amq that a dialog has been answered. A state that was reported since is kept."""
    agent = _for_agent(place, handle)
    if presence.activity(layout.mailbox(place.path, handle)).state == "blocked":
        people.announce(agent, "", state="working")


def retry(place: Root, handle: str, name: str) -> dead_letters.Retried:
    """Put one of an agent's dead letters back in its inbox, however often that has been tried."""
    return dead_letters.retry(_inbox(place, handle), name, force=True)


def dismiss(place: Root, handle: str, name: str, before_removal: Callable[[], None]) -> None:
    """Delete one of an agent's dead letters, unless `before_removal` refuses."""
    inbox = _inbox(place, handle)
    path = dead_letters.path_of(inbox, name)
    before_removal()
    dead_letters.purge(inbox, [path])
