"""Who waits on whom: unanswered asks and review requests, and the circles that they form."""

from __future__ import annotations

import os

from amq.core.mailbox import tracking
from amq.core.requests import questions
from amq.core.search import search
from amq.core.tree import layout
from amq.errors import AmqError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.codec import Json
    from amq.core.tree.roots import Root


def _name(handle: str, session: str) -> str:
    return f"{handle}@{session}" if session else handle


def _of(place: Root, handle: str) -> list[Json]:
    found = []
    for question, names in questions.Open(layout.mailbox(place.path, handle)).awaited:
        there = os.path.relpath(tracking.delivery_root(place, question), place.base)
        is_peer = ".." in there or there.startswith(layout.REMOTE)
        session = "" if there == "." else f"{question.header.get('to_project', 'peer')}:" if is_peer else there
        about = {"session": place.session} | {
            key: getattr(question, key) for key in ("id", "thread", "subject", "created")
        }
        found += [{"waiter": _name(handle, place.session), "on": _name(name, session)} | about for name in names]
    return found


def _reach(start: str, following: dict[str, set[str]]) -> set[str]:
    reached: set[str] = set()
    rest = [start]
    while rest:
        rest += (new := following.get(rest.pop(), set()) - reached)
        reached |= new
    return reached


def find(root: Root) -> list[Json]:
    """Each wait in the whole tree. `circle` names those who wait on each other through it, if any do."""
    found = []
    for place in search.places(root, True):
        for handle in layout.handles(place.path):
            try:
                found += _of(place, handle)
            except (AmqError, OSError):
                continue  # `doctor` reports a broken mailbox.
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
