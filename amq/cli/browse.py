"""`list`: look at mail without marking it as read."""

from __future__ import annotations

from amq.base import clock, codec, message
from amq.base.errors import UsageError
from amq.cli import framing
from amq.mail.mailbox.inbox import Filter
from amq.search import operations as searching
from amq.toolkit import output
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from amq.base.codec import Json
    from amq.mail.mailbox.inbox import Inbox
    from amq.queue.roots import Root
    from amq.toolkit.call import Call
    from amq.toolkit.declare import Count, Name, Repeated


def sender_of(row: Json) -> str:
    """For a row or a header from `amq.search`, with the session where that is not the viewer's."""
    return str(row.get("sender_address") or message.origin(row))


def recipients_of(row: Json) -> list[str]:
    return list(row.get("to_addresses") or row["to"])


def _about(row: Json) -> str:
    """What is special about it, and then its subject or, for a request without one, the start of its body."""
    is_request = row.get("is_request")
    marks = {
        "held": row.get("box") == "held",
        "withdrawn": row.get("withdrawn"),
        "urgent": row.get("priority") == "urgent",
        "request": is_request,
        message.verdict_in_words(row): row.get("verdict"),
    }
    words = row["subject"]
    if is_request and not words and "path" in row:
        words = searching.opening_of_file(row["path"])
    return "".join(f"[{mark}] " for mark, applies in marks.items() if mark and applies) + (words or "(no subject)")


def _style(row: Json) -> str:
    return {"urgent": "bold red", "low": "dim"}.get(row.get("priority", ""), "")


def print_rows(call: Call, rows: list[Json], other_ids: Callable[[], Iterable[str]], empty: str) -> None:
    """Scripts count a pipe's lines and split them into words, so it gets no heading, and an age is one word.

    `other_ids` gives those of mail that is not listed, with which a short id must not clash either.
    """
    if call.json:
        return output.write_json(rows, bulk=len(rows) > codec.BULK)
    from amq.toolkit import tables

    short = message.short_ids([*(row["id"] for row in rows), *other_ids()]) if rows else {}
    cells = [
        (
            clock.span(clock.age(row["created"])),
            (sender_of(row), "cyan"),
            (short[row["id"]], "dim"),
            (_about(row), _style(row)),
        )
        for row in rows
    ]
    if output.on_terminal():
        tables.show(("Age", "From", "ID", "Subject"), cells, empty)
    elif cells:
        output.write("\n".join(tables.aligned(cells)) + "\n")
    else:
        call.hint(empty)


def _in_the_whole_tree(at_base: Inbox, filter_in: Callable[[Root], Filter], *, read: bool) -> list[Json]:
    """The rows of the person's mail, oldest first. Those from a session name it."""
    from amq.mail.receive import whole_tree

    rows = searching.list_mail(at_base, filter_in(at_base.root), read=read)
    for inbox in whole_tree.inboxes_in_sessions(at_base):
        there = searching.list_mail(inbox, filter_in(inbox.root), read=read)
        rows += (row | {"session": inbox.root.session} for row in there)
    return sorted(rows, key=lambda row: (clock.sortable(row["created"]), row["id"]))


@command()
def list_(
    call: Call,
    *,
    new: bool = False,
    cur: bool = False,
    from_: str = "",
    kind: str = "",
    priority: str = "",
    label: Repeated = (),
    offset: Count = 0,
    limit: Count = 0,
    session: Name | None = None,
) -> None:
    """List your mail, oldest first, without marking it as read.

    Flags:
        new: Unread mail, and mail that a reader holds. This is the default.
        cur: Mail that has been read.
        kind: Only mail of this kind.
        priority: Only mail of this priority.
        offset: Skip this many messages.
        limit: At most this many messages; 0 is all.

    Example:
        amq list --me bob --from alice
    """
    if new and cur:
        raise UsageError("--new and --cur exclude each other; use one")
    inbox = searching.inbox_to_look_at(call, session)

    def filter_in(root: Root) -> Filter:
        return Filter(root, sender=from_, kind=kind, priority=priority, labels=label)

    wanted = filter_in(inbox.root)
    empty = f"No {'read' if cur else 'unread'} mail{' matches' if wanted.is_set or offset else ''}."
    if inbox.stands_for_the_whole_tree():
        rows = _in_the_whole_tree(inbox, filter_in, read=cur)[offset:]
        return print_rows(call, rows[:limit] if limit else rows, inbox.ids, empty)
    rows = searching.list_mail(inbox, wanted, read=cur, offset=offset, limit=limit)
    print_rows(call, rows, inbox.ids, empty)
    if not (rows or cur or wanted.is_set or offset or call.json):
        framing.mail_elsewhere(call, inbox)
