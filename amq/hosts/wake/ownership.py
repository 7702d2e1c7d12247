"""See to it that a mailbox has only one waker, and stop or clear away one that it has.

The waker is whichever process has the `flock` on `.wake.alive`, which the kernel frees when that process dies. The
file `.wake.lock`, despite its name, is only a record that describes the process.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from amq.base import clock, codec, fs
from amq.base.errors import AmqError
from amq.mail.mailbox.inbox import Inbox
from amq.queue import config, layout, notifier, presence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json


class TakenError(AmqError):
    """The mailbox has a waker already."""

    code = "waker_exists"


def _read(mailbox_dir: str, name: str = notifier.RECORD) -> Json:
    return config.read_or_empty(f"{mailbox_dir}/{name}")


def _taken(inbox: Inbox) -> TakenError:
    record = _read(inbox.mailbox_dir)
    where = f" on {record['tty']}" if record.get("tty") else ""
    return TakenError(
        f'"{inbox.me}" already has a waker (pid {record.get("pid", "unknown")}{where}), so another agent is using '
        "this handle and each message would go to only one of the two; end that agent, or choose another --me"
    )


def _lock(inbox: Inbox) -> fs.Lock:
    path = layout.make_box(inbox.mailbox_dir, notifier.ALIVE)
    # Wait a little: `amq who` takes the lock to test it, and the waker of an ended agent may still have it.
    if not (lock := clock.wait_until(lambda: fs.try_lock(path), 1)):
        raise _taken(inbox)
    return lock


def is_mine(mailbox_dir: str, record: Json) -> bool:
    """Whether this record is still in place. Removing it asks the waker to end, so nobody need signal a process id."""
    return _read(mailbox_dir).get("generation") == record.get("generation")


def _withdraw(mailbox_dir: str, record: Json) -> None:
    """Move the record to `.wake.ended`, since a launcher may still ask about a waker that has ended."""
    if is_mine(mailbox_dir, record):
        with suppress(FileNotFoundError):  # `retire` and the waker itself may both be doing this.
            fs.move(f"{mailbox_dir}/{notifier.RECORD}", f"{mailbox_dir}/.wake.ended")


@contextmanager
def hold(inbox: Inbox, details: Json) -> Iterator[Json]:
    """Be the mailbox's waker, and give the record that says so. Raises TakenError if it has one."""
    with _lock(inbox):
        other = notifier.by_record(inbox.mailbox_dir)
        if other.status == "valid":
            raise _taken(inbox)
        if other.status == "unverified" and other.pid:
            raise AmqError(f"{other.reason}; if no waker runs there, remove {inbox.mailbox_dir}/{notifier.RECORD}")
        record = details | {
            "pid": os.getpid(),
            "root": inbox.root.path,
            "agent": inbox.me,
            "started": clock.whole_stamp(),
            "hostname": os.uname().nodename,
            "generation": os.urandom(16).hex(),
            "held_lock": notifier.ALIVE,
        }
        fs.replace(f"{inbox.mailbox_dir}/{notifier.RECORD}", codec.dumps(record) + b"\n", sync=False)
        try:
            yield record
        finally:
            _withdraw(inbox.mailbox_dir, record)


class Check:
    """Whether a mailbox has a waker that `is_live`. `status` is that of its lock, such as "valid" or "missing"."""

    def __init__(self, inbox: Inbox) -> None:
        self._waker = notifier.inspect(inbox.mailbox_dir)
        self.status = self._waker.status
        self.is_live = self.status == "valid"

    def to_json(self) -> Json:
        """With the keys of Go AMQ's `wake check --json`."""
        return {"live_wake": self.is_live} | {f"wake_{key}": value for key, value in self._waker.to_json().items()}


def _pid_of(inbox: Inbox, record: Json) -> int:
    """The process id in the record or, if that is empty, in the last ended waker's. 0 if there is neither."""
    pid: int = (record or _read(inbox.mailbox_dir, ".wake.ended")).get("pid", 0)
    return pid


def recover(inbox: Inbox) -> int:
    """Clear away what an ended waker left, and return its process id. One that still runs is an error."""
    record = _read(inbox.mailbox_dir)
    notifier.clear_stale(inbox.mailbox_dir)
    if (waker := notifier.inspect(inbox.mailbox_dir)).status == "valid":
        how = "`amq wake retire`" if record.get("held_lock") else "Go AMQ, which started it"
        raise TakenError(f'the waker of "{inbox.me}" is still running; end its agent, or stop it with {how}')
    if waker.status != "missing":
        raise AmqError(f"{waker.reason}; if no waker is running, remove {inbox.mailbox_dir}/{notifier.RECORD}")
    return _pid_of(inbox, record)


def retire(inbox: Inbox, inject_via: str = "", generation: str = "") -> int:
    """End the waker, and return its process id once it has gone. Each argument that is given must match it."""
    record = _read(inbox.mailbox_dir)
    if record and generation and generation != record.get("generation"):
        raise AmqError(
            f"the waker is of another generation and was left alone; see {inbox.mailbox_dir}/{notifier.RECORD}"
        )
    if record.get("held_lock") and notifier.is_held(inbox.mailbox_dir):
        if inject_via and os.path.realpath(inject_via) != os.path.realpath(str(record.get("inject_via"))):
            raise AmqError(f"the waker does not use {inject_via} and was left alone; leave out --inject-via to end it")
        _withdraw(inbox.mailbox_dir, record)
        if not clock.wait_until(lambda: not notifier.is_held(inbox.mailbox_dir), 5):
            raise AmqError(f"the waker (pid {record.get('pid')}) has not ended; if it is suspended, resume it")
        presence.update(inbox.mailbox_dir, {})  # Its agent has not gone with it.
    else:
        recover(inbox)
    return _pid_of(inbox, record)
