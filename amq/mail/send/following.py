"""From a terminal that names no root, mail follows its recipients into the sessions in which they run."""

from __future__ import annotations

from amq.base.address import Address
from amq.base.errors import UsageError
from amq.queue import whereabouts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.queue.roots import Root


def where_it_runs(base: Root, handle: str) -> Address:
    """The base root, unless the agent runs only in a session. Raises UsageError if it runs in several of those."""
    sessions = [] if whereabouts.runs_in(base.path, handle) else whereabouts.sessions_of(base.path, handle)
    places = [Address(handle, session=session) for session in sessions]
    if len(places) > 1:
        names = " or ".join(place.written_in("", base.peers) for place in places)
        raise UsageError(f"{handle} runs in several sessions; write to {names}", "ambiguous_recipient")
    return places[0] if places else Address(handle)


def to_where_they_run(base: Root, recipients: Sequence[Address], handles: Sequence[str]) -> list[Address]:
    """The recipients, with those that were named by these plain handles moved to where they run."""
    to_move = set(map(Address, handles))
    return list(dict.fromkeys(where_it_runs(base, one.handle) if one in to_move else one for one in recipients))
