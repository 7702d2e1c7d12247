"""End a program that a worker has started, and all that it has started in turn.

Each runs in a session of its own, and has a mark in its environment by which its daemons can be told from others.
"""

from __future__ import annotations

import errno
import os
import shutil
import signal
from contextlib import suppress

from amq.layers.team import processes
from amq.layers.team.workers.jobs import CannotStart, Failed

MARK = "AMQ_JOB"
_GRACE = 2.0


def require(program: str, step: str = "install it, or give its path") -> None:
    if not shutil.which(program):
        problem = "cannot be run; check its mode" if os.path.lexists(program) else f"was not found; {step}"
        raise CannotStart(f'the program "{program}" {problem}')


def cannot_start(program: str, error: OSError) -> CannotStart | Failed:
    """The machine may only be short of something for now, which ends no worker."""
    if error.errno in (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ETXTBSY):
        return Failed(f'"{program}" could not be started ({error.strerror})')
    return CannotStart(f'"{program}" cannot be started ({error.strerror}); check it, and the #! line if it is a script')


def new_mark() -> str:
    return os.urandom(8).hex()


def end_group(leader: int) -> None:
    """The quick way, for a program that has ended by itself."""
    with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a group of zombies.
        os.killpg(leader, signal.SIGKILL)


def _started_by(leader: int, mark: str) -> set[processes.Process]:
    marked = processes.by_mark(MARK).get(mark, set())
    return processes.families([leader, *(each.pid for each in marked)])


def end(leader: int, mark: str, known: set[processes.Process]) -> None:
    """Reaping the leader is left to its parent."""
    processes.end(lambda: known | _started_by(leader, mark), _GRACE)
    end_group(leader)
