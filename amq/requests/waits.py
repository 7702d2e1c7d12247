"""Who waits on whom: unanswered asks and review requests, and the circles that they form."""

from __future__ import annotations

from amq.base.errors import AmqError
from amq.queue import layout, tree
from amq.requests import store
from amq.requests.open_requests import OpenRequests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.queue.roots import Root
    from amq.requests.store import StoredRequest


def _name(handle: str, session: str) -> str:
    return f"{handle}@{session}" if session else handle


def rows(place: Root, request: Message, ends: list[StoredRequest]) -> list[Json]:
    """The waits of one request, which was sent in `place`."""
    if request.kind == "todo" and not request.header.get("expects_reply"):
        return []  # Whoever hands out a task need not be waiting for it.
    about = {"waiter": _name(request.sender, place.session), "session": place.session}
    about |= {key: getattr(request, key) for key in ("id", "thread", "subject", "created")}
    found = []
    for end in ends:
        if end.is_open and not end.question:  # After a question back, the wait is the other way.
            project, session = end.recipient.project, end.recipient.session
            found.append(about | {"on": _name(end.handle, f"{project}:" if project else session)})
    return found


def _reach(start: str, following: dict[str, set[str]]) -> set[str]:
    reached: set[str] = set()
    rest = [start]
    while rest:
        rest += (new := following.get(rest.pop(), set()) - reached)
        reached |= new
    return reached


def find(root: Root) -> list[Json]:
    """Each recent wait in the whole tree."""
    found = []
    for place in tree.places(root, True):
        for handle in layout.handles(place.path):
            try:
                for request, ends in store.awaited(OpenRequests.recent(place, handle)):
                    found += rows(place, request, ends)
            except (AmqError, OSError):
                continue  # `doctor` reports a broken mailbox.
    return with_circles(found)


def with_circles(found: list[Json]) -> list[Json]:
    """Give each wait its `circle`: those who wait on each other through it, if any do."""
    following: dict[str, set[str]] = {}
    for wait in found:
        if wait["waiter"] != wait["on"]:
            following.setdefault(wait["waiter"], set()).add(wait["on"])
    reach = {name: _reach(name, following) for name in following}
    for wait in found:
        circle = sorted(name for name in reach.get(wait["waiter"], ()) if wait["waiter"] in reach.get(name, ()))
        wait["circle"] = circle if wait["on"] in circle and wait["on"] != wait["waiter"] else []
    return found


def circles(found: list[Json]) -> list[tuple[str, ...]]:
    return sorted({tuple(wait["circle"]) for wait in found} - {()})
