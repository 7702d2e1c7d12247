"""`list` and `thread`: look at mail without marking it as read."""

from __future__ import annotations

from amq import codec
from amq.cli import framing
from amq.errors import UsageError
from amq.message import author, summary
from amq.ops import finding
from amq.toolkit import output
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.codec import Json
    from amq.toolkit.call import Call
    from amq.toolkit.declare import Count, Name, Repeated, Words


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
    return f"{row['created']}  {author(row)}  {row['id']}  {_subject(row)}"


def _print(call: Call, rows: list[Json]) -> None:
    if call.json:
        output.write_json(rows, bulk=len(rows) > codec.BULK)
    elif output.on_terminal():
        from amq.toolkit import tables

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
    wanted = finding.Filter(sender=from_, kind=kind, priority=priority, labels=label)
    inbox = finding.inbox_to_look_at(call, session)
    rows = finding.list_mail(inbox, wanted, read=cur, offset=offset, limit=limit)
    _print(call, rows)
    if not (rows or cur or wanted.is_set or offset or call.json):
        framing.mail_elsewhere(call, inbox)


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
    messages = finding.thread(call.root(), id, agents, limit, body=include_body)
    if include_body and not call.json:
        for found in messages:
            output.write(framing.heading(found.header) + framing.fenced(found.body_bytes) + "\n")
        return
    always = ("id", "from", "to", "thread", "subject", "created")
    rows = [summary(found.header, always, (*finding.SHOWN_IF_SET, "withdrawn")) for found in messages]
    for row, found in zip(rows, messages, strict=True):
        if include_body and found.body_bytes:
            row["body"] = found.body
    _print(call, rows)
