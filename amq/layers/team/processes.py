"""Find what amq has started, and end it. A mark tells its daemons from other people's.

The mark is a variable, which every descendant inherits. A program can clear its variables, though, and macOS hides
those of system programs such as /bin/sleep. So descendants also inherit an open file that is named after the mark,
and whatever runs in the Unix session of a marked leader counts too.
"""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from amq import layer
from amq.layer import process

Process = process.Process
_MARK_FILE = "amq-mark-"


@contextmanager
def mark_file(variable: str, mark: str) -> Iterator[int]:
    """A descriptor for a program to inherit. Its file can be seen, and so names the mark, until the block ends."""
    import tempfile

    descriptor, path = tempfile.mkstemp(prefix=f"{_MARK_FILE}{variable}={mark}=")
    try:
        yield descriptor
    finally:
        os.close(descriptor)
        with suppress(FileNotFoundError):  # A long job's file may have been cleared away.
            os.unlink(path)


def _mark_of(pid: int, variable: str) -> str:
    if variables := process.environment(pid):
        return variables.get(variable, "")
    for path in process.open_files(pid):
        name, _, rest = os.path.basename(path).partition("=")
        if name == _MARK_FILE + variable:
            return rest.rpartition("=")[0]
    return ""


def by_mark(variable: str) -> dict[str, set[Process]]:
    """The processes that were started with this variable, by its value."""
    marked: dict[str, set[Process]] = {}
    for each in process.running():
        if mark := _mark_of(each.pid, variable):
            marked.setdefault(mark, set()).add(each)
    return marked


def _session_of(pid: int) -> int:
    try:
        return os.getsid(pid)
    except OSError:
        return 0  # It has ended.


def families(heads: Iterable[int]) -> set[Process]:
    """The processes with these ids, their descendants, and all that runs in a Unix session which one of them leads.

    Ask while a process lives: afterwards its children have another parent.
    """
    followers: dict[int, list[Process]] = {}
    for each in process.running():
        for pid in {each.pid, each.parent, _session_of(each.pid)}:
            followers.setdefault(pid, []).append(each)
    members: set[Process] = set()
    waiting = list(heads)
    while waiting:
        for each in followers.pop(waiting.pop(), ()):
            members.add(each)
            waiting.append(each.pid)
    return members


def _alive(processes: Iterable[Process]) -> set[Process]:
    return {each for each in processes if each.pid != os.getpid() and each.is_alive()}


def end(find: Callable[[], set[Process]], grace: float) -> list[int]:
    """Ask them to end, and kill those that have not after so many seconds. Returns the ids of any that are left."""
    known: set[Process] = set()
    for number in (signal.SIGTERM, signal.SIGKILL, signal.SIGKILL):  # The third is for what the others have forked.
        if not (known := _alive(known | find())):
            break
        for each in known:
            with suppress(ProcessLookupError, PermissionError):  # One that cannot be ended is reported below.
                os.kill(each.pid, number)
        layer.wait_until(lambda: not _alive(known), grace)
    return sorted(each.pid for each in _alive(known))
