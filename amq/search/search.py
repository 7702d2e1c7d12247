"""`search` and `threads`: read-only views over every mailbox."""

from __future__ import annotations

import time

from amq.base import clock, message
from amq.base.errors import Option, UsageError
from amq.queue import layout, tree
from amq.search import catalog
from amq.search.threads import summed_up
from amq.search.time_budget import TimeBudget
from amq.search.words import Query

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from amq.base.codec import Json
    from amq.queue.roots import Root
    from amq.search.catalog import Files
    from amq.search.entries import Entry
    from amq.search.index import Index

_FIRST_TRY = 0.7  # Seconds in which the newest mail may already give all the hits that are wanted.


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
        self.sender = layout.check_sender(sender)
        self.to = to.strip() and layout.check_handle(to, "recipient")
        self.thread = thread.strip()
        self.kind = message.check_choice("kind", kind, message.KINDS)
        self.labels = {label.strip() for label in labels} - {""}
        self.earliest = "" if since is None else clock.sortable(clock.stamp(instant_of(since)))

    @property
    def is_set(self) -> bool:
        return any(vars(self).values())

    def pick(self, entries: Iterable[Entry]) -> Iterable[Entry]:
        for entry in entries:
            if entry.at < self.earliest:
                return
            if (
                (not self.sender or entry.is_from(self.sender))
                and self.kind in ("", entry.kind)
                and (not self.to or self.to in entry.to.split())
                and (not self.labels or self.labels.issubset(entry.labels.split("\0")))
            ):
                yield entry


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


def _hits(
    roots: list[Root], query: Query | None, criteria: Criteria, limit: int, budget: TimeBudget | None
) -> list[Hit]:
    by_session, words = {root.session: root for root in roots}, query.expression() if query else ""

    def snippet_of(entry: Entry, root: Root) -> str | None:
        if query is None:
            return ""
        return query.excerpt(copy) if (copy := entry.load(root)) else None

    def use(mail: Index | Files) -> list[Hit]:
        found: dict[str, Hit] = {}
        for entry in criteria.pick(mail.entries(criteria.thread, words)):
            root = by_session.get(entry.session)
            if root and entry.id not in found and (snippet := snippet_of(entry, root)) is not None:
                found[entry.id] = Hit(root, entry, snippet)
                if len(found) == limit:
                    break
        return list(found.values())

    hits = catalog.query(roots, use, budget, words=words)
    if query and not hits and not (budget and budget.has_left_work) and catalog.is_large(roots):
        # An edit inside a file leaves its folder's time as it was. Look at every file before saying that none matches.
        hits = catalog.query(roots, use, budget, words=words, thorough=True)
    if budget and budget.horizon < (hits[-1].entry.at if hits and len(hits) == limit else criteria.earliest):
        budget.horizon = ""  # What has not been read yet is too old to matter.
    return hits


def search(
    root: Root,
    query: Query | None,
    criteria: Criteria,
    limit: int,
    *,
    all_sessions: bool = False,
    budget: TimeBudget | None = None,
) -> list[Hit]:
    """The newest messages that match, up to `limit` (0 is all). Each appears once. Without a query, all match."""
    roots = tree.places(root, all_sessions)
    if not budget and (limit or criteria.earliest):
        hits = _hits(roots, query, criteria, limit, first := TimeBudget(_FIRST_TRY))
        if first.is_whole:
            return hits
    return _hits(roots, query, criteria, limit, budget)


def threads(
    root: Root, criteria: Criteria, limit: int, *, all_sessions: bool = False, budget: TimeBudget | None = None
) -> list[Json]:
    """Conversations, the latest to be active first. The figures are of the mail that meets the criteria."""

    def use(mail: Index | Files) -> list[Json]:
        found = summed_up(criteria.pick(mail.entries(criteria.thread))) if criteria.is_set else mail.threads(limit)
        return [thread.row(root.project) for thread in found[: limit or None]]

    return catalog.query(tree.places(root, all_sessions), use, budget=budget)
