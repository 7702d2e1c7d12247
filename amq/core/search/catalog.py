"""One line about each message in a root: from the index if that works, and otherwise from the files."""

from __future__ import annotations

import os

from amq.core.mailbox import boxes
from amq.core.search.entries import Entry, columns
from amq.core.tree import layout
from amq.errors import AmqError, describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import TypeVar

    from amq.core.tree.roots import Root

    T = TypeVar("T")

_LARGE_DIRECTORY = 1 << 16  # Bytes; about a thousand names.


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
            from amq.core.search import index
        except ImportError:
            pass  # A Python without SQLite.
        else:
            try:
                return index.query(root, lambda rows: use(map(Entry, rows)), thread, words)
            except index.Unusable:
                pass
    rows = sorted(_scan(root, thread), key=lambda row: (row[:2], row[-3:]))
    return use(map(Entry, reversed(rows)))
