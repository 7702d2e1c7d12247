"""List a mailbox, show a thread, search, and follow all mail. Nothing here marks mail as read."""

from __future__ import annotations

import time

from amq.base import clock, message, text
from amq.base.errors import AmqError, Option, UsageError
from amq.mail.mailbox import boxes
from amq.queue import layout, tree

# The rest of the package is imported where it is used, since `amq list` needs none of it.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence

    from amq.base.cache import TimeBudget
    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.mail.caller import Caller
    from amq.mail.mailbox.inbox import Filter, Inbox
    from amq.queue.roots import Root
    from amq.search.catalog import FileScan
    from amq.search.entries import Entry, ThreadSummary
    from amq.search.index import Index
    from amq.search.words import Query

SHOWN_IF_SET = ("priority", "kind", "labels", "from_project", "forwarded_by")  # Header keys, in a row of a list.
_FIRST_TRY = 0.7  # Seconds in which the newest mail may already give all the hits that are wanted.


def inbox_to_look_at(caller: Caller, session: str | None) -> Inbox:
    from amq.mail.mailbox.inbox import Inbox

    given = (caller.given_me or "").strip()
    me = given if text.is_name(given) else caller.me()  # Old mailboxes may start with a dash.
    return Inbox(caller.own_root(session, look=True), me, strict=caller.strict)


def list_mail(inbox: Inbox, wanted: Filter, *, read: bool, offset: int = 0, limit: int = 0) -> list[Json]:
    """An agent's unread mail or, with `read`, its read mail, oldest first."""
    from amq.mail.mailbox import holding

    if not read:
        holding.recover(inbox)
    listed_boxes = ("cur",) if read else ("new", "held")
    # The rows are built as JSON at once: there may be a hundred thousand, and a record for each would show.
    rows: dict[str, Json] = {}  # By a key that sorts by time, then id, then file name.
    marked = set() if read else holding.marked_names(inbox)
    for box in listed_boxes:
        for name, path, header in boxes.headers(
            inbox.mailbox_dir, box, inbox.warn, inbox.load if inbox.strict else None
        ):
            is_over = ("expires" in header and message.has_expired(header)) or (
                name in marked and holding.is_called_off(inbox, name)
            )
            if is_over and box == "new":
                holding.withdraw_unread(inbox, name)
                continue
            if wanted.is_set and not wanted.matches(header):
                continue
            created = header["created"]
            row = rows[f"{clock.sortable(created)}{header['id']}\0{name}"] = {
                "id": header["id"],
                "from": header["from"],
                "subject": header.get("subject", ""),
                "thread": header["thread"],
                "created": created,
                "box": box,
                "path": path,
            }
            if not header.keys().isdisjoint(SHOWN_IF_SET):
                row |= message.summary(header, (), SHOWN_IF_SET)
    return [rows[key] for key in sorted(rows)[offset : offset + limit if limit else None]]


def in_any_mailbox(root: Root, id: str) -> Message | None:
    """The message with this id, or with an id that ends so, whoever has it."""
    for handle in layout.handles(root.path):
        try:
            mailbox_dir = layout.mailbox(root.path, handle)
            name = boxes.resolve(mailbox_dir, id, boxes.ALL)
            if boxes.locate(mailbox_dir, name, boxes.ALL):
                return boxes.fetch(mailbox_dir, name, boxes.ALL)[1]
        except (AmqError, OSError):
            continue  # The text is no id, or this copy is unreadable. Another mailbox may have a good one.
    return None


def thread(
    root: Root,
    name: str,
    agents: Sequence[str] = (),
    limit: int = 0,
    *,
    body: bool = True,
    budget: TimeBudget | None = None,
) -> list[Message]:
    """A thread, by its name or by the id of any message in it. `limit` keeps only its last messages."""
    from amq.search import threads

    messages = threads.collect(root, name, agents, body=body, budget=budget)
    if not messages and (member := in_any_mailbox(root, name)):
        messages = threads.collect(root, member.thread, agents, body=body, budget=budget)
    return messages[-limit:]


def thread_in_any_session(
    caller: Caller, name: str, agents: Sequence[str], limit: int, *, body: bool, budget: TimeBudget | None = None
) -> list[Message]:
    """From the caller's root if that has the thread, and otherwise from the session where it was last active."""
    from amq.mail import locating
    from amq.search import threads

    messages = thread(caller.root(), name, agents, limit, body=body, budget=budget)
    if messages or not (base := locating.free_root(caller)):
        return messages
    by_session = {}
    for session in threads.likely_sessions(base, name.strip(), budget):
        if messages := thread(base.in_session(session), name, agents, limit, body=body, budget=budget):
            by_session[session] = messages
    if not by_session:
        return []
    *others, latest = sorted(by_session, key=lambda session: (message.order(by_session[session][-1]), session))
    if others:
        caller.ctx.warn(
            f"this is from session {latest}; {', '.join(others)} also has that thread, which --root would show"
        )
    return by_session[latest]


def instant_of(since: str | float) -> int:
    """What `--since` means, in nanoseconds since 1970. It is a duration, a UTC date, a time, or seconds ago."""
    if isinstance(since, str):
        if (instant := clock.instant(since) or clock.instant(f"{since}T00:00:00Z")) is not None:
            return instant
        try:
            since = clock.parse_duration(since)
        except ValueError:
            since = -1  # Refused below, with all the forms that would do.
    if not 0 <= since < 1e10:
        forms = "{} takes a duration such as 2d, a date such as 2026-01-31, or an RFC 3339 time"
        raise UsageError("", remedy=[Option("since", forms)])
    return time.time_ns() - int(since * 1e9)


class Criteria:
    """Which mail to look at, judged by its header."""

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

    def select(self, newest_first: Iterable[Entry]) -> Iterator[Entry]:
        for entry in newest_first:
            if entry.at < self.earliest:
                return
            if (
                (not self.sender or entry.is_from(self.sender))
                and (not self.thread or self.thread == entry.thread)
                and (not self.kind or self.kind == entry.kind)
                and (not self.to or self.to in entry.to.split())
                and (not self.labels or self.labels.issubset(entry.labels.split("\0")))
            ):
                yield entry


class Hit:
    """A message that matches. Its body is not kept, since there may be many; `load` reads it."""

    def __init__(self, root: Root, entry: Entry, snippet: str) -> None:
        self.root = root
        self.entry = entry
        self.snippet = snippet

    def load(self) -> Message | None:
        """None if it has gone since the search."""
        return self.entry.load(self.root)

    def to_json(self) -> Json:
        entry = self.entry
        return {
            "id": entry.id,
            **entry.origin(),
            "to": entry.to.split(),
            "thread": entry.thread,
            "subject": entry.subject,
            "created": entry.created,
            "snippet": self.snippet,
            "session": self.root.session,
        }


def parse_query(root: Root, words: str) -> Query:
    """An absolute path among the words stands for the path inside the project, since mail cites files so."""
    from amq.search.words import Query

    def in_project(path: str) -> str | None:
        from amq.queue import across_worktrees

        return across_worktrees.below(root.project_dir, path)

    return Query(words, in_project)


def search(
    root: Root,
    query: Query | None,
    criteria: Criteria,
    limit: int,
    *,
    all_sessions: bool = False,
    budget: TimeBudget | None = None,
) -> list[Hit]:
    """The messages that match, newest first, up to `limit` (0 is all). Without a query, all match."""
    from amq.base.cache import TimeBudget

    places = tree.places(root, all_sessions)
    if not budget and (limit or criteria.earliest):
        # The newest mail often gives the whole answer, and then the old mail need not be indexed first.
        first_try = TimeBudget(_FIRST_TRY)
        hits = _hits(places, query, criteria, limit, first_try)
        if first_try.is_complete:
            return hits
    return _hits(places, query, criteria, limit, budget)


def _hits(
    places: list[Root], query: Query | None, criteria: Criteria, limit: int, budget: TimeBudget | None
) -> list[Hit]:
    from amq.search import catalog

    by_session = {place.session: place for place in places}
    words = query.expression() if query else ""

    def snippet_if_matching(entry: Entry, root: Root) -> str | None:
        if query is None:
            return ""
        mail = entry.load(root)
        return query.excerpt(mail) if mail else None

    def collect(source: Index | FileScan) -> list[Hit]:
        hits: dict[str, Hit] = {}  # By id, since the sender and each recipient have a copy.
        for entry in criteria.select(source.entries(criteria.thread, words)):
            root = by_session.get(entry.session)
            if root and entry.id not in hits and (snippet := snippet_if_matching(entry, root)) is not None:
                hits[entry.id] = Hit(root, entry, snippet)
                if len(hits) == limit:
                    break
        return list(hits.values())

    hits = catalog.query(places, collect, budget, words=words)
    if query and not hits and not (budget and budget.ran_out) and catalog.is_large(places):
        # An edit inside a file leaves its folder's time as it was. Look at every file before saying that none matches.
        hits = catalog.query(places, collect, budget, words=words, thorough=True)
    oldest_wanted = hits[-1].entry.at if hits and len(hits) == limit else criteria.earliest
    if budget and budget.newest_unread < oldest_wanted:
        budget.newest_unread = ""  # What has not been indexed yet is too old to matter.
    return hits


def threads(
    root: Root, criteria: Criteria, limit: int, *, all_sessions: bool = False, budget: TimeBudget | None = None
) -> list[ThreadSummary]:
    """Threads, the latest to be active first. Their figures count only the mail that meets the criteria."""
    from amq.search import catalog, entries

    def collect(source: Index | FileScan) -> list[ThreadSummary]:
        if criteria.is_set:
            return entries.summarize(criteria.select(source.entries(criteria.thread)))[: limit or None]
        return source.threads(limit)

    return catalog.query(tree.places(root, all_sessions), collect, budget)


def tail(
    root: Root, criteria: Criteria, limit: int, *, all_sessions: bool = False, follow: bool = False
) -> Iterator[tuple[Root, Message] | None]:
    """The latest mail, oldest first, each with its root. Then None, and with `follow` each new message, for ever."""
    from amq.search.feed import Feed

    # The feed starts first, so that mail which arrives during the search is not missed.
    feed = Feed(root, criteria.select, all_sessions=all_sessions) if follow else None
    hits = search(root, None, criteria, limit, all_sessions=all_sessions)
    for hit in reversed(hits):
        if mail := hit.load():
            yield hit.root, mail
    yield None
    if feed:
        feed.known_names.update(hit.entry.name for hit in hits)
        yield from feed
