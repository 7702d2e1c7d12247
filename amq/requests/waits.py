"""Who waits on whom for an answer, and the circles in which agents wait on each other."""

from __future__ import annotations

from amq.base.address import Address
from amq.base.errors import AmqError
from amq.queue import layout, tree
from amq.requests import store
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
    # After a question back, it is the recipient who waits. That question is a request of its own.
    return [Wait(asker, copy.recipient, sent) for copy in copies if copy.is_open and not copy.question]


def recent(root: Root) -> list[Wait]:
    """The last week's waits in a base root and all its sessions, for `doctor`.

    A mailbox or a request that cannot be read is passed over in silence, since other checks there report the cause.
    """
    waits = []
    for place in tree.places(root, True):
        for handle in layout.handles(place.path):
            try:
                for sent, copies in store.awaited(OpenRequests.recent(place, handle), warn=lambda _: None):
                    waits += of_request(place, sent, copies)
            except (AmqError, OSError):
                continue
    return waits


def _reachable(start: Address, waits_on: dict[Address, set[Address]]) -> set[Address]:
    """Everyone on whom `start` waits, directly or through others."""
    reached: set[Address] = set()
    to_visit = [start]
    while to_visit:
        new = waits_on.get(to_visit.pop(), set()) - reached
        reached |= new
        to_visit += new
    return reached


def find_circles(waits: list[Wait]) -> list[tuple[Address, ...]]:
    """Each group of agents who wait on each other. This also sets the `circle` of each wait that is part of one."""
    between_two = [wait for wait in waits if wait.waiter != wait.on]
    waits_on: dict[Address, set[Address]] = {}
    for wait in between_two:
        waits_on.setdefault(wait.waiter, set()).add(wait.on)
    reachable = {agent: _reachable(agent, waits_on) for agent in waits_on}
    for wait in between_two:
        circle = [agent for agent in reachable[wait.waiter] if wait.waiter in reachable.get(agent, ())]
        if wait.on in circle:
            wait.circle = tuple(sorted(circle, key=str))
    circles = {wait.circle for wait in waits if wait.circle}
    return sorted(circles, key=lambda circle: [str(agent) for agent in circle])
