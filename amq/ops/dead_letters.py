"""Mail that could not be handled."""

from __future__ import annotations

from amq.base.message import id_of
from amq.mail.mailbox import dlq
from amq.mail.mailbox.dlq import DeadLetter as DeadLetter
from amq.mail.receive.read_receipts import dlq_listing as dlq_listing
from amq.ops.upkeep import Removal
from amq.queue import text_cache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from amq.base.codec import Json
    from amq.mail.mailbox.inbox import Inbox


class Retried:
    def __init__(self, id: str, was_delivered_before: bool) -> None:
        self.id = id
        self.was_delivered_before = was_delivered_before


def listing(inbox: Inbox, box: str = "") -> list[DeadLetter]:
    """Newest first: those in `new` or in `cur`, or by default all."""
    return dlq.letters(inbox.mailbox_dir, inbox.warn, [box] if box else dlq.BOXES)


def read(inbox: Inbox, id: str, show: Callable[[DeadLetter, bytes], None]) -> None:
    """It counts as looked at once `show` has returned."""
    dlq.read(inbox.mailbox_dir, dlq.resolve(inbox.mailbox_dir, id), show)


def retry(inbox: Inbox, id: str, *, force: bool = False) -> Retried:
    name = dlq.resolve(inbox.mailbox_dir, id)
    return Retried(id_of(name), not dlq.retry(inbox, name, force=force))


def retry_all(inbox: Inbox, *, force: bool = False) -> Json:
    return dlq.retry_all(inbox, force=force)


def purge(inbox: Inbox, older_than: float | None) -> Removal:
    paths = dlq.purgeable(inbox.mailbox_dir, older_than)

    def remove() -> int:
        removed = dlq.purge(inbox.mailbox_dir, paths)
        if removed:
            text_cache.forget(inbox.root.base)
        return removed

    return Removal(paths, remove)
