"""Leases: mail that stays held past the process that took it, until `ack`, `nack` or its deadline.

A call names its lease by the attempt number; 0 means whichever is current.
"""

from __future__ import annotations

import os
import time

from amq.base import fs, message
from amq.base.errors import LeaseError
from amq.base.message import id_of
from amq.mail.mailbox import attempts, boxes, holding, receipts
from amq.mail.mailbox.boxes import Held
from amq.queue import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.message import Message
    from amq.mail.mailbox.inbox import Inbox


def resolve(inbox: Inbox, message_id: str) -> str:
    """The file that an id means. Leased mail comes first, so that a long history is not searched."""
    name = boxes.file_name(message_id)
    if leased := boxes.expand(inbox.mailbox_dir, name, ("held",)):
        return leased
    if message.is_own_id(id_of(name)):
        return name
    from amq.mail.receive import read_receipts

    return f"{read_receipts.whole_id([inbox.mailbox_dir], name)}.md"


def _find(inbox: Inbox, name: str, attempt: int, hint: Held | None) -> Held | None:
    """The caller's lease, or None if the caller has acked it. Otherwise says what happened. Changes nothing.

    A lease that ran out is still the caller's while nobody else has taken the message; it then lies in `new`.
    """
    if hint and attempt in (0, hint.attempt) and fs.exists(hint.path):
        return hint
    mailbox_dir, message_id = inbox.mailbox_dir, id_of(name)
    past = attempts.last(mailbox_dir, name)
    lost = f"your lease on {message_id} has ended"
    if past["failed"] and attempt in (0, past["failed"]):
        lost = f"lease {past['failed']} on {message_id} {past.get('how') or 'ended'} at {past.get('at')}"
    waiting = fs.exists(f"{inbox.new}/{name}")
    for entry in boxes.held(mailbox_dir, name):
        if entry.attempt and attempt in (0, entry.attempt):
            return entry
        now = f"another worker has it as attempt {entry.attempt}" if entry.attempt else "another reader has it"
        is_lost = attempt or past["failed"]
        raise LeaseError(f"{lost}, and {now}; leave it to them" if is_lost else f"{message_id} is not leased: {now}")
    if waiting:
        if attempts.has_lapsed(past) and attempt in (0, past["failed"]):
            return Held(inbox.new, name, past["failed"], 0)
        state = f"{lost}, and it is unread again" if past["failed"] else f"{message_id} is not leased"
        raise LeaseError(f"{state}; take it with recv and a lease")
    if fs.exists(f"{inbox.cur}/{name}"):
        if 0 < attempt <= past["failed"]:
            raise LeaseError(f"{lost}, and another worker has since finished it; discard your result")
        return None
    if boxes.is_withdrawn(mailbox_dir, name):
        raise LeaseError(f"{message_id} was cancelled, passed on or has expired; nothing is left to do")
    if fs.exists(receipts.path_of(mailbox_dir, message_id, "dlq")):
        raise LeaseError(f"{lost}, and the message is now a dead letter; see `amq dlq list`")
    raise boxes.not_found(mailbox_dir, name)


def _own(inbox: Inbox, name: str, attempt: int, hint: Held | None) -> Held | None:
    """As `_find`, but takes an expired lease back. The caller has the mailbox lock."""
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
    if not (hint and fs.exists(hint.path)):
        holding.recover(inbox, leases=False)  # A dead reader must not pass for a rival.
    return inbox.lock()


def _active(entry: Held | None, name: str) -> Held:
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
        if not (entry := _own(inbox, name, attempt, hint)):
            try:
                return "repeated", message.load(f"{inbox.cur}/{name}", name, body=False)
            except (message.Corrupt, OSError):
                return "repeated", None
        found = message.load(entry.path, name, body=False)
        holding.finish(inbox, entry, found.id, found.sender, found.thread)
    return "late" if entry.expired() else "acked", found


def nack(inbox: Inbox, name: str, attempt: int = 0, *, reason: str = "", dead: bool = False) -> bool:
    """Give a leased message back. True if it went to the DLQ."""
    with _lock(inbox):
        entry = _active(_own(inbox, name, attempt, None), name)
        how = f"was given back ({reason.strip()[:1000]})" if reason.strip() else "was given back"
        return holding.fail(inbox, entry, how, dead=dead)


def release(inbox: Inbox, name: str, attempt: int = 0) -> None:
    """Give a leased message back without counting a failure."""
    with _lock(inbox):
        holding.put_back(inbox, _active(_own(inbox, name, attempt, None), name).path, name)


def renew(inbox: Inbox, name: str, attempt: int, seconds: float | None) -> Held:
    """Make a lease last `seconds` from now, or for None as long as it was last made to, and five minutes at least."""
    with _lock(inbox):
        entry = _active(_own(inbox, name, attempt, None), name)
        if seconds is None:  # The rename that set its deadline also set its ctime.
            seconds = max(300, entry.deadline / 1000 - os.lstat(entry.path).st_ctime)
        directory = layout.make_box(inbox.mailbox_dir, f"inbox/held/{boxes.LEASED}")
        longer = Held(directory, name, entry.attempt, int((time.time() + seconds) * 1000))
        fs.move(entry.path, longer.path)
    return longer
