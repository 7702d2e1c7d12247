"""From a terminal that names no root, mail follows its recipients into the sessions in which they run."""

from __future__ import annotations

from amq.base.address import Address
from amq.base.errors import UsageError
from amq.queue import whereabouts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.mail.send.routing import Route
    from amq.queue.roots import Root


def where_it_runs(base: Root, handle: str) -> Address:
    """The base root, unless the agent runs only in a session. Raises UsageError if it runs in several of those."""
    sessions = [] if whereabouts.runs_in(base.path, handle) else whereabouts.sessions_of(base.path, handle)
    places = [Address(handle, session=session) for session in sessions]
    if len(places) > 1:
        names = " or ".join(place.written_in("", base.peers) for place in places)
        raise UsageError(f"{handle} runs in several sessions; write to {names}", "ambiguous_recipient")
    return places[0] if places else Address(handle)


def to_where_they_run(route: Route, plain: Sequence[str]) -> list[Address]:
    """The route's recipients, with those that were named by a `plain` handle moved. The sender stays where it is."""
    to_move = {Address(handle) for handle in plain if handle != route.me}
    moved = [where_it_runs(route.source, one.handle) if one in to_move else one for one in route.recipients]
    return list(dict.fromkeys(moved))
