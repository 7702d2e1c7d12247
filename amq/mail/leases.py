"""Leases: mail that stays held past the process that took it, until `ack`, `nack` or its deadline.

A call names its lease by the attempt number; 0 means whichever is current.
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

    from amq.base.message import Message
    from amq.mail.caller import Caller
    from amq.mail.mailbox.inbox import Inbox


class Ended:
    """How a lease has ended: `acked`, `late` or `repeated` after an ack, and `queued` or `dead` after a nack."""

    def __init__(self, name: str, outcome: str) -> None:
        self.id = id_of(name)
        self.outcome = outcome


def whole_id(inbox: Inbox, id: str) -> str:
    return id_of(_file_name(inbox, id))


def received_id(caller: Caller, id: str) -> str:
    """As `whole_id`, for a caller who may have no inbox."""
    return id_of(boxes.resolve(layout.mailbox(caller.root().path, caller.me()), id))


def _file_name(inbox: Inbox, lease: str | Held) -> str:
    """The file that a lease or an id means. Leased mail comes first, so that a long history is not searched."""
    if isinstance(lease, Held):
        return lease.name
    name = boxes.file_name(lease)
    if leased := boxes.expand(inbox.mailbox_dir, name, ("held",)):
        return leased
    if message.is_own_id(id_of(name)):
        return name
    from amq.mail import read_receipts

    return f"{read_receipts.whole_id([inbox.mailbox_dir], name)}.md"


def _find(inbox: Inbox, name: str, attempt: int, hint: Held | None) -> Held | None:
    """The caller's lease, or None if the caller has acked it. Otherwise raises, saying what happened. Changes nothing.

    A lease that ran out is still the caller's while nobody else has taken the message; it then lies in `new`.
    `hint` is where the lease was last seen, which saves listing the held mail.
    """
    if hint and attempt in (0, hint.attempt) and fs.exists(hint.path):
        return hint
    mailbox_dir, message_id = inbox.mailbox_dir, id_of(name)
    failures = attempts.last(mailbox_dir, name)
    lost = f"your lease on {message_id} has ended"
    if failures.count and attempt in (0, failures.count):
        lost = f"lease {failures.count} on {message_id} {failures.how or 'ended'} at {failures.at}"
    is_unread = fs.exists(f"{inbox.new}/{name}")
    for entry in boxes.held(mailbox_dir, name):
        if entry.attempt and attempt in (0, entry.attempt):
            return entry
        now = f"another worker has it as attempt {entry.attempt}" if entry.attempt else "another reader has it"
        if attempt or failures.count:
            raise LeaseError(f"{lost}, and {now}; leave it to them")
        raise LeaseError(f"{message_id} is not leased: {now}")
    if is_unread:
        if attempts.has_lapsed(failures) and attempt in (0, failures.count):
            return Held(inbox.new, name, failures.count, 0)
        state = f"{lost}, and it is unread again" if failures.count else f"{message_id} is not leased"
        raise LeaseError(f"{state}; take it with recv and a lease")
    if fs.exists(f"{inbox.cur}/{name}"):
        if 0 < attempt <= failures.count:
            raise LeaseError(f"{lost}, and another worker has since finished it; discard your result")
        return None
    if boxes.is_withdrawn(mailbox_dir, name):
        raise LeaseError(f"{message_id} was cancelled, passed on or has expired; nothing is left to do")
    if fs.exists(receipts.path_of(mailbox_dir, message_id, "dlq")):
        raise LeaseError(f"{lost}, and the message is now a dead letter; see `amq dlq list`")
    raise boxes.not_found(mailbox_dir, name)


def _reclaim(inbox: Inbox, name: str, attempt: int, hint: Held | None) -> Held | None:
    """As `_find`, but a message whose lease ran out is leased again. The caller has the mailbox lock."""
    entry = _find(inbox, name, attempt, hint)
    if entry and entry.directory == inbox.new:
        entry.directory = layout.make_box(inbox.mailbox_dir, f"inbox/held/{boxes.LEASED}")
        try:
            fs.move(f"{inbox.new}/{name}", entry.path)
        except FileNotFoundError:
            raise LeaseError(f"your lease on {id_of(name)} expired, and another reader has just taken it") from None
        attempts.note(inbox.mailbox_dir, name, entry.attempt - 1)
    return entry


def _lock(inbox: Inbox, hint: Held | None = None) -> fs.Lock:
    """Take the mailbox lock, after putting back the mail of readers that have died."""
    if not (hint and fs.exists(hint.path)):
        holding.recover(inbox, leases=False)  # Or a dead reader would seem to have taken the message from us.
    return inbox.lock()


def _require_lease(entry: Held | None, name: str) -> Held:
    if entry is None:
        raise LeaseError(f"{id_of(name)} has already been read or acked, so it has no lease; nothing is left to do")
    return entry


def check(inbox: Inbox, name: str, attempt: int = 0, hint: Held | None = None) -> None:
    """Raise LeaseError if `ack` would."""
    with _lock(inbox, hint):
        _find(inbox, name, attempt, hint)


def ack(inbox: Inbox, name: str, attempt: int = 0, hint: Held | None = None) -> tuple[str, Message | None]:
    """File a leased message as read. Returns `acked`, `late` or `repeated`, and its header if that can be read.

    It is late if the lease had expired, but nobody had taken it.
    """
    with _lock(inbox, hint):
        if not (entry := _reclaim(inbox, name, attempt, hint)):
            try:
                return "repeated", message.load(f"{inbox.cur}/{name}", name, body=False)
            except (message.Corrupt, OSError):
                return "repeated", None  # It is acked all the same.
        acked = message.load(entry.path, name, body=False)
        holding.finish(inbox, entry, acked.id, acked.sender, acked.thread)
    return "late" if entry.expired() else "acked", acked


def ack_all(inbox: Inbox, leases: Sequence[str | Held], attempt: int = 0) -> list[Ended]:
    """File leased mail as read, by id or by the lease itself. One lost lease refuses the whole call."""
    by_name = {_file_name(inbox, lease): lease for lease in leases}
    if len(by_name) > 1:
        for name in by_name:
            check(inbox, name, attempt)
    ended = []
    for name, lease in by_name.items():
        outcome, acked = ack(inbox, name, attempt, lease if isinstance(lease, Held) else None)
        if acked:
            _close_if_an_ack_is_enough(inbox, acked)
        ended.append(Ended(name, outcome))
    return ended


def _close_if_an_ack_is_enough(inbox: Inbox, acked: Message) -> None:
    """Mail that is a request only by its kind, such as a todo, needs no reply: an ack answers it."""
    if not message.is_request(acked.header) or acked.header.get("expects_reply"):
        return
    from amq.mail import marking

    try:
        marking.mark(inbox.root, inbox.me, acked, {"fate": "answered"})
    except (AmqError, OSError) as error:
        inbox.warn(f"{acked.id} is acked, but its sender will see it as open: {describe(error)}")


def nack(inbox: Inbox, lease: str | Held, attempt: int = 0, *, reason: str = "", dead: bool = False) -> Ended:
    """Give a leased message back as failed. It goes to the DLQ if `dead` is set or this was its last try."""
    name = _file_name(inbox, lease)
    with _lock(inbox):
        entry = _require_lease(_reclaim(inbox, name, attempt, None), name)
        how = f"was given back ({reason.strip()[:1000]})" if reason.strip() else "was given back"
        is_dead = holding.fail(inbox, entry, how, dead=dead)
    return Ended(name, "dead" if is_dead else "queued")


def release(inbox: Inbox, lease: str | Held, attempt: int = 0) -> None:
    """Give a leased message back without counting a failure."""
    name = _file_name(inbox, lease)
    with _lock(inbox):
        holding.put_back(inbox, _require_lease(_reclaim(inbox, name, attempt, None), name).path, name)


def renew(inbox: Inbox, lease: str | Held, attempt: int, seconds: float | None) -> Held:
    """Make a lease last `seconds` from now, or for None as long as it was last made to, and five minutes at least."""
    name = _file_name(inbox, lease)
    with _lock(inbox):
        entry = _require_lease(_reclaim(inbox, name, attempt, None), name)
        if seconds is None:  # The rename that set its deadline also set its ctime.
            seconds = max(300, entry.deadline / 1000 - os.lstat(entry.path).st_ctime)
        directory = layout.make_box(inbox.mailbox_dir, f"inbox/held/{boxes.LEASED}")
        longer = Held(directory, name, entry.attempt, int((time.time() + seconds) * 1000))
        fs.move(entry.path, longer.path)
    return longer


def is_called_off(inbox: Inbox, lease: str | Held) -> bool:
    """Whether the message has been cancelled or forwarded, so that work on it can stop. `lease` may be its id."""
    from amq.mail.mailbox import marks

    return marks.is_called_off(inbox.mailbox_dir, _file_name(inbox, lease))
