"""One line about each message in a root or a tree: from the index if that works, and otherwise from the files."""

from __future__ import annotations

import os

from amq.base.errors import AmqError, describe
from amq.mail.mailbox import boxes
from amq.queue import layout
from amq.search import threads
from amq.search.entries import Entry, columns

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import TypeVar

    from amq.queue.roots import Root
    from amq.search.index import Index
    from amq.search.threads import Thread
    from amq.search.time_budget import TimeBudget

    T = TypeVar("T")

_EMPTY_DIRECTORY = 4096  # Bytes, at most.
_LARGE = 1 << 16  # Bytes of directories; about a thousand names.
_MANY_ROOTS = 10


def is_large(places: Sequence[Root]) -> bool:
    """A guess from the size of the directories."""
    if len(places) > _MANY_ROOTS:
        return True
    size = 0
    for mailbox_dir in (layout.mailbox(place.path, each) for place in places for each in layout.handles(place.path)):
        for box in ("new", "cur", "sent"):
            try:
                size += max(0, os.lstat(f"{mailbox_dir}/{boxes.PATHS[box]}").st_size - _EMPTY_DIRECTORY)
            except OSError:
                continue
        if size > _LARGE:
            return True
    return False


class Files:
    """Answers as an `Index` does, by reading every header."""

    def __init__(self, places: Sequence[Root]) -> None:
        self._places = places

    def _rows(self, root: Root, thread: str) -> Iterator[tuple[str, ...]]:
        for handle in layout.handles(root.path):
            for box in boxes.ALL:
                try:
                    for name, _, header in boxes.headers(layout.mailbox(root.path, handle), box, root.ctx.warn):
                        if thread in ("", header["thread"]):
                            yield (*columns(header), root.session, handle, box, name)
                except (AmqError, OSError) as error:
                    root.ctx.warn(f"skipped {describe(error)}")

    def entries(self, thread: str = "", words: str = "") -> Iterator[Entry]:
        """One for each copy of each message, newest first. An FTS5 query in `words` may leave out what cannot match."""
        rows = [row for place in self._places for row in self._rows(place, thread)]
        return map(Entry, sorted(rows, key=lambda row: (row[:2], row[-4:]), reverse=True))

    def threads(self, limit: int) -> list[Thread]:
        return threads.summed_up(self.entries())[: limit or None]


def from_index(
    places: Sequence[Root],
    use: Callable[[Index], T],
    budget: TimeBudget | None = None,
    *,
    words: str | None = None,
    thorough: bool = False,
) -> T | None:
    """None if there is no cache to be had. Without `words`, even empty ones, also if the files are as quick.

    `thorough` looks at every file, as is always done in a small tree, and not only at those in folders that changed.
    """
    is_small = not is_large(places)
    if is_small and words is None:
        return None
    try:
        from amq.search import index
    except ImportError:
        return None  # A Python without SQLite.
    try:
        return index.query(places, use, words=bool(words), thorough=is_small or thorough, budget=budget)
    except index.Unusable:
        return None


def query(
    places: Sequence[Root],
    use: Callable[[Index | Files], T],
    budget: TimeBudget | None = None,
    *,
    words: str | None = None,
    thorough: bool = False,
) -> T:
    """`places` are one root, or all of a tree. `use` may be called a second time."""
    found = from_index(places, use, budget, words=words, thorough=thorough)
    return use(Files(places)) if found is None else found
