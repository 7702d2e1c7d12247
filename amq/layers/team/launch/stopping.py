"""Find and end launched agents, with all that they have started."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable

import amq
from amq import layer
from amq.layers.team import paths, processes
from amq.layers.team.launch import agent_state, marks
from amq.layers.team.launch.marks import Mark
from amq.layers.team.processes import Process

_GRACE = 5.0  # For a host to save its conversation.
_KEEPER = "__agent"  # The command that holds an agent's lock, and runs its host.


def _families(heads: Iterable[Process]) -> set[Process]:
    return processes.families(head.pid for head in heads)


def _keepers(marked: Iterable[Process]) -> dict[Process, str]:
    """Those that run `amq __agent`, each with the project that it was started for."""
    keepers = {}
    for process in marked:
        words = layer.process.command_line(process.pid)
        if _KEEPER in words[:-1]:
            keepers[process] = words[words.index(_KEEPER) + 1]
    return keepers


def _in_shared_tmux(marked: set[Process]) -> set[Process]:
    """A tmux server that an agent has started passes the mark on to every window, also to the person's own."""
    servers = [each for each in marked if each.name.startswith("tmux") and not layer.process.has_terminal(each.pid)]
    shared = _families(servers)
    return shared - _families(_keepers(shared & marked))


def _by_mark() -> dict[Mark, set[Process]]:
    by_value = processes.by_mark(marks.VARIABLE)
    shared = _in_shared_tmux(set().union(*by_value.values()))
    return {Mark.parse(value): marked - shared for value, marked in by_value.items() if marked - shared}


def _held_locks(marked: set[Process]) -> list[str]:
    """The agents' locks that these processes hold, where they are today. One that has been deleted is left out."""
    open_files = [path for keeper in _keepers(marked) for path in layer.process.open_files(keeper.pid)]
    return [path for path in open_files if os.path.basename(path) == agent_state.LOCK and os.path.exists(path)]


def _any_works_in(marked: set[Process], directory: str) -> bool:
    places = [layer.process.directory(process.pid) for process in marked]
    return any(place and paths.is_within(place, directory) for place in places)


class Launched:
    """What runs on this machine for the agents of one root, even if that has been moved or deleted since."""

    def __init__(self, root: str, project: str) -> None:
        self._root, self._project = root, project
        self._running = {mark: marked for mark, marked in _by_mark().items() if self._is_ours(mark, marked)}
        self.handles = sorted({mark.handle for mark in self._running})

    def _is_ours(self, mark: Mark, marked: set[Process]) -> bool:
        # An open file follows a rename, is not copied with its folder, and has no spelling. So it decides.
        if locks := _held_locks(marked):
            return any(paths.same(lock, agent_state.lock_in(self._root, mark.handle)) for lock in locks)
        if mark.place == paths.digest(self._root):
            return True
        if not os.path.isdir(self._root):
            return False
        # What an agent left behind before a rename. An inode alone may have passed to another project's root.
        if mark.inode == Mark.of(self._root, mark.handle).inode and _any_works_in(marked, self._project):
            return True
        # A move to another disk is a copy and a deletion. The record can point only at an agent whose queue is gone.
        pid = agent_state.terminal_in(self._root, mark.handle).get("pid")
        return any(keeper.pid == pid and not os.path.isdir(project) for keeper, project in _keepers(marked).items())

    def former_project(self, handle: str) -> str:
        """Where the project was when this agent started, if that is no longer its place. Otherwise ""."""
        own = (process for mark, marked in self._running.items() if mark.handle == handle for process in marked)
        return next((project for project in _keepers(own).values() if not paths.same(project, self._project)), "")

    def stop(self, handles: Collection[str]) -> None:
        chosen = {mark for mark in self._running if mark.handle in handles}

        def find() -> set[Process]:
            by_mark = _by_mark()
            ours = {process for mark in chosen for process in by_mark.get(mark, ())}
            others = set().union(*by_mark.values()) - ours  # A teammate may have been started from this one's shell.
            return _families(ours) - others  # Codex gives its MCP servers few variables, so those are found by descent.

        if chosen and (left := processes.end(find, _GRACE)):
            pids = ", ".join(map(str, left))
            raise amq.AmqError(f"these processes would not end: {pids}; see with `ps` whose they are")
