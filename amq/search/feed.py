"""All traffic as one feed: the latest messages, then each new one, once. Nothing is marked as read."""

from __future__ import annotations

import os
import time

from amq.base.errors import AmqError, describe
from amq.mail.mailbox import boxes
from amq.mail.receive import waiting
from amq.queue import layout, memo, tree
from amq.search import search
from amq.search.entries import Entry, columns, fetch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from amq.base.message import Message
    from amq.queue.roots import Root
    from amq.search.search import Criteria
    from amq.search.time_budget import TimeBudget


def latest(
    root: Root, criteria: Criteria, limit: int, *, all_sessions: bool = False, budget: TimeBudget | None = None
) -> list[tuple[Root, Entry]]:
    """The newest `limit` messages (0 is all), oldest first."""
    hits = search.search(root, None, criteria, limit, all_sessions=all_sessions, budget=budget)
    return [(hit.root, hit.entry) for hit in reversed(hits)]


def _changed_at(path: str) -> int:
    try:
        return os.lstat(path).st_mtime_ns
    except OSError:
        return 0


class Follower:
    """Knows mail by its file name and not its date, so that a late or back-dated message is still news."""

    def __init__(self, root: Root, criteria: Criteria, *, all_sessions: bool = False) -> None:
        self._root, self._criteria, self._all = root, criteria, all_sessions
        self._stamps: dict[str, int] = {}
        self.known: set[str] = set()
        self.known.update(name for *_, name in self._unknown())

    def _unknown(self) -> Iterator[tuple[Root, str, str, str]]:
        for place in tree.places(self._root, self._all):
            for handle in layout.handles(place.path):
                mailbox_dir = layout.mailbox(place.path, handle)
                for box in boxes.ALL:
                    stamp = _changed_at(path := f"{mailbox_dir}/{boxes.PATHS[box]}")
                    if box != "held" and self._stamps.get(path) == stamp:
                        continue
                    self._stamps[path] = stamp if memo.is_settled(stamp, time.time_ns()) else -1
                    try:
                        names = [name for name, _ in boxes.files(mailbox_dir, box) if name not in self.known]
                    except (AmqError, OSError) as error:
                        place.ctx.warn(f"skipped {describe(error)}")
                        continue
                    yield from ((place, handle, box, name) for name in names)

    def _news(self) -> list[tuple[Root, Entry]]:
        news = []
        for place, handle, box, name in self._unknown():
            if found := fetch(place, handle, box, name, body=False):
                self.known.add(name)
                entry = Entry((*columns(found.header), place.session, handle, box, name))
                if self._criteria.thread in ("", entry.thread):
                    news += [(place, entry) for entry in self._criteria.pick([entry])]
            else:  # Its writer may not have finished.
                self._stamps[f"{layout.mailbox(place.path, handle)}/{boxes.PATHS[box]}"] = -1
        return sorted(news, key=lambda pair: (pair[1].at, pair[1].id))

    def __iter__(self) -> Iterator[tuple[Root, Message]]:
        while True:
            watched = [path for path in self._stamps if path.endswith(("/new", "/sent")) and os.path.isdir(path)]
            for place, entry in waiting.until(self._news, watched, 30) or ():
                if found := entry.load(place):
                    yield place, found
