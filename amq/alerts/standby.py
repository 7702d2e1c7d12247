"""See to it that a queue has a watcher for alerts, while an agent, a worker or a view of it is running."""

from __future__ import annotations

import hashlib
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from amq.alerts import desktop, targets
from amq.base import fs, state_folder
from amq.base.errors import AmqError

_ASK_EVERY = 2.0  # Seconds.


def folder(base: str) -> str:
    """A queue's own place in the state folder. It is created if it is missing."""
    path = state_folder.path("alerts", "queues", hashlib.sha256(os.fsencode(os.path.realpath(base))).hexdigest()[:32])
    fs.make_dirs(path)
    return path


@contextmanager
def beside(base: str) -> Iterator[None]:
    """Stand by in a thread while the block runs. `base` is the queue's base root."""
    left = threading.Event()
    threading.Thread(target=_stand_by, args=[base, left], daemon=True).start()
    try:
        yield
    finally:
        left.set()


def _stand_by(base: str, left: threading.Event) -> None:
    while True:
        # `doctor` reports a damaged setting. A sandbox cannot take the lock, and leaves the job to a process outside.
        with suppress(AmqError, OSError):
            is_wanted = os.path.isdir(base) and targets.current()
            if is_wanted and (turn := fs.try_lock(f"{folder(base)}/standby.lock", file=True)):
                with turn:
                    _run_watcher(base, left)
        if left.wait(_ASK_EVERY):
            return


def _run_watcher(base: str, left: threading.Event) -> None:
    """Return when it ends. The end of its stdin tells it that it is wanted no more, even if this process is killed."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "amq.cli.alert_watcher", base],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env=desktop.environment(),
        start_new_session=True,  # It must outlive a terminal that closes, to tell of the agent that ran there.
    ) as watcher:
        while watcher.poll() is None and not left.wait(_ASK_EVERY):
            pass
