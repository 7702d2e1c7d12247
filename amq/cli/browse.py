"""`list`: look at mail without marking it as read."""

from __future__ import annotations

from amq.base import clock, codec
from amq.base.errors import UsageError
from amq.base.message import origin
from amq.cli import framing
from amq.mail.mailbox.inbox import Filter
from amq.search import operations as searching
from amq.toolkit import output
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from amq.base.codec import Json
    from amq.mail.mailbox.inbox import Inbox
    from amq.queue.roots import Root
    from amq.toolkit.call import Call
    from amq.toolkit.declare import Count, Name, Repeated


def sender_of(row: Json) -> str:
    """For a row or a header from `amq.search`, with the session where that is not the viewer's."""
    return str(row.get("sender_address") or origin(row))


def recipients_of(row: Json) -> list[str]:
    return list(row.get("to_addresses") or row["to"])


def _subject(row: Json) -> str:
    marks = ["held"] if row.get("box") == "held" else []
    if row.get("withdrawn"):
        marks.append("withdrawn")
    if row.get("priority") == "urgent":
        marks.append("urgent")
    return "".join(f"[{mark}] " for mark in marks) + str(row["subject"] or "(no subject)")


def _style(row: Json) -> str:
    return {"urgent": "bold red", "low": "dim"}.get(row.get("priority", ""), "")


def _line(row: Json) -> str:
    return f"{row['created']}  {sender_of(row)}  {row['id']}  {_subject(row)}"


def print_rows(call: Call, rows: list[Json]) -> None:
    if call.json:
        output.write_json(rows, bulk=len(rows) > codec.BULK)
    elif output.on_terminal():
        from amq.toolkit import tables

        cells = [
            (
                tables.when(r["created"]),
                (sender_of(r), "cyan"),
                (tables.short(r["id"]), "dim"),
                (_subject(r), _style(r)),
            )
            for r in rows
        ]
        tables.show(("Sent", "From", "ID", "Subject"), cells, "No messages.")
    else:
        call.emit(None, *map(_line, rows))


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
    if inbox.stands_for_the_whole_tree():
        return print_rows(call, _in_the_whole_tree(inbox, filter_in, read=cur)[offset:][: limit or None])
    rows = searching.list_mail(inbox, wanted, read=cur, offset=offset, limit=limit)
    print_rows(call, rows)
    if not (rows or cur or wanted.is_set or offset or call.json):
        framing.mail_elsewhere(call, inbox)
