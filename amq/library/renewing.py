"""Renew leases in the background. Each mailbox has one thread for that, and only while it has a lease to keep."""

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


class _Renewal:
    def __init__(self, inbox: Inbox, lease: Lease, seconds: float) -> None:
        self._inbox, self.lease, self._seconds = inbox, lease, seconds
        self.is_lost = False
        self._schedule()

    def _schedule(self) -> None:
        # Deadlines go by the wall clock, which runs on while a laptop sleeps. Renewing after a third of the lease
        # leaves time for a second try.
        self.due = time.time() + self._seconds / 3

    def renew(self) -> None:
        self._schedule()
        entry = self.lease.entry
        try:
            self.lease.entry = leases.renew(self._inbox, entry, entry.attempt, self._seconds)
        except LeaseError:
            self.is_lost = True  # Its holder learns of that when it tries to end the lease.
        except (AmqError, OSError) as error:
            log(f"the lease on {id_of(entry.name)} could not be renewed yet: {describe(error)}")


class _Renewer:
    def __init__(self) -> None:
        self._renewals: list[_Renewal] = []
        self._change = threading.Condition()
        self._wakes_at: float | None = None  # None while there is no thread.

    def add(self, renewal: _Renewal) -> None:
        with self._change:
            self._renewals.append(renewal)
            if self._wakes_at is None:
                threading.Thread(target=self._run, name="amq-renew", daemon=True).start()
                self._wakes_at = renewal.due
            elif renewal.due < self._wakes_at:
                self._change.notify()

    def _run(self) -> None:
        while True:
            with self._change:
                self._wakes_at = min([time.time() + _LONGEST_SLEEP, *(renewal.due for renewal in self._renewals)])
                self._change.wait(self._wakes_at - time.time())
                self._renewals = [renewal for renewal in self._renewals if not (renewal.lease.ended or renewal.is_lost)]
                if not self._renewals:
                    self._wakes_at = None
                    return
                due = [renewal for renewal in self._renewals if renewal.due <= time.time()]
            for renewal in due:
                renewal.renew()


@cache
def _renewer(pid: int, mailbox_dir: str) -> _Renewer:
    """One for each mailbox, so that a wait for one's lock lets no lease of another run out.

    A forked child has none of its parent's threads, and must not keep its parent's leases.
    """
    return _Renewer()


def keep(inbox: Inbox, lease: Lease, seconds: float) -> None:
    """Have a lease last `seconds` from now on, until it is marked as ended."""
    _renewer(os.getpid(), inbox.mailbox_dir).add(_Renewal(inbox, lease, seconds))
