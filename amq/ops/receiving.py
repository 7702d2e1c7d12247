"""Take mail. It counts as read only once the front end has shown it, and says so by `Reader.shown`."""

from __future__ import annotations

import time

from amq.base import codec, fs
from amq.base.errors import AmqError, NotFoundError
from amq.mail.mailbox import boxes
from amq.mail.mailbox.inbox import Filter
from amq.mail.receive import budget as budget
from amq.mail.receive.backlog import Backlog as Backlog
from amq.mail.receive.receiving import Reader as Reader
from amq.mail.receive.receiving import Reject as Reject

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from contextlib import AbstractContextManager

    from amq.base.message import Message
    from amq.mail.mailbox.boxes import Held
    from amq.mail.mailbox.inbox import Inbox

HEADER = "/header"  # Asked for in place of an attachment, whose name never has a slash.


def unread(
    *, sender: str = "", thread: str = "", kind: str = "", labels: Sequence[str] = (), peek: bool = False
) -> Backlog:
    """The mail to receive, urgent first and then oldest. With `peek`, it stays unread."""
    wanted = Filter(sender=sender, thread=thread, kind=kind, labels=labels)
    return Backlog(wanted.matches if wanted.is_set else None, peek=peek)


def receive(
    reader: Reader,
    backlog: Backlog,
    show: Callable[[Message], None],
    report: Callable[[list[Reject]], None],
    *,
    wait: float | None = 0,
    limit: int = 0,
    lease: float = 0,
    fits: Callable[[Message], bool] | None = None,
    give_up: Callable[[], bool] = bool,
    lock: AbstractContextManager[object] | None = None,
) -> int:
    """Pass up to `limit` messages (0 is all) to `show`, after waiting so long for the first (None is for ever).

    After each look, `report` gets the files that were no usable messages. Threads that share a backlog pass a `lock`.
    Returns how many were shown.
    """
    count = 0

    def look() -> bool:
        nonlocal count
        while not (count or give_up()) and backlog.refresh(reader):
            for found in backlog.receive(reader, limit=limit, lease=lease, fits=fits):
                show(found)
                count += 1
        rejects, backlog.rejects = backlog.rejects, []
        report(rejects)
        return bool(count) or give_up()

    def look_alone() -> bool:
        assert lock
        with lock:
            return look()

    reader.wait(look_alone if lock else look, wait)
    return count


def follow(
    reader: Reader,
    backlog: Backlog,
    show: Callable[[Message], None],
    report: Callable[[list[Reject]], None],
    *,
    timeout: float | None,
    limit: int = 0,
    lease: float = 0,
) -> None:
    """As `receive`, but message by message, until there have been `limit` or the time is up."""
    deadline = time.monotonic() + (timeout or 0)
    count = 0
    while receive(reader, backlog, show, report, wait=timeout, limit=1, lease=lease):
        count += 1
        if timeout is not None:
            timeout = deadline - time.monotonic()
        if count == limit or (timeout is not None and timeout <= 0):
            return


def unshow(inbox: Inbox, shown: list[Held]) -> None:
    """Make mail unread again whose reader turns out not to have used it."""
    from amq.mail.mailbox import holding

    holding.undo(inbox, shown)


def check_id(id: str) -> None:
    boxes.file_name(id)


def read(reader: Reader, id: str) -> Message | Reject:
    """One message. It is taken if it is unread; held and read ones are only shown."""
    from amq.mail.receive import draining

    return draining.read(reader, id)


def mark_as_read(inbox: Inbox, id: str) -> None:
    """For mail that its reader has seen elsewhere."""
    with Reader(inbox) as reader:
        read(reader, id)
        reader.shown(touch=False)


def usable(id: str, found: Message | Reject) -> Message:
    if isinstance(found, Reject):
        raise AmqError(f"{id} is not a usable message ({found.error}); see `amq dlq list`")
    return found


def save_attachments(inbox: Inbox, found: Message, directory: str) -> tuple[list[str], Exception | None]:
    """The paths that were written, and the failure if there were others."""
    from amq.mail.mailbox import attachments

    return attachments.save(inbox.root.ctx, inbox.root.path, found, directory)


def fetch(inbox: Inbox, name: str) -> Message:
    """One of this mailbox's messages by its file name, left as it is."""
    return boxes.fetch(inbox.mailbox_dir, name, ("new", "held", "cur"))[1]


def attachment_part(inbox: Inbox, id: str, name: str, offset: int, length: int) -> tuple[bytes, int]:
    """Some checked bytes of an attachment, and its whole size. A message's only attachment needs no name."""
    from amq.mail.mailbox import attachments

    found = fetch(inbox, boxes.resolve(inbox.mailbox_dir, id))
    if name == HEADER:
        header = codec.dumps(found.header, indent=False)
        return header[offset : offset + length], len(header)
    entries = found.attachments
    named = [entry for entry in entries if entry["name"] == name or (not name and len(entries) == 1)]
    if not named:
        names = ", ".join(entry["name"] for entry in entries)
        raise NotFoundError(f"name one of the attachments of {id}: {names}" if names else f"{id} has no attachments")
    _, path = attachments.verified(inbox.root.path, named[0])
    size = named[0]["size"]
    return next(fs.chunks(path, start=min(offset, size)), b"")[:length], size
