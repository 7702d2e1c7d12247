"""Take mail. It counts as read only once the front end has shown it, and says so by `Reader.shown`."""

from __future__ import annotations

import time

from amq.base import fs
from amq.base.errors import AmqError
from amq.base.message import id_of
from amq.mail.mailbox import boxes, holding, receipts
from amq.mail.mailbox.inbox import Filter
from amq.mail.receive.backlog import Backlog
from amq.mail.receive.reader import Reader, Reject

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from contextlib import AbstractContextManager

    from amq.base.message import Message
    from amq.mail.mailbox.boxes import Held
    from amq.mail.mailbox.inbox import Inbox
    from amq.queue.roots import Root


def _never() -> bool:
    return False


def unread(
    root: Root, *, sender: str = "", thread: str = "", kind: str = "", labels: Sequence[str] = (), peek: bool = False
) -> Backlog:
    """The mail to receive, urgent first and then oldest. With `peek`, it stays unread."""
    wanted = Filter(root, sender=sender, thread=thread, kind=kind, labels=labels)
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
    give_up: Callable[[], bool] = _never,
    lock: AbstractContextManager[object] | None = None,
) -> int:
    """Pass up to `limit` messages (0 is all) to `show`, after waiting so long for the first (None is for ever).

    After each look, `report` gets the files that were no usable messages. Threads that share a backlog pass a `lock`.
    The wait also ends once `give_up` says so. Returns how many were shown.
    """
    count = 0

    def look() -> bool:
        nonlocal count
        while not (count or give_up()) and backlog.refresh(reader):
            for mail in backlog.receive(reader, limit=limit, lease=lease, fits=fits):
                show(mail)
                count += 1
        rejects, backlog.rejects = backlog.rejects, []
        report(rejects)
        return bool(count) or give_up()

    def look_under_the_lock() -> bool:
        assert lock
        with lock:
            return look()

    check = look_under_the_lock if lock else look
    if wait == 0:
        check()  # Without loading the code that watches files.
    elif backlog.wanted:
        reader.wait(check, wait)
    else:
        reader.wait_for_any_mail(check, wait)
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
    """Make mail unread again that was written out, but that its reader says it threw away."""
    from amq.mail.mailbox import by_person

    with inbox.lock():
        for entry in shown:
            lease = boxes.Held(f"{inbox.held}/{boxes.LEASED}", entry.name, entry.attempt, entry.deadline)
            if fs.exists(path := lease.path if entry.attempt else f"{inbox.cur}/{entry.name}"):
                message_id = boxes.id_in(inbox.mailbox_dir, entry.name)
                fs.discard(receipts.path_of(inbox.mailbox_dir, message_id, "drained"))
                by_person.note_as_unread(inbox.mailbox_dir, entry.name)
                holding.put_back(inbox, path, entry.name)


def read(reader: Reader, id: str) -> Message | Reject:
    """One message by id. It is taken if it is unread; held and read ones are only shown."""
    holding.recover(reader.inbox)
    name = boxes.resolve(mailbox_dir := reader.inbox.mailbox_dir, id)
    if boxes.locate(mailbox_dir, name, ("new",)):
        mail = reader.look(name)
        if isinstance(mail, Reject):
            if reader.bury(mail, "new"):
                return mail
        elif mail and reader.take(mail):
            return mail
        reader.check()
        if name in reader.skipped and boxes.locate(mailbox_dir, name, ("new",)):
            raise AmqError(f"message {id_of(name)} cannot be read; see the warning above")
    return boxes.fetch(mailbox_dir, name, ("held", "cur"))[1]


def mark_as_read(inbox: Inbox, id: str) -> None:
    """For mail that its reader has seen elsewhere."""
    with Reader(inbox) as reader:
        read(reader, id)
        reader.shown(touch=False)


def usable(id: str, mail: Message | Reject) -> Message:
    if isinstance(mail, Reject):
        raise AmqError(f"{id} is not a usable message ({mail.error}); see `amq dlq list`")
    return mail


def fetch(inbox: Inbox, name: str) -> Message:
    """One of this mailbox's messages by its file name, left as it is."""
    return boxes.fetch(inbox.mailbox_dir, name, ("new", "held", "cur"))[1]
