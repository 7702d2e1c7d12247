"""Choose where the entries of a root or a tree come from: the index if it pays and works, and otherwise the files."""

from __future__ import annotations

import os

from amq.base.errors import AmqError, describe
from amq.mail.mailbox import boxes
from amq.queue import layout
from amq.search.entries import Entry, columns
from amq.search.summaries import Conversations, summarize

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import TypeVar

    from amq.base.cache import TimeBudget
    from amq.queue.roots import Root
    from amq.search.index import Index
    from amq.search.summaries import ThreadSummary

    T = TypeVar("T")

_MANY_MESSAGES = 1000
_MANY_ROOTS = 10


def is_large(places: Sequence[Root]) -> bool:
    """Whether there is much mail. Counting stops as soon as that is known."""
    if len(places) > _MANY_ROOTS:
        return True
    count = 0
    for place in places:
        for handle in layout.handles(place.path):
            for box in ("new", "cur", "sent"):
                try:
                    with os.scandir(f"{layout.mailbox(place.path, handle)}/{boxes.PATHS[box]}") as files:
                        for _ in files:
                            count += 1
                            if count > _MANY_MESSAGES:
                                return True
                except OSError:
                    continue  # Whoever goes on to read the box reports that.
    return False


class FileScan:
    """Gives the same answers as an `Index`, by reading every header.

    A caller that reports unreadable files itself turns `warns` off.
    """

    def __init__(self, places: Sequence[Root], *, warns: bool) -> None:
        self._places, self._warns = places, warns
        self._warned: set[str] = set()
        self._links: dict[tuple[str, str], set[str]] = {}  # By thread and session, as far as they have been read.
        self.conversations = Conversations(lambda thread, session: self._links.get((thread, session), ()))

    def _warn(self, warning: str) -> None:
        """Once, although one answer may take several scans."""
        if self._warns and warning not in self._warned:
            self._warned.add(warning)
            self._places[0].ctx.warn(warning)

    def _copies(self, root: Root, thread: str, id: str) -> Iterator[Entry]:
        for handle in layout.handles(root.path):
            for box in boxes.ALL:
                try:
                    for name, _, header in boxes.headers(layout.mailbox(root.path, handle), box, self._warn):
                        if thread in ("", header["thread"]) and (id in header["id"] or id in name):
                            yield Entry((*columns(header), root.session, handle, box, name))
                except (AmqError, OSError) as error:
                    self._warn(f"skipped {describe(error)}")

    def _note_links(self, entries: list[Entry]) -> None:
        sessions_with: dict[tuple[str, str, str], set[str]] = {}
        for entry in entries:
            if entry.route:
                sessions_with.setdefault((entry.thread, entry.at, entry.id), set()).add(entry.session)
        for (thread, _, _), sessions in sessions_with.items():
            for session in sessions:
                self._links.setdefault((thread, session), set()).update(sessions)

    def entries(self, thread: str = "", words: str = "", mention: str = "") -> Iterator[Entry]:
        """One for each copy of each message, newest first. Only an index can narrow them down by `words`.

        Of the mail that may `mention` an id, this gives only that which has it. Ask for a thread's entries before its
        `conversations`.
        """
        entries = [entry for place in self._places for entry in self._copies(place, thread, mention)]
        self._note_links(entries)
        # By time and id, and then by where the copy is.
        return iter(sorted(entries, key=lambda entry: (entry.row[:2], entry.row[-4:]), reverse=True))

    def threads(self, limit: int) -> list[ThreadSummary]:
        return summarize(self.entries(), self.conversations)[: limit or None]

    def look_for_edits(self, since: str = "") -> None:
        """There can be none, since it has just read the files."""


def from_index(
    places: Sequence[Root],
    use: Callable[[Index], T],
    budget: TimeBudget | None = None,
    *,
    words: str | None = None,
    thorough: bool = False,
) -> T | None:
    """What `use` makes of the index, or None if the caller should read the files instead.

    A small tree gets an index only for a search, which passes `words`, even if they are empty.
    `thorough` checks every file, as is always done in a small tree, and not only those in folders that have changed.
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
        return None  # The files have the same answer.


def query(
    places: Sequence[Root],
    use: Callable[[Index | FileScan], T],
    budget: TimeBudget | None = None,
    *,
    words: str | None = None,
    thorough: bool = False,
) -> T:
    """What `use` makes of one root, or of all the roots of a tree. If the index fails, it is called a second time."""
    answer = from_index(places, use, budget, words=words, thorough=thorough)
    return use(FileScan(places, warns=True)) if answer is None else answer
