"""End launched agents, with all that they have started."""

from __future__ import annotations

from collections.abc import Sequence

import psutil

import amq
from amq.layers.team import processes
from amq.layers.team.launch.seats import MARK, Seat

_GRACE = 5.0  # For a host to save its conversation.


def with_processes(seats: Sequence[Seat]) -> list[Seat]:
    """Those of which anything is left on this machine."""
    marked = processes.by_mark(MARK)
    return [seat for seat in seats if seat.mark in marked]


def stop(seats: Sequence[Seat]) -> None:
    def find() -> set[psutil.Process]:
        marked = processes.by_mark(MARK)
        ours = {process for seat in seats for process in marked.get(seat.mark, ())}
        others = set().union(*marked.values()) - ours  # A teammate may have been started from this one's shell.
        # Codex gives its MCP servers few variables, so those are found by descent.
        return ours.union(*(processes.descendants(process.pid) for process in ours)) - others

    if left := processes.end(find, _GRACE):
        pids = ", ".join(map(str, left))
        raise amq.AmqError(f"these processes would not end: {pids}; see with `ps` whose they are")
