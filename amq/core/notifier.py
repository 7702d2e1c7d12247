"""Whether a wake process is watching over a mailbox, going by its `.wake.lock`."""

from __future__ import annotations

import os

from amq.core import config
from amq.errors import AmqError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.codec import Json


def _command_line(pid: int) -> list[str]:
    """Empty if there is no such process."""
    if os.path.isdir("/proc/self"):
        try:
            with open(f"/proc/{pid}/cmdline", "rb") as file:
                return os.fsdecode(file.read()).replace("\0", " ").split()
        except OSError:
            return []
    import subprocess

    return subprocess.run(["ps", "-ww", "-o", "args=", "-p", str(pid)], capture_output=True, text=True).stdout.split()


def inspect(agent: str) -> Json:
    """`status` is `missing`, `valid`, `stale` or `unverified`; `pid` and `reason` are given where known."""
    try:
        lock = config.read_object(f"{agent}/.wake.lock")
    except FileNotFoundError:
        return {"status": "missing"}
    except AmqError as error:
        return {"status": "unverified", "reason": str(error)}
    pid = lock.get("pid")
    if type(pid) is not int or pid <= 0:
        return {"status": "unverified", "reason": "the lock names no process"}
    if lock.get("hostname") not in (None, "", os.uname().nodename):
        return {"status": "unverified", "pid": pid, "reason": "the lock was taken on another host"}
    # Go AMQ's waker holds no lock that we could test, so its command line has to vouch for the PID.
    words = _command_line(pid)
    if "wake" in words and any("amq" in word for word in words):
        return {"status": "valid", "pid": pid}
    return {"status": "stale", "pid": pid, "reason": "its process has ended"}
