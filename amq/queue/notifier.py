"""Whether a wake process is watching over a mailbox: ours by its held lock, Go AMQ's by its `.wake.lock`."""

from __future__ import annotations

import os

from amq.base import fs, process
from amq.base.errors import AmqError
from amq.queue import config

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json

RECORD = ".wake.lock"
ALIVE = ".wake.alive"  # A directory, so that its lock can be tested from a sandbox that may only read.


def is_held(mailbox_dir: str) -> bool:
    try:
        return fs.is_locked(f"{mailbox_dir}/{ALIVE}", shared=True)
    except OSError:
        return False  # No waker has ever run here, or none that this user can see.


def inspect(mailbox_dir: str) -> Json:
    """`status` is `missing`, `valid`, `stale` or `unverified`; `pid` and `reason` are given where known."""
    found = by_record(mailbox_dir)
    if is_held(mailbox_dir):
        return {"status": "valid"} | ({"pid": found["pid"]} if "pid" in found else {})
    return found


def clear_stale(mailbox_dir: str) -> bool:
    """Remove the record of a waker that has ended. False if there is no such record."""
    path = f"{mailbox_dir}/{ALIVE}"
    try:
        guard = fs.Lock(path, wait=False, shared=True) if fs.is_dir(path) else None  # No waker starts meanwhile.
    except BlockingIOError:
        return False
    try:
        if is_stale := by_record(mailbox_dir)["status"] == "stale":
            fs.remove(f"{mailbox_dir}/{RECORD}")
        return bool(is_stale)
    finally:
        if guard:
            guard.release()


def by_record(mailbox_dir: str) -> Json:
    """As `inspect`, given that no waker of ours holds the lock."""
    try:
        lock = config.read_object(f"{mailbox_dir}/{RECORD}")
    except FileNotFoundError:
        return {"status": "missing"}
    except AmqError as error:
        return {"status": "unverified", "reason": str(error)}
    pid = lock.get("pid")
    if type(pid) is not int or pid <= 0:
        return {"status": "unverified", "reason": "the lock names no process"}
    if lock.get("held_lock"):
        return {"status": "stale", "pid": pid, "reason": "its process has ended"}
    if lock.get("hostname") not in (None, "", os.uname().nodename):
        return {"status": "unverified", "pid": pid, "reason": "the lock was taken on another host"}
    # Go AMQ's waker holds no lock that we could test, so its command line has to vouch for the PID.
    words = " ".join(process.command_line(pid)).split()
    if "wake" in words and any("amq" in word for word in words):
        return {"status": "valid", "pid": pid}
    return {"status": "stale", "pid": pid, "reason": "its process has ended"}
