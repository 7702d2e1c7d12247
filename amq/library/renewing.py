"""Renew leases in the background. One thread serves the whole process, and only while there is a lease to keep."""

from __future__ import annotations

import os
import threading
import time
from functools import cache
from typing import TYPE_CHECKING

from amq.base.errors import AmqError, LeaseError, describe
from amq.base.message import id_of
from amq.library.boundary import log
from amq.mail import leases

if TYPE_CHECKING:
    from amq.library.leases import Lease
    from amq.mail.mailbox.inbox import Inbox

_LONGEST_SLEEP = 1.0  # Ended leases are forgotten, and the thread may end, this often.


class _Kept:
    def __init__(self, inbox: Inbox, lease: Lease, seconds: float) -> None:
        self._inbox, self.lease, self._seconds = inbox, lease, seconds
        self.is_lost = False
        self._put_off()

    def _put_off(self) -> None:
        # By the clock that deadlines go by, which runs on while a laptop sleeps. A third leaves a second chance.
        self.due = time.time() + self._seconds / 3

    def renew(self) -> None:
        self._put_off()
        entry = self.lease.entry
        try:
            self.lease.entry = leases.renew(self._inbox, entry, entry.attempt, self._seconds)
        except LeaseError:
            self.is_lost = True  # Its holder learns of that when it tries to end the lease.
        except (AmqError, OSError) as error:
            log(f"the lease on {id_of(entry.name)} could not be renewed yet: {describe(error)}")


class _Renewer:
    def __init__(self) -> None:
        self._kept: list[_Kept] = []
        self._change = threading.Condition()
        self._wakes_at: float | None = None  # None while there is no thread.

    def add(self, kept: _Kept) -> None:
        with self._change:
            self._kept.append(kept)
            if self._wakes_at is None:
                threading.Thread(target=self._run, name="amq-renew", daemon=True).start()
                self._wakes_at = kept.due
            elif kept.due < self._wakes_at:
                self._change.notify()

    def _run(self) -> None:
        while True:
            with self._change:
                self._wakes_at = min([time.time() + _LONGEST_SLEEP, *(kept.due for kept in self._kept)])
                self._change.wait(self._wakes_at - time.time())
                self._kept = [kept for kept in self._kept if not (kept.lease.ended or kept.is_lost)]
                if not self._kept:
                    self._wakes_at = None
                    return
                due = [kept for kept in self._kept if kept.due <= time.time()]
            for kept in due:
                kept.renew()


@cache
def _renewer(pid: int) -> _Renewer:
    """A forked child has none of its parent's threads, and must not keep its parent's leases."""
    return _Renewer()


def keep(inbox: Inbox, lease: Lease, seconds: float) -> None:
    """Have a lease last `seconds` from now on, until it is marked as ended."""
    _renewer(os.getpid()).add(_Kept(inbox, lease, seconds))
