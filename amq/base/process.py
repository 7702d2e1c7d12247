"""Other processes: facts about them, and running one with a time limit.

A process that has ended, or that cannot be read, gives an empty answer and never an error.
Hooks ask on every tool call, so Linux's basic facts are read directly, without importing psutil.
"""

from __future__ import annotations

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import subprocess
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any, TypeVar

    import psutil

    T = TypeVar("T")


class Process:
    """A process, with its `pid`, its `parent`'s and its `name`.

    `started` tells it from a later process with the same id. Only on one machine can two be compared.
    """

    def __init__(self, pid: int, parent: int, name: str, started: float) -> None:
        self.pid = pid
        self.parent = parent
        self.name = name
        self.started = started

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Process) and (self.pid, self.started) == (other.pid, other.started)

    def __hash__(self) -> int:
        return hash((self.pid, self.started))

    def is_alive(self) -> bool:
        """Whether this very process still runs, and not a later one with its id."""
        return find(self.pid) == self


def _proc_file(pid: int, name: str) -> str:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _ask_psutil(pid: int, question: Callable[[psutil.Process], T], otherwise: T) -> T:
    import psutil

    try:
        return question(psutil.Process(pid))
    # On macOS psutil also lets OSError and SystemError through, for a process that the system protects.
    except (psutil.Error, OSError, SystemError, ValueError, OverflowError):
        return otherwise


def _described(process: psutil.Process) -> Process | None:
    if not process.pid or process.status() == "zombie":
        return None
    # The public `create_time()` moves on macOS when the clock is set, and a running agent would count as gone.
    # This is the kernel's own record, by which psutil itself tells processes apart.
    started = process._proc.create_time(monotonic=True)  # type: ignore[attr-defined]
    # For a long name psutil reads the command line, which can fail for a process that is alive and well.
    name = _ask_psutil(process.pid, lambda same: same.name(), "")
    return Process(process.pid, process.ppid(), name, started)


def find(pid: int) -> Process | None:
    """The process with this id, or None if there is none or it has ended."""
    if sys.platform != "linux":
        return _ask_psutil(pid, _described, None)
    head, _, tail = _proc_file(pid, "stat").rpartition(") ")
    fields = tail.split()  # As in proc_pid_stat(5), from the third on.
    if not fields or fields[0] == "Z":
        return None
    return Process(pid, parent=int(fields[1]), name=head.partition("(")[2], started=int(fields[19]))


def running() -> list[Process]:
    """Every process of this machine."""
    import psutil

    return [process for pid in psutil.pids() if (process := find(pid))]


def ancestors() -> Iterator[Process]:
    """This process's parent, that one's parent, and so on."""
    process = find(os.getppid())
    while process:
        yield process
        process = find(process.parent)


def command_line(pid: int) -> list[str]:
    """The words that a process was started with."""
    if sys.platform == "linux":
        return _proc_file(pid, "cmdline").split("\0")[:-1]
    return _ask_psutil(pid, lambda process: process.cmdline(), [])


def environment(pid: int) -> dict[str, str]:
    """The variables that a process was started with. Empty for another user's, and on macOS for a system program."""
    if sys.platform == "linux":
        entries = (entry.partition("=") for entry in _proc_file(pid, "environ").split("\0"))
        return {name: value for name, equals, value in entries if equals}
    return _ask_psutil(pid, lambda process: process.environ(), {})


def age(pid: int) -> float:
    """Seconds since a process was started, by the clock. Infinite if that cannot be told."""
    return _ask_psutil(pid, lambda process: time.time() - process.create_time(), float("inf"))


def directory(pid: int) -> str:
    """The directory that a process works in."""
    return _ask_psutil(pid, lambda process: process.cwd(), "")


def open_files(pid: int) -> list[str]:
    """The paths of the regular files that a process has open."""
    return _ask_psutil(pid, lambda process: [file.path for file in process.open_files()], [])


def listening_ports(pid: int) -> list[int]:
    """The TCP ports on which a process listens."""

    def ports(process: psutil.Process) -> list[int]:
        return [link.laddr.port for link in process.net_connections("tcp") if link.status == "LISTEN"]

    return _ask_psutil(pid, ports, [])


def _terminal(pid: int) -> tuple[int, int]:
    """The device number of a process's controlling terminal, and the group in its foreground. Zeros if it has none.

    psutil is not asked, since it lists the terminals once, and never learns of one that is opened later.
    """
    if sys.platform == "linux":
        fields = _proc_file(pid, "stat").rpartition(") ")[2].split()
        device, group = (int(fields[4]), int(fields[5])) if fields else (0, 0)
        return device, max(0, group)

    import subprocess

    shown = subprocess.run(["/bin/ps", "-o", "tty=", "-o", "tpgid=", "-p", str(pid)], capture_output=True, text=True)
    try:
        name, group_id = shown.stdout.split()
        return os.stat(f"/dev/{name}").st_rdev, max(0, int(group_id))
    except (ValueError, OSError):  # The process has ended, or `ps` gives question marks for the name.
        return 0, 0


def has_terminal(pid: int) -> bool:
    """Whether a process has a controlling terminal."""
    device, _ = _terminal(pid)
    return device != 0


def foreground_group(pid: int, terminal: str) -> int:
    """The process group in the foreground of this terminal. 0 unless it is that process's controlling terminal."""
    device, group = _terminal(pid)
    try:
        return group if device == os.stat(terminal).st_rdev else 0
    except OSError:
        return 0


def run(
    argv: Sequence[str], timeout: float | None, *, input: bytes = b"", keep_terminal: bool = False, **options: Any
) -> subprocess.CompletedProcess[bytes]:
    """As `subprocess.run`, but a timeout or an interruption also kills all that the program has started.

    `options` are `Popen`'s. Output is dropped unless `stdout` or `stderr` says where it goes. A pipe is read until its
    last writer ends, so give a file to a program that may leave a daemon behind. Without `keep_terminal`, the program
    cannot open /dev/tty to ask a question. Raises OSError if it cannot be started, and `subprocess.TimeoutExpired`.
    """
    import signal
    import subprocess
    from contextlib import suppress

    null = subprocess.DEVNULL
    streams = {"stdin": subprocess.PIPE if input else null, "stdout": null, "stderr": null}
    own_group = {"process_group": 0} if keep_terminal else {"start_new_session": True}
    options = streams | own_group | options
    with subprocess.Popen(argv, **options) as child:
        try:
            stdout, stderr = child.communicate(input, timeout)
        finally:
            if child.returncode is None:
                with suppress(OSError):  # It has just ended.
                    os.killpg(child.pid, signal.SIGKILL)
    return subprocess.CompletedProcess(argv, child.returncode, stdout, stderr)
