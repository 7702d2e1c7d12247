"""`search` and `threads`: read-only views over every mailbox."""

from __future__ import annotations

import time

from amq import clock, message
from amq.core.search import catalog
from amq.core.search.words import Query
from amq.core.tree import layout
from amq.errors import Option, UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from amq.codec import Json
    from amq.core.search.entries import Entry
    from amq.core.tree.roots import Root


def instant_of(since: str | float) -> int:
    if isinstance(since, str):
        if (instant := clock.instant(since) or clock.instant(f"{since}T00:00:00Z")) is not None:
            return instant
        try:
            since = clock.parse_duration(since)
        except ValueError:
            since = -1
    if not 0 <= since < 1e10:
        forms = "{} takes a duration such as 2d, a date such as 2026-01-31, or an RFC 3339 time"
        raise UsageError("", remedy=[Option("since", forms)])
    return time.time_ns() - int(since * 1e9)


class Criteria:
    """Which mail to look at. `since` is a duration, a UTC date, a time, or a number of seconds ago."""

    def __init__(
        self,
        *,
        sender: str = "",
        to: str = "",
        thread: str = "",
        kind: str = "",
        labels: Sequence[str] = (),
        since: str | float | None = None,
    ) -> None:
        self.sender = sender.strip() and layout.check_handle(sender, "sender")
        self.to = to.strip() and layout.check_handle(to, "recipient")
        self.thread = thread.strip()
        self.kind = message.check_choice("kind", kind, message.KINDS)
        self.labels = {label.strip() for label in labels} - {""}
        self.earliest = "" if since is None else clock.sortable(clock.stamp(instant_of(since)))

    def pick(self, entries: Iterable[Entry]) -> Iterable[Entry]:
        for entry in entries:
            if entry.at < self.earliest:
                return
            if (
                self.sender in ("", entry.sender)
                and self.kind in ("", entry.kind)
                and (not self.to or self.to in entry.to.split())
                and (not self.labels or self.labels.issubset(entry.labels.split("\0")))
            ):
                yield entry


def places(root: Root, all_sessions: bool) -> list[Root]:
    root.require()
    if not all_sessions:
        return [root]
    base = type(root)(root.ctx, root.base, root.source, base=root.base)
    return [base, *map(root.in_session, layout.sessions(root.base))]


class Hit:
    """A message that matches. Its body is not kept, since there may be many."""

    def __init__(self, root: Root, entry: Entry, snippet: str) -> None:
        self.root, self.entry, self.snippet = root, entry, snippet

    def row(self) -> Json:
        entry = self.entry
        row = {"id": entry.id, **entry.origin(), "to": entry.to.split(), "thread": entry.thread}
        return row | {
            "subject": entry.subject,
            "created": entry.created,
            "snippet": self.snippet,
            "session": self.root.session,
        }


def _hits(root: Root, query: Query | None, criteria: Criteria, limit: int) -> dict[str, Hit]:
    def snippet_of(entry: Entry) -> str | None:
        if query is None:
            return ""
        return query.excerpt(copy) if (copy := entry.load(root)) else None

    def use(entries: Iterable[Entry]) -> dict[str, Hit]:
        found: dict[str, Hit] = {}
        for entry in criteria.pick(entries):
            if entry.id not in found and (snippet := snippet_of(entry)) is not None:
                found[entry.id] = Hit(root, entry, snippet)
                if len(found) == limit:
                    break
        return found

    return catalog.query(root, use, thread=criteria.thread, words=query.expression() if query else "")


def search(root: Root, query: Query | None, criteria: Criteria, limit: int, *, all_sessions: bool = False) -> list[Hit]:
    """The newest messages that match, up to `limit` (0 is all). Each appears once. Without a query, all match."""
    found: dict[str, Hit] = {}
    for place in places(root, all_sessions):
        found |= _hits(place, query, criteria, limit)
    return sorted(found.values(), key=lambda hit: (hit.entry.at, hit.entry.id), reverse=True)[: limit or None]


class Thread:
    def __init__(self, last: Entry, session: str) -> None:
        self.last, self.session = last, session
        self.ids: set[str] = set()
        self.people: set[str] = set()
        self.subject = ""

    def row(self) -> Json:
        return {
            "thread": self.last.thread,
            "subject": self.subject,
            "participants": sorted(self.people),
            "messages": len(self.ids),
            "last_id": self.last.id,
            **self.last.origin("last_"),
            "last_created": self.last.created,
            "session": self.session,
        }


def _threads(root: Root, criteria: Criteria) -> Iterable[Thread]:
    def use(entries: Iterable[Entry]) -> Iterable[Thread]:
        found: dict[str, Thread] = {}
        for entry in criteria.pick(entries):
            thread = found.get(entry.thread) or found.setdefault(entry.thread, Thread(entry, root.session))
            if entry.id not in thread.ids:
                thread.ids.add(entry.id)
                foreign = entry.author.partition("@")[2] != root.project
                thread.people.update(entry.to.split(), (entry.author if foreign else entry.sender,))
                thread.subject = entry.subject or thread.subject  # Newest first, so the earliest one stays.
        return found.values()

    return catalog.query(root, use, thread=criteria.thread, cached=catalog.is_large(root))


def threads(root: Root, criteria: Criteria, limit: int, *, all_sessions: bool = False) -> list[Thread]:
    """Conversations, the latest to be active first. The figures are of the mail that meets the criteria."""
    found = [thread for place in places(root, all_sessions) for thread in _threads(place, criteria)]
    found.sort(key=lambda thread: (thread.last.at, thread.last.id), reverse=True)
    return found[: limit or None]
