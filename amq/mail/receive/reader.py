"""Take mail so that it counts as read only once it has been shown."""

from __future__ import annotations

import errno
import os
import sys
import time

from amq.base import clock, fs
from amq.base.errors import AmqError, describe
from amq.base.message import Corrupt, Message, has_expired, id_of, is_id, order
from amq.mail.mailbox import attempts, boxes, holding
from amq.mail.mailbox.boxes import Held
from amq.queue import layout, presence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    from amq.base.codec import Json
    from amq.mail.mailbox.inbox import Inbox

    T = TypeVar("T")

_SETTLING = 0.1  # Seconds that a corrupt file must be old before it is believed to be corrupt.


class Reject:
    """A file that is not a usable message."""

    def __init__(self, name: str, error: Corrupt) -> None:
        self._name = name
        self.error = error
        self.header: Json = error.header or {}
        self.id: str = self.header["id"] if is_id(self.header.get("id", "")) else id_of(name)
        created = self.header.get("created", "")
        self.order = ("" if clock.instant(created) is None else clock.sortable(created)).ljust(clock.SORTABLE) + self.id
        self.buried = False


class Claim(Held):
    """A held file, with the little that its receipt needs."""

    __slots__ = ("by_person", "order", "sender", "thread")
    by_person: bool
    order: str
    sender: str
    thread: str

    @property
    def id(self) -> str:
        return self.order[clock.SORTABLE :]


class Reader:
    """Holds mail while it is being shown. Whatever is not `shown()` goes back, also if this process dies."""

    def __init__(self, inbox: Inbox) -> None:
        self.inbox = inbox
        self.skipped: set[str] = set()  # Files that cannot be taken; trying again would spin.
        self._clashes: list[str] = []  # Unread files whose names a different, read message has.
        self.remaining = 0  # Unread files that the last batch has left.
        self._due = float("inf")  # When the next lease runs out.
        self.holder = ""  # This reader's own directory in `inbox/held`, once it has needed one.
        self._lock: fs.Lock | None = None
        self._handed_out: list[Claim] = []

    def __enter__(self) -> Reader:
        return self

    def __exit__(self, *_: object) -> None:
        if self._lock:
            try:
                holding.empty(self.inbox, self.holder)
            except OSError:
                pass  # Without our lock, the next reader does it.
            finally:
                self._lock.release()

    def unread(self) -> list[str]:
        """The names in `new`, after dead readers' mail has come back."""
        self.inbox.require()
        entries = holding.recover(self.inbox)
        held = {entry.name for entry in entries}
        self._due = min((e.deadline / 1000 for e in entries if not e.expired()), default=float("inf"))
        return [n for n in boxes.names(self.inbox.new, self.inbox.warn) if n not in held and n not in self.skipped]

    def wait(self, check: Callable[[], T | None], timeout: float | None, *, events: bool = True) -> T | None:
        """Run `check` whenever mail may have come, until it gives something or the time is up."""
        from amq.base import waiting

        return waiting.until(check, [self.inbox.new], timeout, events=events, due=self.due)

    def wait_for_any_mail(
        self, check: Callable[[], T | None], timeout: float | None, *, events: bool = True
    ) -> T | None:
        """As `wait`, for a `check` that takes whatever comes. Meanwhile the agent counts as running in this root."""
        lock = presence.wait_for_mail(self.inbox.mailbox_dir)
        try:
            return self.wait(check, timeout, events=events)
        finally:
            if lock:
                lock.release()

    def due(self) -> float:
        """Seconds until a lease runs out, which makes no file event."""
        return max(0.001, self._due - time.time())

    def look(self, name: str, *, body: bool = True) -> Message | Reject | None:
        """Read a file in `new`. None if it is gone, has expired, was called off, or cannot be read and so must stay."""
        loaded = self._load(name, body)
        if not isinstance(loaded, Message):
            return loaded
        try:
            is_called_off = holding.is_marked(self.inbox, name) and holding.is_called_off(self.inbox, name)
        except OSError as error:
            self._give_up(name, f"{loaded.id} may have been cancelled, and stays unread: {describe(error)}")
            return None
        if is_called_off or has_expired(loaded.header):
            holding.withdraw_unread(self.inbox, name)
            self.skipped.add(name)  # In case that failed.
            return None
        return loaded

    def _load(self, name: str, body: bool) -> Message | Reject | None:
        path = f"{self.inbox.new}/{name}"
        try:
            try:
                return self.inbox.load(path, name, body=body)
            except Corrupt:
                # `cp` and editors write in place. Give a brand-new file a moment to become whole.
                if 0 <= (age := time.time() - os.lstat(path).st_mtime) < _SETTLING:
                    time.sleep(_SETTLING - age)
                return self.inbox.load(path, name, body=body)
        except Corrupt as error:
            return Reject(name, error)
        except FileNotFoundError:
            return None
        except OSError as error:
            self._give_up(name, f"unread mail cannot be opened and stays where it is: {describe(error)}")
            return None

    def _give_up(self, name: str, warning: str) -> None:
        self.skipped.add(name)
        self.inbox.warn(warning)

    def _directory(self) -> str:
        """Where this reader holds mail."""
        if not self.holder:
            try:
                self.holder, self._lock = holding.open_holder(self.inbox)
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                # No room for a directory. Show mail from where it is: a rival may repeat it, nobody loses it.
                self.holder = self.inbox.new
        return self.holder

    def _already_read(self, name: str) -> bool:
        """Deal with a name that is in `cur` too, as after restoring a backup."""
        if not os.access(cur := f"{self.inbox.cur}/{name}", os.F_OK, follow_symlinks=False):
            return False
        new = f"{self.inbox.new}/{name}"
        try:
            with self.inbox.lock():
                if fs.same_bytes(new, cur):
                    holding.settle(new, self.inbox.cur, name)
                elif fs.exists(new):
                    self.skipped.add(name)
                    self._clashes.append(name)
        except FileNotFoundError:
            pass  # Another reader has dealt with it.
        return True

    def attempt(self, name: str) -> int:
        """The number of the next lease on a message."""
        return attempts.last(self.inbox.mailbox_dir, name).count + 1

    def _claim(self, name: str, lease: float = 0) -> Claim | None:
        """Move an unread file into our directory. The rename picks the one winner, among our readers and Go AMQ's."""
        if self._already_read(name):
            return None
        claim = Claim(self._directory(), name)
        if self.holder == self.inbox.new and not lease:
            return claim
        try:
            if lease:
                if self.holder == self.inbox.new:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self.inbox.held)
                with self.inbox.lock():
                    claim.attempt, claim.deadline = self.attempt(name), int((time.time() + lease) * 1000)
                    fs.move(f"{self.inbox.new}/{name}", claim.path)
            else:
                fs.move(f"{self.inbox.new}/{name}", claim.path)
        except FileNotFoundError:
            return None
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG:
                raise
            self._give_up(name, f"{self.inbox.new}/{name} has too long a name to be leased; use `amq read`")
            return None
        return claim

    def hold(self, mail: Message, lease: float = 0) -> Claim | None:
        """Keep a message from other readers. None if one of them was faster."""
        if claim := self._claim(mail._name, lease):
            claim.order, claim.by_person = order(mail), mail.by_person
            # A drain holds many thousands of claims, with few different senders and threads.
            claim.sender, claim.thread = sys.intern(mail.header["from"]), sys.intern(mail.header["thread"])
        return claim

    def hand_out(self, claim: Claim) -> None:
        """Count a held message among those that the next `shown()` is about."""
        self._handed_out.append(claim)

    def handed_out(self) -> list[Held]:
        return list(self._handed_out)

    def leave_unread(self, name: str) -> None:
        """Take a message out of those that `shown()` is about. It goes back when this reader closes."""
        self._handed_out = [claim for claim in self._handed_out if claim.name != name]

    def take(self, mail: Message, lease: float = 0) -> bool:
        """Hold a message that is about to be shown. False if another reader was faster."""
        if not (claim := self.hold(mail, lease)):
            return False
        self.hand_out(claim)
        if lease:
            mail.attempt, mail.lease_expires = claim.attempt, claim.expiry()
        return True

    def bury(self, reject: Reject, source_dir: str = "cur") -> bool:
        """Dead-letter a bad file, or leave it in `new` if that fails. False if another reader was faster."""
        from amq.mail.mailbox import dlq

        if not (claim := self._claim(reject._name)):
            return False
        with self.inbox.lock():
            try:
                dlq.bury(
                    self.inbox,
                    claim,
                    reject.id,
                    reject.header,
                    reject.error.code,
                    str(reject.error),
                    source_dir,
                )
                reject.buried = True
            except (OSError, AmqError) as error:
                reason = describe(error)
                self._give_up(reject._name, f"corrupt file {reject._name} could not be dead-lettered: {reason}")
        return True

    def shown(self, *, touch: bool = True) -> list[Held]:
        """What was handed out has been written and flushed: file it as read, or let its lease run.

        Returns the leases.
        """
        leases: list[Held] = []
        if not self._handed_out:
            return leases
        claims, self._handed_out = self._handed_out, []
        inbox = self.inbox
        for start in range(0, len(claims), 256):  # Let others have the lock in between.
            with inbox.lock():
                for claim in claims[start : start + 256]:
                    try:
                        leases += self._file(claim)
                    except OSError as error:
                        self._give_up(claim.name, f"{claim.id} was shown but will come again: {describe(error)}")
        if touch:
            presence.touch(inbox.mailbox_dir)
        return leases

    def _file(self, claim: Claim) -> list[Held]:
        """Move a message that was shown to `cur` or, if it is leased, among the leases. Returns its lease, if any."""
        try:
            if claim.attempt:
                directory = layout.make_box(self.inbox.mailbox_dir, f"inbox/held/{boxes.LEASED}")
                lease = Held(directory, claim.name, claim.attempt, claim.deadline)
                fs.move(claim.path, lease.path)
                return [lease]
            holding.finish(self.inbox, claim, claim.id, claim.sender, claim.thread, by_person=claim.by_person)
        except FileNotFoundError:
            pass  # A quick worker has already ended the lease.
        return []

    def check(self, *, only_warn: bool = False) -> None:
        """Fail for name clashes. It comes last, so that they never hold up other mail."""
        if self._clashes:
            problem = (
                f"{', '.join(self._clashes)} in {self.inbox.new} differs from a message of the same name that was "
                "already read; both were kept. Rename the new file to have it delivered"
            )
            if not only_warn:
                raise AmqError(problem, "name_clash")
            self.inbox.warn(problem)
