"""Leases: a reader takes a message for a set time, and then says whether its work on it succeeded.

A leased message lies in `inbox/held/leased`, and stays there even if the process that took it ends. The lease ends in
one of three ways. `ack` files the message as read. `nack`, or reaching the deadline, counts as a failure and makes the
message unread again; after five failures it goes to the dead-letter queue (DLQ). `release` makes it unread again and
counts no failure.

The leases of a message are numbered from 1, and that number is the `attempt`. A caller passes the number of its own
lease, so that it cannot end the lease that another reader has taken since. An `attempt` of 0 means any lease.

A `Held` says where a leased file was when it was last seen. Passing it, as `lease` or `hint`, saves searching for it.
"""

from __future__ import annotations

import os
import time

from amq.base import fs, message
from amq.base.errors import AmqError, LeaseError, describe
from amq.base.message import id_of
from amq.mail.mailbox import attempts, boxes, holding, receipts
from amq.mail.mailbox.boxes import Held
from amq.queue import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Literal

    from amq.base.message import Message
    from amq.mail.caller import Caller
    from amq.mail.mailbox.inbox import Inbox

    AckOutcome = Literal["acked", "late", "repeated"]

_SHORTEST_RENEWAL = 300  # Seconds, where the caller names no time.


class Ended:
    """A lease that has ended. `outcome` is that of `ack`, or after a nack where the message is: `queued` or `dead`."""

    def __init__(self, id: str, outcome: AckOutcome | Literal["queued", "dead"]) -> None:
        self.id = id
        self.outcome = outcome


def whole_id(inbox: Inbox, id: str) -> str:
    """Expand a short id, looking among the leased mail first. An id that matches nothing is returned as it is."""
    return boxes.id_in(inbox.mailbox_dir, _file_name(inbox, id))


def received_id(caller: Caller, id: str) -> str:
    """Expand the short id of mail that the caller has received. Unlike `whole_id`, it works without a mailbox."""
    mailbox_dir = layout.mailbox(caller.root().path, caller.me())
    return boxes.id_in(mailbox_dir, boxes.resolve(mailbox_dir, id))


def _file_name(inbox: Inbox, lease: str | Held) -> str:
    """The name of a message's file, given its lease, its whole id or its short id."""
    if isinstance(lease, Held):
        return lease.name
    name = boxes.file_name(lease)
    # A short id nearly always means leased mail, and there is far less of that than of read mail.
    if leased_name := boxes.expand(inbox.mailbox_dir, name, ("held",)):
        return leased_name
    if not message.is_own_id(id_of(name)):
        from amq.mail import read_receipts

        name = f"{read_receipts.whole_id([inbox.mailbox_dir], name)}.md"
    if boxes.locate(inbox.mailbox_dir, name, ("held", "new", "cur")):
        return name
    return boxes.by_header(inbox.mailbox_dir, name) or name


def _how_the_lease_ended(message_id: str, attempt: int, failures: attempts.Failures) -> str:
    """The start of an error. Only of the latest failed lease is it known how and when it ended."""
    if failures.count and attempt in (0, failures.count):
        return f"lease {failures.count} on {message_id} {failures.how or 'ended'} at {failures.at}"
    return f"your lease on {message_id} has ended"


def _find_lease(inbox: Inbox, name: str, attempt: int, hint: Held | None) -> Held | None:
    """Find the caller's lease on a message, and change nothing. The caller has the mailbox lock.

    Returns None if the message is filed as read, so that an ack can be repeated. If the caller has lost the lease, or
    never had one, raises LeaseError, which says where the message is.

    When a lease expires, its message goes back to `inbox/new`. Until another reader takes it from there, the lease
    still counts as the caller's, and the result then points into `inbox/new`.
    """
    if hint and attempt in (0, hint.attempt) and fs.exists(hint.path):
        return hint
    mailbox_dir, message_id = inbox.mailbox_dir, id_of(name)
    failures = attempts.last(mailbox_dir, name)
    how_it_ended = _how_the_lease_ended(message_id, attempt, failures)
    # Readers move mail from `new` to `held` without the lock, so look in that order, or it could be missed in both.
    is_unread = fs.exists(f"{inbox.new}/{name}")
    if entries := boxes.held(mailbox_dir, name):
        entry = entries[0]  # Its attempt is 0 if a reader is showing it, and has no lease.
        if entry.attempt and attempt in (0, entry.attempt):
            return entry
        holder = f"another worker has it as attempt {entry.attempt}" if entry.attempt else "another reader has it"
        if attempt or failures.count:
            raise LeaseError(f"{how_it_ended}, and {holder}; leave it to them")
        raise LeaseError(f"{message_id} is not leased: {holder}")
    if is_unread:
        if attempts.has_lapsed(failures) and attempt in (0, failures.count):
            return Held(inbox.new, name, attempt=failures.count, deadline=0)
        state = f"{how_it_ended}, and it is unread again" if failures.count else f"{message_id} is not leased"
        raise LeaseError(f"{state}; take it with recv and a lease")
    if fs.exists(f"{inbox.cur}/{name}"):
        if 0 < attempt <= failures.count:  # The caller's lease is among those that failed.
            raise LeaseError(f"{how_it_ended}, and another worker has since finished it; discard your result")
        return None
    if boxes.is_withdrawn(mailbox_dir, name):
        raise LeaseError(f"{message_id} was cancelled, passed on or has expired; nothing is left to do")
    if fs.exists(receipts.path_of(mailbox_dir, message_id, "dlq")):
        raise LeaseError(f"{how_it_ended}, and the message is now a dead letter; see `amq dlq list`")
    raise boxes.not_found(mailbox_dir, name)


def _find_or_retake_lease(inbox: Inbox, name: str, attempt: int, hint: Held | None) -> Held | None:
    """As `_find_lease`, but if the lease has expired, move the message back among the leased mail.

    No other reader can then take it while the caller ends or renews the lease. The caller has the mailbox lock.
    """
    entry = _find_lease(inbox, name, attempt, hint)
    if entry and entry.directory == inbox.new:
        entry.directory = layout.make_box(inbox.mailbox_dir, f"inbox/held/{boxes.LEASED}")
        try:
            fs.move(f"{inbox.new}/{name}", entry.path)
        except FileNotFoundError:
            raise LeaseError(f"your lease on {id_of(name)} expired, and another reader has just taken it") from None
        attempts.note(inbox.mailbox_dir, name, entry.attempt - 1)  # The expiry was counted as a failure; undo that.
    return entry


def _require_lease(inbox: Inbox, name: str, attempt: int) -> Held:
    """As `_find_or_retake_lease`, but a message that is filed as read raises LeaseError too."""
    entry = _find_or_retake_lease(inbox, name, attempt, hint=None)
    if entry is None:
        raise LeaseError(f"{id_of(name)} has already been read or acked, so it has no lease; nothing is left to do")
    return entry


def _lock_mailbox(inbox: Inbox, hint: Held | None = None) -> fs.Lock:
    """Take the mailbox lock. First, make unread again whatever readers held when they died.

    Otherwise a dead reader would seem to have taken the caller's message. That cannot be so if the message is still
    where `hint` says, so the search for dead readers is then skipped.
    """
    if not (hint and fs.exists(hint.path)):
        holding.recover(inbox, leases=False)
    return inbox.lock()


def check(inbox: Inbox, name: str, attempt: int = 0, hint: Held | None = None) -> None:
    """Raise LeaseError unless the caller could ack the message in the file `name`."""
    with _lock_mailbox(inbox, hint):
        _find_lease(inbox, name, attempt, hint)


def ack(inbox: Inbox, name: str, attempt: int = 0, hint: Held | None = None) -> tuple[AckOutcome, Message | None]:
    """End a lease by filing the message as read, which gives its sender a receipt.

    The outcome is `acked`; `late` if the lease had expired, but nobody else had taken the message; or `repeated` if it
    was filed already. With it comes the message, without its body, or None if a repeated ack cannot read that.
    """
    with _lock_mailbox(inbox, hint):
        entry = _find_or_retake_lease(inbox, name, attempt, hint)
        if entry is None:
            try:
                return "repeated", message.load(f"{inbox.cur}/{name}", name, body=False)
            except (message.Corrupt, OSError):
                return "repeated", None  # It is acked all the same.
        acked = boxes.load_to_show(entry.path, name, body=False)
        holding.finish(inbox, entry, acked.id, acked.sender, acked.thread, by_person=acked.by_person)
    outcome: AckOutcome = "late" if entry.expired() else "acked"
    return outcome, acked


def ack_all(inbox: Inbox, leases: Sequence[str | Held], attempt: int = 0) -> list[Ended]:
    """Ack messages, each given by its id or its lease. If the caller has lost one of the leases, none is acked."""
    lease_by_name = {_file_name(inbox, lease): lease for lease in leases}
    if len(lease_by_name) > 1:  # A single ack checks its own lease.
        for name in lease_by_name:
            check(inbox, name, attempt)
    ended = []
    for name, lease in lease_by_name.items():
        outcome, acked = ack(inbox, name, attempt, hint=lease if isinstance(lease, Held) else None)
        if acked:
            _close_if_an_ack_is_enough(inbox, acked)
        ended.append(Ended(boxes.id_in(inbox.mailbox_dir, name), outcome))
    return ended


def _close_if_an_ack_is_enough(inbox: Inbox, acked: Message) -> None:
    """Mark a request as answered, unless its sender asked for a reply in so many words.

    Mail of kind `question`, `todo` or `review_request` counts as a request even without `expects_reply`. Its sender
    would see it as open for a week, were it not for this mark.
    """
    if not acked.is_request or acked.header.get("expects_reply"):
        return
    from amq.mail import marking

    try:
        marking.mark(inbox.root, inbox.me, acked, {"fate": "answered"})
    except (AmqError, OSError) as error:
        inbox.warn(f"{acked.id} is acked, but its sender will see it as open: {describe(error)}")


def nack(inbox: Inbox, lease: str | Held, attempt: int = 0, *, reason: str = "", dead: bool = False) -> Ended:
    """End a lease as failed. The message is unread again, or goes to the DLQ if `dead` is set or it has no try left."""
    name = _file_name(inbox, lease)
    message_id = boxes.id_in(inbox.mailbox_dir, name)
    how_it_ended = f"was given back ({reason.strip()[:1000]})" if reason.strip() else "was given back"
    with _lock_mailbox(inbox):
        entry = _require_lease(inbox, name, attempt)
        is_dead = holding.fail(inbox, entry, how_it_ended, dead=dead)
    return Ended(message_id, "dead" if is_dead else "queued")


def release(inbox: Inbox, lease: str | Held, attempt: int = 0) -> None:
    """End a lease by making the message unread again, without counting a failure."""
    name = _file_name(inbox, lease)
    with _lock_mailbox(inbox):
        entry = _require_lease(inbox, name, attempt)
        holding.put_back(inbox, entry.path, name)


def _length_of(entry: Held) -> float:
    """For how many seconds a lease was taken or last renewed. Both rename the file, which sets its ctime."""
    began, ends = os.lstat(entry.path).st_ctime, entry.deadline / 1000
    return ends - began


def renew(inbox: Inbox, lease: str | Held, attempt: int, seconds: float | None) -> Held:
    """Move a lease's deadline to `seconds` from now. None repeats its last length, or 5 minutes if that is more."""
    name = _file_name(inbox, lease)
    with _lock_mailbox(inbox):
        entry = _require_lease(inbox, name, attempt)
        if seconds is None:
            seconds = max(_SHORTEST_RENEWAL, _length_of(entry))
        directory = layout.make_box(inbox.mailbox_dir, f"inbox/held/{boxes.LEASED}")
        renewed = Held(directory, name, entry.attempt, deadline=int((time.time() + seconds) * 1000))
        fs.move(entry.path, renewed.path)  # The deadline is a part of the file's name.
    return renewed


def is_called_off(inbox: Inbox, lease: str | Held) -> bool:
    """Whether a message, given by its id or its lease, has been cancelled or forwarded, so that work on it can stop."""
    from amq.mail.mailbox import marks

    return marks.is_called_off(inbox.mailbox_dir, _file_name(inbox, lease))
