"""The waker's process: starting it beside an agent, ending it when the agent ends, and running programs from it."""

from __future__ import annotations

import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from amq.base import codec, fs, process
from amq.base.errors import AmqError

AWAITS_SERVER = "AMQ_WAKE_AWAITS_SERVER"  # Set for a waker whose agent will load amq's tools.
_STARTUP = 20  # Seconds within which a new waker must say that it is ready.


def start(root: str, me: str, flags: Sequence[str], env: Mapping[str, str]) -> None:
    """Start `amq wake`, and return once it is ready. It ends with this process, which goes on to exec the agent."""
    # Go AMQ's launchers find a waker by these words. -P keeps a project's own `amq` directory off the path.
    argv = [sys.executable, "-P", "-m", "amq", "wake", "--me", me, "--root", root, *flags]
    argv += [f"--owner={os.getpid()}", "--ready-file=-"]
    if os.isatty(0) and os.isatty(1):
        env = {**env, "AMQ_WAKE_TTY": os.ttyname(0)}  # For the record: the waker's own streams will not tell.
    else:  # The pane belongs to whatever started the agent.
        env = {name: value for name, value in env.items() if name != "TMUX_PANE"}
    read_end, write_end = os.pipe()
    # Fork twice. Otherwise the agent would have a child that it never started, and might wait for it.
    if not (middle := os.fork()):
        try:
            # Its own process group keeps Ctrl-C and Ctrl-Z from it, and it keeps the terminal.
            subprocess.Popen(
                argv, env=env, stdin=subprocess.DEVNULL, stdout=write_end, stderr=write_end, process_group=0
            )
        finally:
            os._exit(0)
    os.close(write_end)
    with suppress(ChildProcessError):  # The caller may have left SIGCHLD ignored.
        os.waitpid(middle, 0)
    said = b""
    with open(read_end, "rb", buffering=0) as pipe:
        while select.select([pipe], [], [], _STARTUP)[0] and (more := pipe.read(4096)):
            said += more
    last = said.decode(errors="replace").strip().rpartition("\n")[2]
    if last != "ready":
        raise AmqError(last.removeprefix("amq: ") or "it did not become ready; run `amq wake --debug` to see why")


def say_ready(path: str) -> None:
    """Tell the launcher that the waker runs, by creating this file. For `-`, tell `start` on stdout, and close that."""
    if path == "-":
        os.write(1, b"ready\n")
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    elif path:
        fs.replace(os.path.abspath(path), codec.dumps({"schema": 1, "ready": True}) + b"\n", sync=False)


def default_owner(*, launched: bool) -> int:
    """The process with which a waker should end if --owner names none, or 0 if there is no such process.

    Normally that is its parent. But a launcher exits once the waker is ready, so one that was `launched` ends with the
    leader of its Unix session, which is usually the terminal's shell.
    """
    parent, session = os.getppid(), os.getsid(0)
    if launched:
        return 0 if session in (parent, os.getpid()) else session
    with suppress(OSError):  # The parent has just ended, which the error below covers too.
        if not parent or session in (os.getpid(), os.getsid(parent)):
            return parent
    # A parent in another session has adopted us.
    raise AmqError("the shell that started the waker has ended; start it from one that stays, or pass --owner PID")


def _waiter_for_end_of(pid: int) -> Callable[[float], bool]:
    """A function that waits so many seconds at most, and says whether the process has ended."""

    owner = process.find(pid or os.getpid())
    if owner is None:
        raise AmqError(f"there is no process {pid} to wake; check --owner")

    def poll(seconds: float) -> bool:
        time.sleep(seconds)
        return not owner.is_alive()

    if sys.platform == "linux" and pid:
        with suppress(OSError, AttributeError):  # Since Linux 5.3. It is immediate, and proof against a reused PID.
            handle = os.pidfd_open(pid)
            return lambda seconds: bool(select.select([handle], [], [], seconds)[0])
    return poll


class _Ended(BaseException):
    """Raised in the main thread to leave `tied_to`."""


@contextmanager
def tied_to(owner: int, is_wanted: Callable[[], bool]) -> Iterator[None]:
    """End the block when the process `owner` ends, when it `is_wanted` no more, or on SIGTERM or SIGHUP.

    The block may be waiting anywhere, so a thread interrupts it with a signal. Use this only in the main thread.
    """
    has_ended, main, has_left = _waiter_for_end_of(owner), threading.get_ident(), threading.Event()

    def watch() -> None:
        while not (has_ended(0.25) or has_left.is_set()) and is_wanted():
            pass
        while not has_left.is_set():  # A signal that lands just before a blocking call does not interrupt it.
            signal.pthread_kill(main, signal.SIGTERM)
            has_left.wait(0.1)

    def end(*_: object) -> None:
        if not has_left.is_set():  # A second signal must not break into the cleaning up.
            has_left.set()
            raise _Ended

    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # Otherwise, writing to the terminal could suspend us.
    try:
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, end)
        threading.Thread(target=watch, daemon=True).start()
        yield
    except _Ended:
        pass  # That is how the block is left.
    finally:
        has_left.set()


def run(argv: Sequence[str], timeout: float, *, capture: bool = False) -> str:
    """Run a program to its end, or kill it with all that it started. Raises AmqError unless it succeeds."""
    try:
        stdout = subprocess.PIPE if capture else subprocess.DEVNULL
        ended = process.run(argv, timeout, keep_terminal=True, stdout=stdout)
    except (OSError, ValueError) as error:
        raise AmqError(f"{argv[0]} could not be run ({getattr(error, 'strerror', error)})") from None
    except subprocess.TimeoutExpired:
        raise AmqError(f"{argv[0]} took too long") from None
    if ended.returncode:
        raise AmqError(f"{argv[0]} failed with status {ended.returncode}")
    return (ended.stdout or b"").decode(errors="replace")
