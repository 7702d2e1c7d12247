"""`status`, `cancel` and `forward`: follow a message, call it off, or pass it on."""

from __future__ import annotations

from amq import text
from amq.cli.send import agents_key
from amq.ops import asking, sending
from amq.toolkit import inputs, output
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.codec import Json
    from amq.toolkit.call import Call
    from amq.toolkit.declare import Name, Words

_STYLES = {"working": "green", "idle": "", "blocked": "bold yellow", "limited": "bold yellow", "gone": "bold red"}
_CANCELLED = {True: "withdrawn", False: "had read it, and is told", None: "is on another host, which decides"}


def _show_tree(found: Json) -> None:
    from amq.toolkit import tables

    def place(row: Json, key: str) -> str:
        return f"{row[key]}@{row['session']}" if row["session"] else str(row[key])

    def mail(row: Json) -> str:
        return ", ".join(f"{row[key]:,} {key}" for key in ("unread", "leased") if row[key]) or "-"

    agents = [
        (
            (place(row, "handle"), "cyan"),
            (row["state"], _STYLES.get(row["state"], "dim")),
            tables.when(row["since"] or "-"),
            mail(row),
            row["detail"],
        )
        for row in found["agents"]
    ]
    tables.show(("Agent", "State", "Since", "Mail", "Detail"), agents, "Nobody is here.")
    requests = [
        (
            (tables.short(row["id"]), "dim"),
            (place(row, "from"), "cyan"),
            ", ".join(row["to"][:3]) + (f" and {len(row['to']) - 3} more" if len(row["to"]) > 3 else ""),
            tables.when(row["created"]),
            (" — ".join(filter(None, (row["subject"][:60], row["problem"]))), "yellow" if row["problem"] else ""),
        )
        for row in found["requests"]
    ]
    output.write("\nOpen requests:\n" if requests else "\nNo request is open.\n")
    tables.show(("Id", "From", "To", "Asked", "About"), requests)
    output.write("\nNeeds you:\n" if found["needs_you"] else "Nothing needs you.\n")
    for need in found["needs_you"]:
        output.write(f"- {tables.paint(text.one_line(need['text']), 33)}\n")
        output.write(f"    {text.one_line(need['command'])}\n")


@command(ours=True)
def status(call: Call, id: str | None = None, *, session: Name | None = None) -> None:
    """Show what has become of a message that you sent or, with no id, what everyone is doing.

    For each recipient, mail is queued, held, done, dead or missing. A request is also open, answered, declined,
    cancelled, expired, forwarded or failed. After --diff, it says whether the checkout has changed since. With no id
    it shows each agent's state, the open requests, and what needs a person.

    Example:
        amq status 0a1b2c3d --me alice
        amq status
    """
    if id is not None:
        found = asking.status(call, id, session)
        result, lines = {"schema_version": 1, "id": found.id, "recipients": found.recipients()}, found.lines()
        if (changed := found.changed_since) is not None:
            result["changed_since"] = changed
            lines.append(f"The checkout {'has changed since' if changed else 'still matches'} the patch.")
        return call.emit(result, *lines)
    from amq import layers
    from amq.ops import glance

    tree = glance.of(root := call.root(session))
    tree["needs_you"] += layers.needs_you(root) + layers.advice(root, tree)
    if call.json:
        return call.emit({"schema_version": 1} | tree)
    _show_tree(tree)


@command(ours=True)
def cancel(
    call: Call, id: str, *, reason: str = "", session: Name | None = None, ignore_session_pin: bool = False
) -> None:
    """Call off a message that you sent, for those who have not answered it.

    Unread mail is withdrawn. Whoever has read or leased it gets a short urgent notice. It is safe to repeat.

    Flags:
        reason: Why, for whoever has read it.

    Example:
        amq cancel 0a1b2c3d --me alice --reason "Found it myself"
    """
    done = sending.cancel(call, id, reason, session=session, ignore_pin=ignore_session_pin)
    lines = (f"{handle}  {_CANCELLED[withdrawn]}" for handle, withdrawn in done.recipients)
    call.emit({"schema_version": 1, "id": done.id, "recipients": done.rows()}, f"Cancelled {done.id}", *lines)


@command(ours=True)
def forward(
    call: Call,
    id: str,
    *,
    to: Words = (),
    body: str | None = None,
    session: Name | None = None,
    project: str = "",
    allow_unknown: bool = False,
    ignore_session_pin: bool = False,
) -> None:
    """Pass a message that you received or sent on to another agent, whose reply goes to its first sender.

    The first recipient no longer owes an answer. The text and attachments are unchanged. It is safe to repeat.

    Flags:
        to: One handle, or handle@project[:session].
        body: A note to put above the text, @FILE, or - for stdin.
        session: Deliver to this session.
        project: Deliver to this peer project from .amqrc.
        allow_unknown: Deliver even to a handle that looks mistyped.

    Example:
        amq forward 0a1b2c3d --me bob --to carol --body "You know the parser best"
    """
    address = sending.Address(to, project, session or "", allow_unknown=allow_unknown, ignore_pin=ignore_session_pin)
    note = b"" if body is None else inputs.body(body)
    original, done = sending.forward(sending.Sender(call), id, address, note)
    sent = done.sent
    result = {"schema_version": 1, "id": sent.id, "forwards": original, "to": sent.to, "thread": sent.thread}
    call.emit(result | agents_key(call, done), f"Forwarded {original} to {sent.to[0]} as {sent.id}")
