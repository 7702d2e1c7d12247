"""`list` and `thread`: look at mail without marking it as read."""

from __future__ import annotations

from amq import codec, text
from amq.cli import letters, output
from amq.cli.declare import command
from amq.core import boxes, listing, pin
from amq.core.inbox import Filter, Inbox
from amq.errors import UsageError
from amq.message import author

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.cli.call import Call
    from amq.cli.declare import Count, Name, Repeated, Words
    from amq.codec import Json


def _subject(row: Json) -> str:
    marks = ["held"] * (row.get("box") == "held") + ["urgent"] * (row.get("priority") == "urgent")
    return "".join(f"[{mark}] " for mark in marks) + str(row["subject"] or "(no subject)")


def _style(row: Json) -> str:
    return {"urgent": "bold red", "low": "dim"}.get(row.get("priority", ""), "")


def _line(row: Json) -> str:
    return f"{row['created']}  {author(row)}  {row['id']}  {_subject(row)}"


def _print(call: Call, rows: list[Json]) -> None:
    if call.json:
        output.write_json(rows, bulk=len(rows) > codec.BULK)
    elif output.on_terminal():
        from amq.cli import tables

        cells = [
            (tables.when(r["created"]), (author(r), "cyan"), (tables.short(r["id"]), "dim"), (_subject(r), _style(r)))
            for r in rows
        ]
        tables.show(("Sent", "From", "ID", "Subject"), cells, "No messages.")
    else:
        call.emit(None, *map(_line, rows))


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
    wanted = Filter(sender=from_, kind=kind, priority=priority, labels=label)
    given = (call.given_me or "").strip()
    me = given if text.is_name(given) else call.me()  # Old mailboxes may start with a dash.
    inbox = Inbox(pin.own_root(call.ctx, call.given_root, session, look=True), me, strict=call.strict)
    rows = listing.listing(inbox, "cur" if cur else "new", wanted, offset, limit)
    _print(call, rows)
    if not (rows or cur or wanted.is_set or offset or call.json):
        letters.mail_elsewhere(call, inbox)


@command()
def thread(call: Call, *, id: str = "", agents: Words = (), include_body: bool = False, limit: Count = 0) -> None:
    """Show a conversation, from every mailbox, without marking anything as read.

    Flags:
        id: The thread.
        agents: Look only in these mailboxes.
        limit: Only the last N messages; 0 is all.

    Example:
        amq thread --id p2p/alice__bob --include-body
    """
    messages = listing.thread(call.root(), id, agents, limit, body=include_body)
    if include_body and not call.json:
        for found in messages:
            output.write(letters.heading(found.header) + letters.fenced(found.body_bytes) + "\n")
        return
    always = ("id", "from", "to", "thread", "subject", "created")
    rows = [boxes.summary(found.header, always, listing.SHOWN_IF_SET) for found in messages]
    for row, found in zip(rows, messages, strict=True):
        if include_body and found.body_bytes:
            row["body"] = found.body
    _print(call, rows)
