"""One line about each message in a root: from the index if that works, and otherwise from the files."""

from __future__ import annotations

import os

from amq import clock, message
from amq.core import boxes, layout
from amq.errors import AmqError, describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import TypeVar

    from amq.codec import Json
    from amq.core.roots import Root
    from amq.message import Message

    T = TypeVar("T")

_LARGE_DIRECTORY = 1 << 16  # Bytes; about a thousand names.


def columns(header: Json) -> tuple[str, ...]:
    get, sender = header.get, message.author(header)
    about = (header["id"], header["thread"], sender, get("subject", ""), header["created"], get("kind", ""))
    return (clock.sortable(header["created"]), *about, " ".join(header["to"]), "\0".join(get("labels", ())))


class Entry:
    """`columns` of a message, and where one copy of it was seen."""

    __slots__ = ("at", "author", "box", "created", "handle", "id", "kind", "labels", "name", "subject", "thread", "to")

    def __init__(self, row: tuple[str, ...]) -> None:
        self.at, self.id, self.thread, self.author, self.subject, self.created, self.kind = row[:7]
        self.to, self.labels, self.handle, self.box, name = row[7:]
        self.name = os.fsdecode(name)

    def origin(self, prefix: str = "") -> Json:
        sender, _, project = self.author.partition("@")
        return {f"{prefix}from": sender} | ({f"{prefix}from_project": project} if project else {})

    @property
    def sender(self) -> str:
        return self.author.partition("@")[0]

    def load(self, root: Root, *, body: bool = True) -> Message | None:
        return fetch(root, self.handle, self.box, self.name, body=body)


def fetch(root: Root, handle: str, box: str, name: str, *, body: bool = True) -> Message | None:
    """A message that was in this box a moment ago. None if it has gone or gone bad since."""
    agent = layout.mailbox(root.path, handle)
    try:
        try:
            return message.load(f"{agent}/{boxes.PATHS[box]}/{name}", name, body=body)
        except FileNotFoundError:
            return boxes.fetch(agent, name, ("new", "held", "cur"))[1]
    except (AmqError, OSError):
        return None


def is_settled(changed_ns: int, now_ns: int) -> bool:
    """Whether a later change would get another time. File systems count in ticks, some in whole seconds."""
    return now_ns - changed_ns > (50_000_000 if changed_ns % 10**9 else 2 * 10**9)


def is_large(root: Root) -> bool:
    """A guess from the size of the directories. It decides only which way is faster."""
    for handle in layout.handles(root.path):
        for box in ("new", "cur", "sent"):
            try:
                if os.lstat(f"{layout.mailbox(root.path, handle)}/{boxes.PATHS[box]}").st_size > _LARGE_DIRECTORY:
                    return True
            except OSError:
                continue
    return False


def _scan(root: Root, thread: str) -> Iterator[tuple[str, ...]]:
    for handle in layout.handles(root.path):
        for box in boxes.ALL:
            try:
                for name, _, header in boxes.headers(layout.mailbox(root.path, handle), box, root.ctx.warn):
                    if thread in ("", header["thread"]):
                        yield (*columns(header), handle, box, name)
            except (AmqError, OSError) as error:
                root.ctx.warn(f"skipped {describe(error)}")


def query(
    root: Root, use: Callable[[Iterable[Entry]], T], *, thread: str = "", words: str = "", cached: bool = True
) -> T:
    """Call `use` with an entry for each copy of each message, newest first. It may be called a second time.

    `words` is an FTS5 query that may leave out entries that cannot match it.
    """
    if cached:
        try:
            from amq.core import index
        except ImportError:
            pass  # A Python without SQLite.
        else:
            try:
                return index.query(root, lambda rows: use(map(Entry, rows)), thread, words)
            except index.Unusable:
                pass
    rows = sorted(_scan(root, thread), key=lambda row: (row[:2], row[-3:]))
    return use(map(Entry, reversed(rows)))
