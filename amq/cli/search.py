"""`search` and `threads`."""

from __future__ import annotations

from amq.base import clock, message, text
from amq.cli import browse, catching_up
from amq.search import operations as searching
from amq.toolkit import output, tables
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.cache import TimeBudget
    from amq.base.codec import Json
    from amq.search.words import Query
    from amq.toolkit.call import Call
    from amq.toolkit.declare import Count, Name, Repeated


class Selection:
    """The flags that choose among everyone's mail.

    Flags:
        to: Only mail to this handle, or handle@session.
        thread: Only mail in this thread.
        kind: Only mail of this kind.
        since: Only mail since a duration ago (2d), a UTC date (2026-01-31) or an RFC 3339 time.
        session: Look only in this session.
        all_sessions: Look in the whole tree, as a terminal that is not pinned and names no root does anyway.
    """

    def __init__(
        self,
        call: Call,
        *,
        from_: str = "",
        to: str = "",
        thread: str = "",
        kind: str = "",
        label: Repeated = (),
        since: Name | None = None,
        session: Name | None = None,
        all_sessions: bool = False,
    ) -> None:
        self.call, self.all_sessions = call, all_sessions
        self.root = root = call.root(session)
        self.criteria = searching.Criteria(
            root, sender=from_, to=to, thread=thread, kind=kind, labels=label, since=since
        )

    def page(self, key: str, rows: list[Json], limit: int) -> list[Json]:
        """Cut rows, fetched one past the limit, to it. This prints them as JSON, or else says if there are more."""
        shown = rows[: limit or None]
        if self.call.json:
            self.call.emit({"schema_version": 1, key: shown, "count": len(shown), "more": shown != rows})
        elif shown != rows:
            self.call.hint(f"These are the newest {limit}; raise --limit for more.")
        return shown

    def where_else(self) -> str:
        """What to add to an empty answer, if the tree has roots that were not looked at."""
        looked_at = searching.places_in_view(self.root, self.all_sessions)
        has_more = len(looked_at) < len(searching.places_in_view(self.root, all_sessions=True))
        return " --all-sessions looks in every session." if has_more else ""

    def place(self, row: Json) -> str:
        """With --all-sessions, what is put before the name of a row's thread."""
        sessions = row.get("sessions", [row["session"]])
        return f"{','.join(session or '(base)' for session in sessions)}: " if self.all_sessions else ""


def thread_label(selection: Selection, row: Json) -> list[str]:
    """The session and the thread of a message, less the name of a thread that only repeats who wrote to whom."""
    thread = "" if row["thread"].startswith("p2p/") else row["thread"]
    label = (selection.place(row) + thread).removesuffix(": ")
    return [label] if label else []


def _one_past(limit: int) -> int:
    """How many rows to fetch, so as to learn whether there are more than `limit`. 0 is all."""
    return limit + 1 if limit else 0


def _highlighted(query: Query, line: str) -> str:
    line = text.one_line(line)
    if not tables.has_colour():
        return line
    inside = {at for start, end in query.spans(line) for at in range(start, end)}
    on, off = "\x1b[1;33m", "\x1b[0m"
    return "".join(f"{on}{char}{off}" if at in inside else char for at, char in enumerate(line)).replace(off + on, "")


@command(ours=True, first=Selection)
def search(selection: Selection, query: Repeated, *, limit: Count = 20) -> None:
    """Find mail in every mailbox, newest first. Nothing is marked as read.

    Every word and "quoted phrase" must occur in the body, subject, labels, context or the names of attachments.
    Case and accents do not matter, and punctuation is just text. An unquoted word also finds longer ones.

    Flags:
        query: Words and "phrases".
        limit: At most this many results; 0 is all.

    Example:
        amq search 'tenant_id "rate limit"' --since 2w
    """
    wanted = searching.parse_query(selection.root, " ".join(query))

    def find(budget: TimeBudget | None) -> list[Json]:
        root, criteria, everywhere = selection.root, selection.criteria, selection.all_sessions
        hits = searching.search(root, wanted, criteria, _one_past(limit), all_sessions=everywhere, budget=budget)
        return [hit.to_json() for hit in hits]

    catching_up.answer(selection.call, find, lambda rows: _show_hits(selection, wanted, rows, limit))


def _show_hits(selection: Selection, wanted: Query, rows: list[Json], limit: int) -> None:
    rows = selection.page("results", rows, limit)
    if selection.call.json:
        return
    lines, short = [], message.short_ids(row["id"] for row in rows)
    for row in rows:
        route = f"{browse.sender_of(row)} -> {', '.join(browse.recipients_of(row))}"
        facts = (short[row["id"]], clock.ago(row["created"]), route, *thread_label(selection, row))
        lines.append(f"{text.one_line('  '.join(facts))}  {_highlighted(wanted, row['subject'][:200])}".rstrip())
        lines.append(f"| {_highlighted(wanted, row['snippet'])}")
    if not lines:
        lines.append(f"No matches.{selection.where_else()}")
    output.write("".join(f"{line}\n" for line in lines))


@command(ours=True, first=Selection)
def threads(selection: Selection, *, limit: Count = 20) -> None:
    """List the conversations of every mailbox, the latest first. Nothing is marked as read.

    Flags:
        limit: At most this many threads; 0 is all.

    Example:
        amq threads --since 1d
    """

    def find(budget: TimeBudget | None) -> list[Json]:
        root, criteria, everywhere = selection.root, selection.criteria, selection.all_sessions
        summaries = searching.threads(root, criteria, _one_past(limit), all_sessions=everywhere, budget=budget)
        rows = [summary.to_json(root) for summary in summaries]
        for row, summary in zip(rows, summaries, strict=True):
            if summary.subject in ("", message.RE_NO_SUBJECT) and not selection.call.json:
                row["subject"] = searching.latest_words(root, summary)
        return rows

    catching_up.answer(selection.call, find, lambda rows: _show_threads(selection, rows, limit))


def _show_threads(selection: Selection, rows: list[Json], limit: int) -> None:
    rows = selection.page("threads", rows, limit)
    if not selection.call.json:
        cells = (
            (
                clock.ago(row["last_created"]),
                (selection.place(row) + row["thread"], "cyan"),
                str(row["messages"]),
                ",".join(row.get("addresses") or row["participants"]),
                row["subject"],
            )
            for row in rows
        )
        tables.show(("Last", "Thread", "Mail", "Between", "About"), cells, f"No conversations.{selection.where_else()}")
