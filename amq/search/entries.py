"""The few facts about a message, and about a thread, that lists need. The index or a scan of the files gives them."""

from __future__ import annotations

from amq.base import clock, message, text
from amq.base.address import Address
from amq.base.errors import AmqError
from amq.mail.mailbox import boxes
from amq.queue import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.queue.roots import Root

COLUMNS = "at, id, thread, sender, subject, created, kind, recipients, labels"


def columns(header: Json) -> tuple[str, ...]:
    """The values for `COLUMNS`. `at` is the time in a form that sorts."""
    sender = message.author(header)
    if forwarder := message.forwarder(header):
        sender = f"{forwarder}\0{sender}"
    return (
        clock.sortable(header["created"]),
        header["id"],
        header["thread"],
        sender,
        header.get("subject", ""),
        header["created"],
        header.get("kind", ""),
        " ".join(header["to"]),
        "\0".join(header.get("labels", ())),
    )


class Entry:
    """One copy of a message. `row` has its `COLUMNS`, and then the copy's session, handle, box and file name."""

    def __init__(self, row: tuple[str, ...]) -> None:
        self.row = row
        self.at, self.id, self.thread, senders, self.subject, self.created, self.kind = row[:7]
        self.forwarder, _, self.author = senders.rpartition("\0")
        self.to, self.labels, self.session, self.handle, self.box, self.name = row[7:13]

    def origin(self, prefix: str = "") -> Json:
        """The JSON keys that say who wrote it."""
        author = Address.parse(self.author)
        header = {"from": author.handle, "from_project": author.project, "forwarded_by": self.forwarder}
        keys = message.summary(header, ("from",), ("from_project", "forwarded_by"))
        return {f"{prefix}{key}": value for key, value in keys.items()}

    def is_from(self, wanted: str) -> bool:
        return message.is_from(self.forwarder or self.author, wanted, is_forward=bool(self.forwarder))

    def load(self, root: Root, *, body: bool = True) -> Message | None:
        return fetch(root, self.handle, self.box, self.name, body=body)


def fetch(root: Root, handle: str, box: str, name: str, *, body: bool = True) -> Message | None:
    """A message that was in this box a moment ago. None if it has gone or gone bad since."""
    if not text.is_name(handle) or box not in boxes.PATHS or "/" in name or "\0" in name:
        return None  # A forged index must not lead out of the queue.
    mailbox_dir = layout.mailbox(root.path, handle)
    try:
        try:
            return message.load(f"{mailbox_dir}/{boxes.PATHS[box]}/{name}", name, body=body)
        except FileNotFoundError:  # A reader has moved it on.
            return boxes.fetch(mailbox_dir, name, ("new", "held", "cur"))[1]
    except (AmqError, OSError):
        return None  # Whoever listed the box has warned of files that cannot be read.


class ThreadSummary:
    """`last` is the thread's newest message, and `subject` the first subject that it had."""

    def __init__(self, last: Entry, count: int, subject: str, authors: set[str], recipients: set[str]) -> None:
        self.last = last
        self.count = count
        self.subject = subject
        self.authors = authors
        self.recipients = recipients

    def participants(self, own_project: str) -> list[str]:
        authors = {author.removesuffix(f"@{own_project}") for author in self.authors}
        return sorted(authors | self.recipients)

    def to_json(self, own_project: str) -> Json:
        return {
            "thread": self.last.thread,
            "subject": self.subject,
            "participants": self.participants(own_project),
            "messages": self.count,
            "last_id": self.last.id,
            **self.last.origin("last_"),
            "last_created": self.last.created,
            "session": self.last.session,
        }


def summarize(newest_first: Iterable[Entry]) -> list[ThreadSummary]:
    """The threads of these entries, the latest to be active first."""
    summaries: dict[tuple[str, str], ThreadSummary] = {}
    counted = set()
    for entry in newest_first:
        key = (entry.session, entry.thread)
        if key not in summaries:
            summaries[key] = ThreadSummary(entry, 0, "", set(), set())
        if (key, entry.id) not in counted:
            counted.add((key, entry.id))
            summary = summaries[key]
            summary.count += 1
            summary.subject = entry.subject or summary.subject  # The earliest one stays.
            summary.authors.update(filter(None, (entry.author, entry.forwarder)))
            summary.recipients.update(entry.to.split())
    return list(summaries.values())
