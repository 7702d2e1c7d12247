"""Find what amq has started, and end it. A mark in the environment tells its daemons from other people's."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

import psutil


def descendants(pid: int) -> set[psutil.Process]:
    """With the process itself. Ask while it lives: afterwards its children have another parent."""
    try:
        process = psutil.Process(pid)
        return {process, *process.children(recursive=True)}
    except psutil.Error:
        return set()


def by_mark(variable: str) -> dict[str, set[psutil.Process]]:
    """The processes that were started with this variable, by its value."""
    found: dict[str, set[psutil.Process]] = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if mark := process.environ().get(variable):
                found.setdefault(mark, set()).add(process)
    return found


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.pid != os.getpid() and process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def end(find: Callable[[], set[psutil.Process]], grace: float) -> list[int]:
    """Ask them to end, and kill those that have not after so many seconds. Returns the ids of any that are left."""
    known: set[psutil.Process] = set()
    for number in (signal.SIGTERM, signal.SIGKILL, signal.SIGKILL):  # The third is for what the others have forked.
        if not (known := set(filter(_is_alive, known | find()))):
            break
        for process in known:
            with suppress(psutil.Error):
                process.send_signal(number)
        deadline = time.monotonic() + grace
        while any(map(_is_alive, known)) and time.monotonic() < deadline:
            time.sleep(0.02)
    return sorted(process.pid for process in filter(_is_alive, known))
