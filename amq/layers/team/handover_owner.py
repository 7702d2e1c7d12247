"""Find the root of the agent whose work is to be handed over."""

from __future__ import annotations

from collections.abc import Callable

import amq
from amq import layer
from amq.layers.team.command_context import names_a_root, team_queue
from amq.layers.team.handing_over import claims_of
from amq.layers.team.handover_record import HandoverRecord


def _has_work(place: layer.Whereabouts, owner: str) -> bool:
    queue = place.queue
    return place.has_open_mail or HandoverRecord.read(queue, owner).is_under_way or bool(claims_of(queue, owner))


def _narrowed(places: list[layer.Whereabouts], test: Callable[[layer.Whereabouts], bool]) -> list[layer.Whereabouts]:
    """Those that pass the test, or all if none does."""
    return [place for place in places if test(place)] or places


def _search(usual: layer.Queue, owner: str) -> layer.Queue:
    """The root in which it has work open. If it has none, where it runs or was seen, and else the `usual` one."""
    places = layer.whereabouts(usual, owner)
    if with_work := [place for place in places if _has_work(place, owner)]:
        with_work = _narrowed(with_work, lambda place: place.has_been_seen)
        if len(with_work) > 1:
            names = " or ".join(f"{owner}@{place.queue.session or '/'}" for place in with_work)
            raise amq.UsageError(f"{owner} has work open in several places; name one, as {names}", "ambiguous_agent")
        return with_work[0].queue
    places = _narrowed(places, lambda place: place.runs)
    places = _narrowed(places, lambda place: bool(HandoverRecord.read(place.queue, owner).heir))  # This is a repeat.
    places = _narrowed(places, lambda place: place.has_been_seen)
    places = _narrowed(places, lambda place: place.queue.root == usual.root)
    return places[0].queue if places else usual


def find_owner(call: layer.Call, typed: str, session: str | None) -> tuple[layer.Queue, str]:
    """The root and the handle that `typed` means. Only a call that names no place has the whole tree searched."""
    owner, named_session = layer.split_address(typed.strip())
    if named_session is not None and session is not None and named_session != session:
        raise amq.UsageError(f"the session is named twice; keep either {typed} or --session")
    usual = team_queue(call, session)
    if named_session is not None:
        return usual.sibling(named_session), owner
    return (usual if names_a_root(call, session) else _search(usual, owner)), owner
