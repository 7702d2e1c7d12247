"""Search, and the views over every mailbox that share its index."""

from __future__ import annotations

from amq.queue import roots
from amq.search import search as index
from amq.search.search import Criteria as Criteria
from amq.search.search import Hit as Hit
from amq.search.search import instant_of as instant_of
from amq.search.time_budget import TimeBudget as TimeBudget
from amq.search.words import Query as Query

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.queue.roots import Root


def query(root: Root, text: str) -> Query:
    return Query(text, lambda path: roots.below(root.project_dir, path))


def search(
    root: Root,
    query: Query,
    criteria: Criteria,
    limit: int,
    *,
    all_sessions: bool = False,
    budget: TimeBudget | None = None,
) -> list[Hit]:
    """The newest messages that match, up to `limit`; 0 is all."""
    return index.search(root, query, criteria, limit, all_sessions=all_sessions, budget=budget)


def threads(
    root: Root, criteria: Criteria, limit: int, *, all_sessions: bool = False, budget: TimeBudget | None = None
) -> list[Json]:
    """Conversations, the latest to be active first."""
    return index.threads(root, criteria, limit, all_sessions=all_sessions, budget=budget)


def tail(
    root: Root, criteria: Criteria, limit: int, *, all_sessions: bool = False, follow: bool = False
) -> Iterator[tuple[Root, Message] | None]:
    """The latest mail, oldest first, each with its root. Then None, and with `follow` each new message, for ever."""
    from amq.search import feed

    follower = feed.Follower(root, criteria, all_sessions=all_sessions) if follow else None
    entries = feed.latest(root, criteria, limit, all_sessions=all_sessions)
    for place, entry in entries:
        if found := entry.load(place):
            yield place, found
    yield None
    if follower:
        follower.known.update(entry.name for _, entry in entries)
        yield from follower
