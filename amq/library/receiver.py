"""The half of `amq.Mailbox` that takes mail and ends leases."""

from __future__ import annotations

import os
import threading
from collections.abc import Collection, Generator
from typing import Literal, Unpack

from amq.base.errors import LeaseError, NotFoundError
from amq.base.message import Message
from amq.library.boundary import as_amq_error, log
from amq.library.leases import Lease, Leases
from amq.library.options import Filters, Path, as_filters, check_text, check_times
from amq.mail import attachments, leases
from amq.mail.mailbox.boxes import Held
from amq.mail.receive import operations as receiving
from amq.mail.receive.backlog import Backlog
from amq.mail.receive.reader import Reader, Reject
from amq.mail.resident import Resident
from amq.queue.roots import Root
from amq.requests import anyones_mail


class UnreadMail:
    """The unread mail that one filter lets through. It remembers the headers that it has read, for any thread."""

    def __init__(self, root: Root, only: Filters) -> None:
        self._root, self._filters = root, as_filters(only)
        self.forget()

    def forget(self) -> None:
        with as_amq_error:
            self.backlog = receiving.unread(self._root, **self._filters)
        self.lock, self.pid = threading.Lock(), os.getpid()


class Receiver:
    def __init__(self, caller: Resident) -> None:
        self._caller = caller
        self._leases = Leases()
        self._all_mail = UnreadMail(caller.root(), {})

    def _warn_of(self, rejects: list[Reject]) -> None:
        for reject in rejects:
            log(f"{reject._name} is not a usable message ({reject.error}); see `amq dlq list`")

    def recv(self, timeout: float | None = 0.0, lease: float = 300.0, **only: Unpack[Filters]) -> Message | None:
        """Lease the next message, urgent first, then oldest. Waits `timeout` seconds; None is for ever.

        With `sender`, `thread`, `kind` or `labels`, other mail is left alone.
        """
        check_times(timeout, lease)
        return self._lease_next(self._source(only), timeout, lease)

    def _source(self, only: Filters) -> UnreadMail:
        return UnreadMail(self._caller.root(), only) if only else self._all_mail

    def _lease_next(
        self, source: UnreadMail, timeout: float | None, lease: float, skip: Collection[str] = ()
    ) -> Message | None:
        """Files whose names are in `skip` stay unread."""
        if source.pid != os.getpid():
            source.forget()  # After a fork, its lock may be held by a thread that this process lacks.
        with as_amq_error:
            try:
                return self._take(source.backlog, source.lock, timeout, lease, skip)
            except BaseException:
                source.forget()  # It may have been left half changed, and would hide mail.
                raise

    def _take(
        self, backlog: Backlog, lock: threading.Lock, timeout: float | None, lease: float, skip: Collection[str]
    ) -> Message | None:
        taken: list[Message] = []
        with Reader(self._caller.inbox()) as reader:
            reader.skipped.update(skip)
            if receiving.receive(
                reader, backlog, taken.append, self._warn_of, wait=timeout, limit=1, lease=lease, lock=lock
            ):
                if not (entries := reader.shown()):
                    raise LeaseError(f"{taken[0].id} could not be leased and stays unread; see the logged warning")
                self._leases.remember(entries, taken[0].id)
            reader.check(only_warn=True)
        return taken[0] if taken else None

    def messages(
        self, timeout: float | None = None, lease: float = 300.0, *, renew: bool = False, **only: Unpack[Filters]
    ) -> Generator[Message, None, None]:
        """Lease messages one by one, as `recv` does, until none comes for `timeout` seconds.

        Each is acked when the loop asks for the next. Leaving the loop, by an exception or `break`, gives it back.
        With `renew`, the lease lasts for as long as the loop's body runs.
        """
        check_times(timeout, lease)
        source = self._source(only)
        while message := self._lease_next(source, timeout, lease):
            own_lease, is_done = self._begin_job(message, lease, renew), False
            try:
                yield message
                is_done = True
            finally:
                self._end_job(own_lease, "ack" if is_done else "nack")

    def _begin_job(self, message: Message, lease: float, renew: bool) -> Lease | None:
        if (own_lease := self._leases.get(message.id)) and renew:
            from amq.library import renewing

            renewing.keep(self._caller.inbox(), own_lease, lease)
        return own_lease

    def _end_job(self, lease: Lease | None, end: Literal["ack", "nack", "release"]) -> None:
        """End the lease of one turn of `messages`. A lease that the loop's body has ended is left as it is."""
        if not lease or lease.ended:
            return
        entry, lease.ended, lease.released = lease.entry, True, end == "release"
        try:
            with as_amq_error:
                if end == "ack":
                    leases.ack_all(self._caller.inbox(), [entry], entry.attempt)
                elif end == "release":
                    leases.release(self._caller.inbox(), entry, entry.attempt)
                else:
                    leases.nack(self._caller.inbox(), entry, entry.attempt, reason="the loop was left")
        except LeaseError as error:
            log(str(error))

    def peek(self, **only: Unpack[Filters]) -> list[Message]:
        """The unread mail, in the order that `recv` would give it. It stays unread."""
        unread: list[Message] = []
        with as_amq_error, Reader(self._caller.inbox()) as reader:
            backlog = receiving.unread(reader.inbox.root, **as_filters(only), peek=True)
            receiving.receive(reader, backlog, unread.append, self._warn_of)
        return unread

    def read(self, id: str) -> Message:
        """One received message. If it is unread, it is marked as read."""
        message, _ = self._read(id)
        return message

    def _read(self, id: str) -> tuple[Message, list[Held]]:
        """The message, and the file that this call has filed as read, if any, so that that can be undone."""
        with as_amq_error, Reader(self._caller.inbox()) as reader:
            message = receiving.usable(id, receiving.read(reader, id))
            filed = reader.handed_out()
            reader.shown()
        return message, filed

    def is_called_off(self, id: str) -> bool:
        """Whether a received message has been cancelled or passed on, so that work on it should stop."""
        check_text(id=id)
        with as_amq_error:
            lease = self._leases.get(id)
            return leases.is_called_off(self._caller.inbox(), lease.entry if lease else id)

    def _lease_of(self, id: str) -> tuple[str | Held, int, Lease | None]:
        """A message's lease: its held file or else its id, the attempt, and our own record if we took it."""
        lease = self._leases.get(id) or self._leases.get(id := leases.whole_id(self._caller.inbox(), id))
        return (lease.entry, lease.entry.attempt, lease) if lease else (id, 0, None)

    def _lease_to_change(self, id: str) -> tuple[str | Held, int, Lease | None]:
        """As `_lease_of`, but refuses one that we have released: the next reader's has the same attempt."""
        named, attempt, lease = self._lease_of(id)
        if lease and lease.released:
            raise LeaseError(f"you have released {id}; take it again with recv")
        return named, attempt, lease

    def ack(self, id: str) -> None:
        """Say that a leased message is dealt with. Raises LeaseError if it has since gone to another worker."""
        with as_amq_error:
            named, attempt, lease = self._lease_to_change(id)
            leases.ack_all(self._caller.inbox(), [named], attempt)
        if lease:
            lease.ended = True

    def nack(self, id: str, reason: str = "", *, dead: bool = False) -> None:
        """Give a leased message back. With `dead`, or on its fifth failure, it goes to the dead-letter queue."""
        with as_amq_error:
            named, attempt, lease = self._lease_to_change(id)
            leases.nack(self._caller.inbox(), named, attempt, reason=reason, dead=dead)
        if lease:
            lease.ended = True

    def release(self, id: str) -> None:
        """Give a leased message back as if it had not been taken: this counts as no failure."""
        with as_amq_error:
            named, attempt, lease = self._lease_to_change(id)
            leases.release(self._caller.inbox(), named, attempt)
        if lease:
            lease.ended = lease.released = True

    def renew(self, id: str, lease: float = 300.0) -> str:
        """Make a lease last this many seconds from now. Returns the new deadline."""
        check_times(lease=lease)
        with as_amq_error:
            named, attempt, own_lease = self._lease_to_change(id)
            entry = leases.renew(self._caller.inbox(), named, attempt, lease)
        if own_lease:
            own_lease.entry = entry
        return entry.expiry()

    def save(self, id: str, directory: Path) -> list[str]:
        """Copy the attachments of any message of the tree into a directory, checked. Returns their paths.

        Nothing is overwritten: a namesake gets a number, as in `changes-2.patch`.
        """
        with as_amq_error:
            inbox, (named, _, _) = self._caller.inbox(), self._lease_of(id)
            root = inbox.root.path
            try:
                message = receiving.fetch(inbox, f"{named}.md" if isinstance(named, str) else named.name)
            except NotFoundError:
                root, message = anyones_mail.find(self._caller, id)
            saved, error = attachments.save(inbox.root.ctx, root, message, os.fspath(directory))
        if error:
            raise error
        return saved
