"""End a program that a worker has started, and all that it has started in turn.

Each runs in a session of its own, and has a mark in its environment by which its daemons can be told from others.
"""

from __future__ import annotations

import os
import shutil
import signal
import time
from contextlib import suppress

import psutil

from amq.layers.team.jobs import CannotStart

MARK = "AMQ_JOB"
_GRACE = 2.0


def require(program: str, step: str = "install it, or give its path") -> None:
    if not shutil.which(program):
        problem = "cannot be run; check its mode" if os.path.lexists(program) else f"was not found; {step}"
        raise CannotStart(f'the program "{program}" {problem}')


def cannot_start(program: str, error: OSError) -> CannotStart:
    return CannotStart(f'"{program}" cannot be started ({error.strerror}); check it, and the #! line if it is a script')


def new_mark() -> str:
    return os.urandom(8).hex()


def end_group(leader: int) -> None:
    """The quick way, for a program that has ended by itself."""
    with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a group of zombies.
        os.killpg(leader, signal.SIGKILL)


def descendants(pid: int) -> set[psutil.Process]:
    """With the process itself. Ask while it lives: afterwards its children have another parent."""
    try:
        process = psutil.Process(pid)
        return {process, *process.children(recursive=True)}
    except psutil.Error:
        return set()


def _marked(mark: str) -> set[psutil.Process]:
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(MARK) == mark:
                found.add(process)
    return found


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def end(leader: int, mark: str, known: set[psutil.Process]) -> None:
    """Ask them to end, and kill those that have not after two seconds. Reaping the leader is left to its parent."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        known = set(filter(_is_alive, known | _marked(mark)))
        for process in known:
            with suppress(psutil.Error):
                process.send_signal(number)
        deadline = time.monotonic() + _GRACE
        while any(map(_is_alive, known)) and time.monotonic() < deadline:
            time.sleep(0.02)
    end_group(leader)
