"""Who waits on whom for an answer, and the circles in which agents wait on each other."""

from __future__ import annotations

from amq.base.address import Address
from amq.base.errors import AmqError
from amq.queue import layout, tree
from amq.requests import model, store
from amq.requests.open_requests import OpenRequests
from amq.requests.records import Wait

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.message import Message
    from amq.queue.roots import Root
    from amq.requests.store import StoredRequest


def of_request(root: Root, sent: Message, copies: list[StoredRequest]) -> list[Wait]:
    """The waits for one request, which was sent in `root`."""
    if sent.kind == "todo" and not sent.header.get("expects_reply"):
        return []  # Whoever hands out a task need not be waiting for it.
    asker = Address(sent.sender, session=root.session)
    return [Wait(asker, copy.recipient, sent) for copy in copies if copy.keeps_the_asker_waiting]


def recent(root: Root) -> list[Wait]:
    """The last week's waits in a base root and all its sessions, for `doctor`.

    A mailbox or a request that cannot be read is passed over in silence, since other checks there report the cause.
    """
    waits = []
    for place in tree.places(root):
        for handle in layout.handles(place.path):
            try:
                for sent, copies in store.awaited(OpenRequests.recent(place, handle), warn=lambda _: None):
                    waits += of_request(place, sent, copies)
            except (AmqError, OSError):
                continue
    return waits


def find_circles(waits: list[Wait]) -> list[tuple[Address, ...]]:
    """Each group of agents who wait on each other. This also sets the `circle` of each wait that is part of one."""
    between_two = [wait for wait in waits if wait.waiter != wait.on]
    waits_on: dict[Address, set[Address]] = {}
    for wait in between_two:
        waits_on.setdefault(wait.waiter, set()).add(wait.on)
    reachable = {agent: model.reachable(agent, lambda waiter: waits_on.get(waiter, set())) for agent in waits_on}
    circle_of = {
        waiter: tuple(sorted((agent for agent in reached if waiter in reachable.get(agent, ())), key=str))
        for waiter, reached in reachable.items()
    }
    for wait in between_two:
        if wait.on in circle_of[wait.waiter]:
            wait.circle = circle_of[wait.waiter]
    circles = {wait.circle for wait in waits if wait.circle}
    return sorted(circles, key=lambda circle: [str(agent) for agent in circle])
