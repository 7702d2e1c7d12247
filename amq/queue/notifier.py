"""Whether a wake process is watching over a mailbox: ours by its held lock, Go AMQ's by its `.wake.lock`."""

from __future__ import annotations

import os

from amq.base import fs, process
from amq.base.errors import AmqError
from amq.queue import config

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    from amq.base.codec import Json

    Status = Literal["missing", "valid", "stale", "unverified"]

RECORD = ".wake.lock"
ALIVE = ".wake.alive"  # A directory, so that its lock can be tested from a sandbox that may only read.


class WakerState:
    """Whether a waker runs. `pid` is 0 if it is not known, and `reason` explains `stale` and `unverified`."""

    def __init__(self, status: Status, pid: int = 0, reason: str = "") -> None:
        self.status = status
        self.pid = pid
        self.reason = reason

    def to_json(self) -> Json:
        facts = {"status": self.status, "pid": self.pid, "reason": self.reason}
        return {key: value for key, value in facts.items() if value}


def has_record(mailbox_dir: str) -> bool:
    """Whether a waker runs here, or has ended without clearing its record."""
    return os.access(f"{mailbox_dir}/{RECORD}", os.F_OK)


def is_held(mailbox_dir: str) -> bool:
    try:
        return fs.is_locked(f"{mailbox_dir}/{ALIVE}", shared=True)
    except OSError:
        return False  # No waker has ever run here, or none that this user can see.


def inspect(mailbox_dir: str) -> WakerState:
    recorded = by_record(mailbox_dir)
    return WakerState("valid", recorded.pid) if is_held(mailbox_dir) else recorded


def clear_stale(mailbox_dir: str) -> bool:
    """Remove the record of a waker that has ended. False if there is no such record."""
    path = f"{mailbox_dir}/{ALIVE}"
    try:
        guard = fs.Lock(path, wait=False, shared=True) if fs.is_dir(path) else None  # No waker starts meanwhile.
    except BlockingIOError:
        return False
    try:
        if is_stale := by_record(mailbox_dir).status == "stale":
            fs.remove(f"{mailbox_dir}/{RECORD}")
        return is_stale
    finally:
        if guard:
            guard.release()


def by_record(mailbox_dir: str) -> WakerState:
    """As `inspect`, given that no waker of ours holds the lock."""
    try:
        lock = config.read_object(f"{mailbox_dir}/{RECORD}")
    except FileNotFoundError:
        return WakerState("missing")
    except AmqError as error:
        return WakerState("unverified", reason=str(error))
    pid = lock.get("pid")
    if type(pid) is not int or pid <= 0:
        return WakerState("unverified", reason="the lock names no process")
    if lock.get("held_lock"):
        return WakerState("stale", pid, "its process has ended")
    if lock.get("hostname") not in (None, "", os.uname().nodename):
        return WakerState("unverified", pid, "the lock was taken on another host")
    # Go AMQ's waker holds no lock that we could test, so its command line must show that the PID is still its own.
    words = " ".join(process.command_line(pid)).split()
    if "wake" in words and any("amq" in word for word in words):
        return WakerState("valid", pid)
    return WakerState("stale", pid, "its process has ended")
