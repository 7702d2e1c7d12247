"""Wait for the mailbox of an agent that was started just before the mail to it.

After `amq worker --me reviewer &`, the shell runs the next command at once, and that may well be the quicker.
"""

from __future__ import annotations

import itertools
import os

from amq.base import clock, process
from amq.queue import layout

_TO_APPEAR = 0.3  # Seconds for a program that has only just been forked to get its own command line.
_TO_START = 20.0  # Seconds within which an agent makes its mailbox, also on a busy machine.


def _goes_by(pid: int, handle: str) -> bool:
    words = process.command_line(pid)
    if ("--me", handle) in itertools.pairwise(words) or f"--me={handle}" in words:
        return True
    return process.environment(pid).get("AM_ME") == handle


def _starting(handle: str) -> list[process.Process]:
    """The young processes that were given this handle. An old one has its mailbox already, in another queue."""
    ours = {os.getpid(), *(parent.pid for parent in process.ancestors())}
    others = [other for other in process.running() if other.pid not in ours]
    return [other for other in others if process.age(other.pid) < _TO_START and _goes_by(other.pid, handle)]


def arrives(root: str, handle: str) -> bool:
    """Whether the handle gets a mailbox. This takes only a moment unless a process under that handle is starting."""

    def is_there() -> bool:
        return os.path.isdir(f"{layout.mailbox(root, handle)}/inbox")

    clock.wait_until(is_there, _TO_APPEAR)
    if not is_there() and (starting := _starting(handle)):
        clock.wait_until(lambda: is_there() or not any(agent.is_alive() for agent in starting), _TO_START)
    return is_there()
