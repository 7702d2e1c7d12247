"""The moves out of `inbox/held` (on to `cur`, back to `new`, into the DLQ), and into `inbox/withdrawn`.

Each is a single rename under the mailbox lock, so after any crash a message is in exactly one place.
"""

from __future__ import annotations

import os

from amq.base import fs, message
from amq.base.errors import AmqError, describe
from amq.base.message import id_of
from amq.mail.mailbox import attempts, boxes, receipts
from amq.queue import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.mail.mailbox.boxes import Held
    from amq.mail.mailbox.inbox import Inbox
    from amq.mail.mailbox.marks import Mark


def settle(source: str, directory: str, name: str) -> None:
    """Move a file into a directory. If its name is taken, it gets a new one. The caller has the mailbox lock."""
    target = f"{directory}/{name}"
    if os.access(target, os.F_OK, follow_symlinks=False):
        if fs.same_bytes(source, target):
            fs.sync_dir(directory)  # The identical file there must be on disk before this one goes.
            fs.remove(source)
            return
        target = f"{directory}/{id_of(name)[:50]}.{os.urandom(4).hex()}.md"
    fs.move(source, target)


def withdraw(mailbox_dir: str, source: str, name: str) -> None:
    """Put mail where no reader looks. The caller has the mailbox lock."""
    try:
        settle(source, layout.make_box(mailbox_dir, boxes.WITHDRAWN), name)
    except FileNotFoundError:
        return  # A reader was faster.


def call_off(mailbox_dir: str, name: str, facts: Mark, *, withdraws: bool = True) -> tuple[Mark, bool]:
    """Mark mail as cancelled or forwarded, and withdraw it if it is unread. Gives the mark, and if it is withdrawn.

    The mark comes first: whatever a reader holds at that moment is withdrawn if it ever comes back.
    """
    from amq.mail.mailbox import marks

    new, withdrawn = f"{mailbox_dir}/inbox/new", f"{mailbox_dir}/{boxes.WITHDRAWN}"
    with fs.Lock(f"{mailbox_dir}/inbox"):
        mark = marks.add(mailbox_dir, name, facts)
        if withdraws and marks.calls_off(mark):
            file = name if fs.exists(f"{new}/{name}") else boxes.other_name(mailbox_dir, name)
            if file and fs.exists(f"{new}/{file}"):
                withdraw(mailbox_dir, f"{new}/{file}", name)
        if is_withdrawn := boxes.is_withdrawn(mailbox_dir, name):
            fs.sync_dir(withdrawn)
            fs.sync_dir(new)
    if marks.calls_off(mark):
        _note_as_read(mailbox_dir, name)  # Or whoever removes the mark could deliver it as the person's after all.
    return mark, is_withdrawn


def is_called_off(inbox: Inbox, name: str) -> bool:
    from amq.mail.mailbox import marks

    return marks.is_called_off(inbox.mailbox_dir, name)


def is_marked(inbox: Inbox, name: str) -> bool:
    """Whether a message has a mark of any kind. Readers ask this first, since it loads and reads nothing."""
    return os.access(f"{inbox.mailbox_dir}/inbox/marks/{id_of(name)}.json", os.F_OK)


def marked_names(inbox: Inbox) -> set[str]:
    """As `is_marked`, for a whole box at once."""
    directory = f"{inbox.mailbox_dir}/inbox/marks"
    files = os.listdir(directory) if fs.is_dir(directory) and os.access(directory, os.R_OK) else []
    return {f"{file.removesuffix('.json')}.md" for file in files}


def put_back(inbox: Inbox, source: str, name: str) -> None:
    """Make mail unread again, unless it was cancelled or passed on meanwhile. The caller has the mailbox lock."""
    if is_called_off(inbox, name):
        withdraw(inbox.mailbox_dir, source, name)
    else:
        settle(source, inbox.new, name)


def withdraw_unread(inbox: Inbox, name: str) -> None:
    """For unread mail that has expired, or was called off.

    Called-off mail is unread if its canceller was killed halfway, or if a program that knows no marks gave it back.
    """
    try:
        with inbox.lock():
            withdraw(inbox.mailbox_dir, f"{inbox.new}/{name}", name)
    except (OSError, AmqError):
        pass  # Its header or its mark says so, and the next reader passes it over too.


def finish(inbox: Inbox, entry: Held, message_id: str, sender: str, thread: str, *, by_person: bool) -> None:
    """File a message as read. The caller has the mailbox lock.

    The receipt comes first: a crash in between repeats the message, where the other order would leave its
    sender waiting for ever.
    """
    try:
        if inbox.must_check_receipts:
            layout.real_dir(f"{inbox.mailbox_dir}/receipts")
        receipts.write(inbox.mailbox_dir, "drained", message_id, sender, thread)
    except (OSError, AmqError) as error:
        reason = describe(error)
        inbox.warn(f"the sender gets no receipt for {message_id}: {reason}")
    try:
        settle(entry.path, inbox.cur, entry.name)
    except FileNotFoundError:
        settle(entry.path, layout.make_box(inbox.mailbox_dir, "inbox/cur"), entry.name)
    if by_person:
        _note_as_read(inbox.mailbox_dir, entry.name)


def _note_as_read(mailbox_dir: str, name: str) -> None:
    from amq.mail.mailbox import by_person  # Here, since most mail is between agents.

    by_person.note_as_read(mailbox_dir, name)


def fail(inbox: Inbox, entry: Held, how: str, *, dead: bool = False) -> bool:
    """End a lease that was not acked. True if the message went to the DLQ. The caller has the mailbox lock."""
    tries = entry.attempt - attempts.last(inbox.mailbox_dir, entry.name).forgiven
    goes_to_dlq = (dead or tries >= attempts.LIMIT) and not is_called_off(inbox, entry.name)
    if goes_to_dlq:
        from amq.mail.mailbox.dlq import bury

        try:
            header = message.load(entry.path, entry.name, body=False).header
        except message.Corrupt:
            header = {}  # Its bytes are kept all the same, under the id in its name.
        reason, detail = "rejected" if dead else "max_attempts", f"lease {entry.attempt} {how}"
        bury(inbox, entry, header.get("id", id_of(entry.name)), header, reason, detail)
    try:
        attempts.note(inbox.mailbox_dir, entry.name, entry.attempt, how, forgive=goes_to_dlq)
    except OSError as error:
        inbox.warn(f"a failed attempt at {id_of(entry.name)} was not counted: {describe(error)}")
    if not goes_to_dlq:
        put_back(inbox, entry.path, entry.name)
    return goes_to_dlq


def _expire(inbox: Inbox, entries: list[Held]) -> list[Held]:
    """End the leases that have run out. Returns the others."""
    still_held = []
    for entry in entries:
        try:
            if not entry.expired():
                still_held.append(entry)
                continue
            with inbox.lock():
                if fs.exists(entry.path):
                    fail(inbox, entry, "expired")
        except (OSError, AmqError) as error:
            inbox.warn(f"the expired lease on {id_of(entry.name)} could not be ended yet: {describe(error)}")
            still_held.append(entry)
    return still_held


def empty(inbox: Inbox, holder: str) -> None:
    """Return all that a reader's directory holds. The caller has that directory's lock."""
    if boxes.held_in(holder):
        with inbox.lock():
            for entry in boxes.held_in(holder):
                put_back(inbox, entry.path, entry.name)


def recover(inbox: Inbox, *, leases: bool = True) -> list[Held]:
    """Put back the mail of readers that died, and of `leases` that ran out. Returns the mail that is still held."""
    still_held: list[Held] = []
    for holder in boxes.holders(inbox.mailbox_dir):
        entries: list[Held] = []
        try:
            if holder.endswith(boxes.LEASED):
                if leases:
                    entries = boxes.held_in(holder)
                    still_held += _expire(inbox, entries)
            elif entries := boxes.held_in(holder):
                with fs.Lock(holder, wait=False):
                    empty(inbox, holder)
        except BlockingIOError:  # Its reader is alive.
            still_held += entries
        except OSError as error:
            inbox.warn(f"held mail could not be put back yet: {describe(error)}")
            still_held += entries
    return still_held


def open_holder(inbox: Inbox) -> tuple[str, fs.Lock]:
    """The first numbered directory that no living reader has, and its lock.

    The directories are reused, so a reader rarely has to create and sync one.
    """
    number = 0
    while True:
        holder = layout.make_box(inbox.mailbox_dir, f"inbox/held/{number}")
        try:
            if not os.access(holder, os.R_OK | os.W_OK | os.X_OK) and os.access(inbox.held, os.W_OK):
                raise BlockingIOError  # Another user's, such as root's in a container.
            lock = fs.Lock(holder, wait=False)
        except BlockingIOError:
            number += 1
            continue
        try:
            empty(inbox, holder)
        except BaseException:
            lock.release()
            raise
        return holder, lock
