"""List a mailbox, show a thread, search, and follow all mail. Nothing here marks mail as read."""

from __future__ import annotations

import time

from amq.base import clock, message, text
from amq.base.errors import Option, UsageError
from amq.mail.mailbox import boxes
from amq.queue import layout, pin, tree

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
    from amq.search.entries import Entry
    from amq.search.index import Index
    from amq.search.parties import Party
    from amq.search.summaries import ThreadSummary
    from amq.search.words import Query

# Header keys, in a row of a list.
SHOWN_IF_SET = ("priority", "kind", "labels", "from_project", "forwarded_by", "verdict")
_MAILBOXES_FOR_CLASHES = 6
_OPENING = 60  # Characters.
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
            if message.is_request(header):
                row["is_request"] = True
            if row["from"] == text.HUMAN or "forwarded_by" in row:
                mail = boxes.reload_to_show(inbox.mailbox_dir, message.Message(header, b"", name, 0))
                row |= message.person_key(mail) if mail.header == header else {}
    return [rows[key] for key in sorted(rows)[offset : offset + limit if limit else None]]


def opening_of_file(path: str) -> str:
    """The start of a listed request's text, which stands in for a subject."""
    from amq.requests.correspondence import start_of

    try:
        mail = message.load(path, path.rpartition("/")[2])
    except (message.Corrupt, OSError):
        return ""  # A reader has taken it since it was listed.
    return start_of(mail, _OPENING)


def latest_words(root: Root, conversation: ThreadSummary) -> str:
    """The start of a conversation's newest message, which stands in for a subject."""
    from amq.requests.correspondence import start_of
    from amq.search import entries

    last = conversation.last
    place = root.in_session(last.session) if last.session else root.at_base()
    mail = entries.fetch(place, last.handle, last.box, last.name or f"{last.id}.md")
    return start_of(mail, _OPENING) if mail else ""


def places_in_view(root: Root, all_sessions: bool = False) -> list[Root]:
    """The roots that a look at everyone's mail covers: the whole tree, unless the caller has named its root."""
    return tree.places(root, all_sessions=all_sessions or pin.is_free(root))


def in_any_mailbox(root: Root, id: str) -> Message | None:
    """The message with this id, or with an id that ends so, whoever has it."""
    from amq.search import catalog, threads

    by_session = {place.session: place for place in places_in_view(root)}
    for entry in catalog.query(list(by_session.values()), lambda source: threads.copies_with_id(source, id.strip())):
        if entry.session in by_session and (mail := entry.load_for(root, by_session[entry.session])):
            return mail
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
    """A thread by its name, or one conversation by the id of any message in it. `limit` keeps only its end."""
    from amq.search import threads

    parties = [_party(root, agent, "agent") for agent in agents]
    return threads.collect(root, places_in_view(root), name, parties, body=body, budget=budget)[-limit:]


def short_ids(root: Root, messages: Sequence[Message]) -> dict[str, str]:
    """For a thread's messages, each lengthened if it clashes with another or with other mail of the first parties."""
    handles = list(dict.fromkeys(handle for mail in messages for handle in (mail.sender, *mail.to)))
    ids = [mail.id for mail in messages]
    for handle in handles[:_MAILBOXES_FOR_CLASHES]:
        ids += boxes.ids_in(layout.mailbox(root.path, handle))
    return message.short_ids(ids)


def unanswered(root: Root, me: str, agents: Sequence[str] = (), limit: int = 0) -> list[Message]:
    """The open requests, oldest first. With `agents`, or else with `me`, only those that they have asked or owe."""
    from amq.search import unanswered

    if me and not agents:
        agents = [me if pin.is_free(root) else f"{me}@/{root.session}"]
    parties = [_party(root, agent, "agent") for agent in agents]
    return unanswered.collect(root, places_in_view(root), parties)[-limit:]


def _party(root: Root | None, typed: str, role: str) -> Party:
    from amq.search.parties import Party  # Most calls have no such filter.

    return Party(root, typed, role)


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
    """Which mail to look at. `root` is where it is asked from, which decides what `handle@name` means."""

    def __init__(
        self,
        root: Root | None = None,
        *,
        sender: str = "",
        to: str = "",
        thread: str = "",
        kind: str = "",
        labels: Sequence[str] = (),
        since: str | float | None = None,
    ) -> None:
        self.sender = _party(root, sender, "sender") if sender.strip() else None
        self.to = _party(root, to, "recipient") if to.strip() else None
        if root and self.to and self.to.address.project not in ("", *root.peers):
            place = self.to.address.project
            raise UsageError(f'"{place}" is no session and no linked project; `amq who` and `amq peer list` name them')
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
                (not self.sender or self.sender.has_sent(entry))
                and (not self.thread or self.thread == entry.thread)
                and (not self.kind or self.kind == entry.kind)
                and (not self.to or self.to.is_recipient_of(entry))
                and (not self.labels or self.labels.issubset(entry.labels.split("\0")))
            ):
                yield entry


class Hit:
    """A message that matches. Its body is not kept, since there may be many; `load` reads it.

    `root` has the copy, and `viewer` is the root from which the search was made.
    """

    def __init__(self, viewer: Root, root: Root, entry: Entry, snippet: str = "") -> None:
        self.viewer = viewer
        self.root = root
        self.entry = entry
        self.snippet = snippet
        self.person_key: Json = {}  # Only a search for words reads the message, and finds this out.

    def load(self) -> Message | None:
        """None if it has gone since the search."""
        return self.entry.load_for(self.viewer, self.root)

    def to_json(self) -> Json:
        entry = self.entry
        return {
            "id": entry.id,
            **entry.origin(),
            **self.person_key,
            "to": entry.to.split(),
            "thread": entry.thread,
            "subject": entry.subject,
            "created": entry.created,
            "snippet": self.snippet,
            "session": self.root.session,
            **entry.address_keys(self.viewer),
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

    places = places_in_view(root, all_sessions)
    if not budget and (limit or criteria.earliest):
        # The newest mail often gives the whole answer, and then the old mail need not be indexed first.
        first_try = TimeBudget(_FIRST_TRY)
        hits = _hits(root, places, query, criteria, limit, first_try)
        if first_try.is_complete:
            return hits
    return _hits(root, places, query, criteria, limit, budget)


def _hits(
    viewer: Root, places: list[Root], query: Query | None, criteria: Criteria, limit: int, budget: TimeBudget | None
) -> list[Hit]:
    from amq.search import catalog

    by_session = {place.session: place for place in places}
    words = query.expression() if query else ""

    def hit_if_matching(entry: Entry, root: Root) -> Hit | None:
        if query is None:
            return Hit(viewer, root, entry)
        mail = entry.load(root)
        if not mail or (snippet := query.excerpt(mail)) is None:
            return None
        hit = Hit(viewer, root, entry, snippet)
        if (entry.id, entry.subject) == (mail.id, mail.subject):  # These come from the index, which anyone can edit.
            hit.person_key = message.person_key(mail)
        return hit

    def oldest_wanted(hits: list[Hit]) -> str:
        """The time before which no mail could change this answer."""
        return hits[-1].entry.at if hits and len(hits) == limit else criteria.earliest

    def collect(source: Index | FileScan) -> list[Hit]:
        hits: dict[str, Hit] = {}  # By id, since the sender and each recipient have a copy.
        for entry in criteria.select(source.entries(criteria.thread, words)):
            root = by_session.get(entry.session)
            if root and entry.id not in hits and (hit := hit_if_matching(entry, root)):
                hits[entry.id] = hit
                if len(hits) == limit:
                    break
        newest_first = list(hits.values())
        source.look_for_edits(oldest_wanted(newest_first))
        return newest_first

    hits = catalog.query(places, collect, budget, words=words)
    if query and not hits and not (budget and budget.ran_out) and catalog.is_large(places):
        # An edit inside a file leaves its folder's time as it was. Look at every file before saying that none matches.
        hits = catalog.query(places, collect, budget, words=words, thorough=True)
    if budget and budget.newest_unread < oldest_wanted(hits):
        budget.newest_unread = ""  # What has not been indexed yet is too old to matter.
    return hits


def thread_hits(root: Root, name: str, budget: TimeBudget | None = None) -> list[Hit]:
    """The conversation that this root has in a thread, with its mail in other roots, newest first.

    Each message is there once: as its sender's copy, if there is one.
    """
    from amq.search import catalog, threads

    by_session = {place.session: place for place in tree.places(root)}
    places = list(by_session.values())
    copies = catalog.query(places, lambda source: threads.conversation(source, name, root.session), budget)
    hits: dict[str, Hit] = {}
    for entry in copies:
        if entry.session in by_session and (entry.id not in hits or entry.box == "sent"):
            hits[entry.id] = Hit(root, by_session[entry.session], entry)
    return list(hits.values())


def threads(
    root: Root, criteria: Criteria, limit: int, *, all_sessions: bool = False, budget: TimeBudget | None = None
) -> list[ThreadSummary]:
    """Conversations, the latest to be active first. Their figures count only the mail that meets the criteria."""
    from amq.search import catalog, summaries

    def collect(source: Index | FileScan) -> list[ThreadSummary]:
        source.look_for_edits(criteria.earliest)
        if criteria.is_set:
            selected = criteria.select(source.entries(criteria.thread))
            return summaries.summarize(selected, source.conversations)[: limit or None]
        return source.threads(limit)

    return catalog.query(places_in_view(root, all_sessions), collect, budget)


def tail(
    root: Root, criteria: Criteria, limit: int, *, all_sessions: bool = False, follow: bool = False
) -> Iterator[tuple[Root, Message] | None]:
    """The latest mail, oldest first, each with its root. Then None, and with `follow` each new message, for ever."""
    from amq.search.feed import Feed

    # The feed starts first, so that mail which arrives during the search is not missed.
    feed = Feed(lambda: places_in_view(root, all_sessions), criteria.select) if follow else None
    hits = search(root, None, criteria, limit, all_sessions=all_sessions)
    for hit in reversed(hits):
        if mail := hit.load():
            yield hit.root, mail
    yield None
    if feed:
        feed.known_names.update(name for hit in hits for name in (hit.entry.name, f"{hit.entry.id}.md"))
        for place, entry in feed:
            if mail := entry.load_for(root, place):
                yield place, mail
