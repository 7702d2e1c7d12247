"""One line about a message: what the index stores, and what a scan of the files gives."""

from __future__ import annotations

import os

from amq.base import clock, message, text
from amq.base.errors import AmqError
from amq.mail.mailbox import boxes
from amq.queue import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.queue.roots import Root

COLUMNS = "at, id, thread, sender, subject, created, kind, recipients, labels"


def columns(header: Json) -> tuple[str, ...]:
    get, sender = header.get, message.author(header)
    if forwarder := message.forwarder(header):
        sender = f"{forwarder}\0{sender}"
    about = (header["id"], header["thread"], sender, get("subject", ""), header["created"], get("kind", ""))
    return (clock.sortable(header["created"]), *about, " ".join(header["to"]), "\0".join(get("labels", ())))


class Entry:
    """`columns` of a message, and where one copy of it was seen."""

    def __init__(self, row: tuple[str, ...]) -> None:
        self.row = row
        self.at, self.id, self.thread, senders, self.subject, self.created, self.kind = row[:7]
        self.forwarder, _, self.author = senders.rpartition("\0")
        self.to, self.labels, session, self.handle, self.box, name = row[7:]
        self.session, self.name = os.fsdecode(session), os.fsdecode(name)

    def origin(self, prefix: str = "") -> Json:
        sender, _, project = self.author.partition("@")
        header = {"from": sender, "from_project": project, "forwarded_by": self.forwarder}
        row = message.summary(header, ("from",), ("from_project", "forwarded_by"))
        return {f"{prefix}{key}": value for key, value in row.items()}

    def is_from(self, wanted: str) -> bool:
        return message.is_from(self.forwarder or self.author, wanted, is_forward=bool(self.forwarder))

    def load(self, root: Root, *, body: bool = True) -> Message | None:
        return fetch(root, self.handle, self.box, self.name, body=body)


def fetch(root: Root, handle: str, box: str, name: str, *, body: bool = True) -> Message | None:
    """A message that was in this box a moment ago. None if it has gone or gone bad since."""
    if not text.is_name(handle) or box not in boxes.PATHS or "/" in name:
        return None  # A forged index must not lead out of the queue.
    mailbox_dir = layout.mailbox(root.path, handle)
    try:
        try:
            return message.load(f"{mailbox_dir}/{boxes.PATHS[box]}/{name}", name, body=body)
        except FileNotFoundError:
            return boxes.fetch(mailbox_dir, name, ("new", "held", "cur"))[1]
    except (AmqError, OSError):
        return None
