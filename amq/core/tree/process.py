"""Facts about other processes. Hooks ask on every tool call, so Linux is read directly, without importing psutil."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


class Process:
    """`started` tells it from a later process with the same id. Only on one machine can two be compared."""

    def __init__(self, pid: int, parent: int, name: str, started: float) -> None:
        self.pid = pid
        self.parent = parent
        self.name = name
        self.started = started


def _proc_file(pid: int, name: str) -> str:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def find(pid: int) -> Process | None:
    """None if it has ended."""
    if sys.platform == "linux":
        head, _, tail = _proc_file(pid, "stat").rpartition(") ")
        fields = tail.split()  # As in proc_pid_stat(5), from the third on.
        if not fields or fields[0] == "Z":
            return None
        return Process(pid, parent=int(fields[1]), name=head.partition("(")[2], started=int(fields[19]))
    import psutil

    try:
        found = psutil.Process(pid)
        if not pid or found.status() == psutil.STATUS_ZOMBIE:
            return None
        return Process(pid, found.ppid(), found.name(), found.create_time())
    except psutil.Error:
        return None


def ancestors() -> Iterator[Process]:
    """This process's parent, that one's parent, and so on."""
    found = find(os.getppid())
    while found:
        yield found
        found = find(found.parent)


def command_line(pid: int) -> list[str]:
    """Empty if there is no such process."""
    if sys.platform == "linux":
        return _proc_file(pid, "cmdline").split("\0")[:-1]
    import psutil

    try:
        return psutil.Process(pid).cmdline()
    except psutil.Error:
        return []


def environment(pid: int) -> dict[str, str]:
    """The variables that a process was started with. Empty if it has ended, or is another user's."""
    import psutil

    try:
        return psutil.Process(pid).environ()
    except psutil.Error:
        return {}
