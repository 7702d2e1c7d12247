"""The requests that still wait for an answer, for `amq thread open`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from amq.base import message
from amq.base.address import Address
from amq.base.errors import AmqError, describe
from amq.queue import layout
from amq.requests import store
from amq.requests.correspondence import RECEIVED
from amq.requests.open_requests import OpenRequests
from amq.search.entries import Entry, columns, name_in

if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.base.message import Message
    from amq.queue.roots import Root
    from amq.requests.store import StoredRequest
    from amq.search.parties import Party


class _Request:
    """An open request, the copy of it that is shown, and those who owe it an answer."""

    def __init__(self, place: Root, handle: str, box: str, mail: Message) -> None:
        self.place = place
        self.entry = Entry((*columns(mail.header), place.session, handle, box, mail._name))
        self.owed_by: list[Address] = []

    def concerns(self, agent: Party) -> bool:
        return any(map(agent.is_at, (self.entry.author_address, *self.owed_by)))


def _open_requests(places: Sequence[Root]) -> list[_Request]:
    """Those that were sent from these roots, and those that came from elsewhere."""
    requests: dict[str, _Request] = {}
    followed: set[tuple[str, str]] = set()  # The copies that a sender's copy has led to, by mailbox and id.
    owed: list[tuple[Root, StoredRequest]] = []
    for place in places:
        for handle in layout.handles(place.path):
            try:
                mail = OpenRequests(place, handle)
                for sent, copies in store.awaited(mail):
                    followed.update((copy.mailbox_dir, copy.id) for copy in copies)
                    if owed_by := [copy.recipient for copy in copies if copy.is_open]:
                        requests[sent.id] = _Request(place, handle, "sent", sent)
                        requests[sent.id].owed_by = owed_by
                owed += [(place, copy) for copy in store.owed(mail, RECEIVED)]
            except (AmqError, OSError) as error:
                place.ctx.warn(f"skipped {describe(error)}")
    for place, copy in owed:
        if (copy.mailbox_dir, copy.id) not in followed:
            request = requests.setdefault(copy.id, _Request(place, copy.handle, "cur", copy.message))
            request.owed_by.append(Address(copy.handle, session=place.session))
    return list(requests.values())


def collect(viewer: Root, places: Sequence[Root], agents: Sequence[Party]) -> list[Message]:
    """Oldest first, each with the header key `waiting_for`. With `agents`, only what one of them has asked or owes."""
    messages = []
    for request in _open_requests(places):
        if agents and not any(map(request.concerns, agents)):
            continue
        if mail := request.entry.load_for(viewer, request.place):
            mail.header.pop("withdrawn", None)  # A sender must not be able to say so.
            mail.header["waiting_for"] = [name_in(viewer, address) for address in request.owed_by]
            messages.append(mail)
    return sorted(messages, key=message.order)
