"""Find and end launched agents, with all that they have started."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import amq
from amq import layer
from amq.layers.team import processes
from amq.layers.team.launch.seats import MARK, Seat
from amq.layers.team.processes import Process

_GRACE = 5.0  # For a host to save its conversation.


def _families(heads: Iterable[Process]) -> set[Process]:
    return processes.families(head.pid for head in heads)


def _in_shared_tmux(marked: set[Process]) -> set[Process]:
    """A tmux server that an agent has started passes the mark on to every window, also to the person's own."""
    servers, agents = [], []
    for process in marked:
        if process.name.startswith("tmux") and not layer.process.has_terminal(process.pid):
            servers.append(process)
        elif "__agent" in layer.process.command_line(process.pid):
            agents.append(process)
    shared = _families(servers)
    return shared - _families(shared.intersection(agents))


def _by_mark() -> dict[str, set[Process]]:
    marked = processes.by_mark(MARK)
    shared = _in_shared_tmux(set().union(*marked.values()))
    return {mark: found - shared for mark, found in marked.items() if found - shared}


def running_in(queue: layer.Queue) -> list[str]:
    """The handles of which anything is left on this machine, even if their mailboxes have been deleted."""
    return [handle for mark in _by_mark() if Seat(queue, handle := mark.partition("@")[0]).mark == mark]


def stop(seats: Sequence[Seat]) -> None:
    def find() -> set[Process]:
        marked = _by_mark()
        ours = {process for seat in seats for process in marked.get(seat.mark, ())}
        others = set().union(*marked.values()) - ours  # A teammate may have been started from this one's shell.
        return _families(ours) - others  # Codex gives its MCP servers few variables, so those are found by descent.

    if seats and (left := processes.end(find, _GRACE)):
        pids = ", ".join(map(str, left))
        raise amq.AmqError(f"these processes would not end: {pids}; see with `ps` whose they are")
