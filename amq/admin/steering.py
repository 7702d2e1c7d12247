"""What the person in charge does from `amq ui`, as `user` or in an agent's name, in any root of a tree."""

from __future__ import annotations

from collections.abc import Sequence

from amq.base import message
from amq.base.errors import UsageError
from amq.mail import dead_letters, locating
from amq.mail.caller import Resident, in_others_names
from amq.mail.draft import Draft
from amq.mail.mailbox.inbox import Inbox
from amq.mail.receive import operations as receiving
from amq.mail.send import operations as sending
from amq.mail.send import routing
from amq.mail.send.composing import Sent
from amq.mail.send.operations import Destination, Sender
from amq.queue import layout, tree
from amq.queue.layout import HUMAN
from amq.queue.roots import Root
from amq.requests import operations as requests
from amq.requests import replying


def _person(place: Root) -> Resident:
    return Resident.service(HUMAN, place, place.ctx.warn)


def _for_agent(place: Root, handle: str) -> Resident:
    return Resident(layout.check_handle(handle), in_others_names(place))


def addressable(place: Root) -> list[str]:
    """The agents that mail may be written to there: the roster, or without one whoever has a mailbox."""
    roster = routing.roster_for(place.path, place.base)
    return sorted({*(layout.handles(place.path) if roster is None else roster)} - {HUMAN})


def elsewhere(place: Root) -> dict[str, str]:
    """The agents of the roster that work in another root, each with its session."""
    base = tree.places(place, True)[0]
    sessions = locating.workplaces(base, addressable(place))
    return {handle: session for handle, session in sessions.items() if session != place.session}


def _check_recipients(place: Root, handles: Sequence[str]) -> None:
    known = {*addressable(place), *layout.handles(place.path)} - {HUMAN}
    if not handles or not known.issuperset(handles):
        raise UsageError(f"write to one of {', '.join(addressable(place)) or 'nobody'}, or pick another session")


def send(place: Root, to: Sequence[str] | None, draft: Draft) -> Sent:
    """To known agents or, for None, to all of the roster but those who work in another root."""
    if to is None and (away := elsewhere(place)):
        to = [handle for handle in addressable(place) if handle not in away]
    if to is not None:
        _check_recipients(place, to)
        if len(to) > 1:
            draft.thread = draft.thread or sending.group_thread([HUMAN, *to])
    return Sender(_person(place)).send(Destination(to), draft).sent


def reply(place: Root, id: str, draft: Draft, *, declines: bool = False) -> Sent:
    person = _person(place)
    done = replying.reply(person, id, draft, outcome="declined" if declines else "")
    replying.mark_as_read(person, done)
    return done.sent


def mark_read(place: Root, id: str) -> None:
    receiving.mark_as_read(Inbox(place, HUMAN), id)


def cancel(place: Root, asker: str, id: str) -> None:
    """In the asker's name. It is told, since it might otherwise go on waiting."""
    done = requests.cancel(_for_agent(place, asker), id, f"{HUMAN} has cancelled it.")
    if asker != HUMAN:
        draft = Draft(subject="Your request is cancelled", kind="status", key=f"cancelled {done.id}")
        words = f"I have cancelled your request {message.short(done.id)}. Do not wait for an answer."
        send(place, [asker], draft.with_body(words.encode()))


def forward(place: Root, asker: str, id: str, to: str) -> None:
    """In the asker's name, so that the answer goes to it."""
    sender = Sender(_for_agent(place, asker))
    _check_recipients(place, [to])
    requests.forward(sender, id, Destination([to]))


def retry(place: Root, handle: str, name: str) -> None:
    """Put one of an agent's dead letters back in its inbox."""
    dead_letters.retry(Inbox(place, layout.check_handle(handle)), name)
