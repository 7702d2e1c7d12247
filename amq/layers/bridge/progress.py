"""Follow the mail that has come in, until its sender has noted that it is done."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

import amq
from amq import layer
from amq.layers.bridge.envelope import Mail, News
from amq.layers.bridge.record import DONE, Record

Box = tuple[str, str]
_SEARCH = 10.0


@dataclass(slots=True)
class _Item:
    project: str
    state: str
    facts: dict[str, str] = field(default_factory=dict)


class Progress:
    def __init__(
        self, queue: layer.Queue, record: Record, projects: Collection[str], watch: Callable[[str, Box], None]
    ) -> None:
        """`watch` is given each directory whose changes call for a `look` into a mailbox."""
        self._queue, self._record, self._watch = queue, record, watch
        self._open: dict[Box, dict[str, _Item]] = defaultdict(dict)
        self._next_search: dict[Box, float] = {}
        self._places = {"": queue}
        for session, handle, id, project, told in record.unsettled():
            if project in projects:
                self._items((session, handle))[id] = _Item(project, told)

    def place(self, session: str) -> layer.Queue:
        """Raises NotFoundError for what is not a session, such as `meta` or a symlink."""
        if session and session not in self._queue.sessions():
            raise amq.NotFoundError(session)
        if session not in self._places:
            self._places[session] = self._queue.sibling(session)
        return self._places[session]

    def _items(self, box: Box) -> dict[str, _Item]:
        if box not in self._open:
            self._watch(f"{self._queue.base}/{box[0]}/agents/{box[1]}/inbox/cur", box)
        return self._open[box]

    def follow(self, project: str, batch: Sequence[Mail]) -> None:
        for mail in batch:
            self._items(mail[:2])[mail.id] = _Item(project, "queued")

    def mailboxes(self) -> list[Box]:
        return [box for box, items in self._open.items() if items]

    def look(self, box: Box) -> Iterator[tuple[str, News]]:
        """What has changed in a mailbox, and the project to tell."""
        items = {id: item for id, item in self._open[box].items() if item.state != DONE}
        try:
            place = self.place(box[0])
            unread = {name.removesuffix(".md") for name, _ in place.files(box[1], "new")} if items else set()
            # A session may only have been moved away for a while. But looking for what has gone is costly.
            if thorough := time.monotonic() > self._next_search.get(box, 0):
                self._next_search[box] = time.monotonic() + _SEARCH
            moved = [
                id
                for id, item in items.items()
                if (item.state != "queued" if id in unread else thorough or item.state != "missing")
            ]
            found = place.states(box[1], moved) if moved else {}
        except amq.NotFoundError:
            found = {id: {"state": "missing"} for id in items}
        for id, facts in found.items():
            if (state := facts.pop("state")) != (item := items[id]).state:
                item.state, item.facts = state, facts
                yield item.project, News(*box, id, state, facts)

    def latest(self, project: str, session: str, handle: str, id: str) -> News | None:
        item = self._open.get((session, handle), {}).get(id)
        return News(session, handle, id, item.state, item.facts) if item and item.project == project else None

    def noted(self, project: str, echoes: Sequence[News]) -> list[News]:
        """Returns what must be told again, because an older state has arrived after it."""
        pairs = [(echo, now) for echo in echoes if (now := self.latest(project, *echo[:3]))]
        self._record.tell(agreed := [now for echo, now in pairs if echo.state == now.state])
        for news in agreed:
            if news.state == DONE:
                self._open[news[:2]].pop(news.id, None)
        return [now for echo, now in pairs if echo.state != now.state]
