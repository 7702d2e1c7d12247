"""The commands `cancel` and `forward`: call a message off, or pass it on to another agent.

Each function's parameters are its command's arguments and flags, and its docstring is the help. `call` has the flags
that all commands share, such as `--me` and `--root`.
"""

from __future__ import annotations

from amq.cli.send import agents_key, recipients_in_words
from amq.mail.send import operations as sending
from amq.requests import operations as requests
from amq.toolkit import inputs
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.requests.records import Released
    from amq.toolkit.call import Call
    from amq.toolkit.declare import Name, Words


def _what_the_cancel_did(recipient: Released) -> str:
    """In words, for one recipient of a cancelled message."""
    if recipient.withdrawn is None:
        return "is on another host, which decides"
    return "withdrawn" if recipient.withdrawn else "had read it, and is told"


@command(ours=True, checks_pin=True)
def cancel(call: Call, id: str, *, reason: str = "", session: Name | None = None) -> None:
    """Call off a message that you sent, for those who have not answered it.

    Unread mail is withdrawn. Whoever has read or leased it gets a short urgent notice. It is safe to repeat.

    Flags:
        reason: Why, for whoever has read it.

    Example:
        amq cancel 0a1b2c3d --me alice --reason "Found it myself"
    """
    if session is None:
        # In a terminal that is not pinned, the rest of this call acts in the session from which it was sent.
        call.follow(id, ("sent",))
    cancelled = requests.cancel(call, id, reason, session=session)
    rows = [recipient.to_json() for recipient in cancelled.recipients]
    as_json = {"schema_version": 1, "id": cancelled.id, "recipients": rows}
    lines = [f"{recipient.handle}  {_what_the_cancel_did(recipient)}" for recipient in cancelled.recipients]
    call.emit(as_json, f"Cancelled {cancelled.id}", *lines)  # Prints the first with --json, and otherwise the rest.


@command(ours=True, checks_pin=True)
def forward(
    call: Call,
    id: str,
    *,
    to: Words = (),
    body: str | None = None,
    session: Name | None = None,
    project: str = "",
    allow_unknown: bool = False,
) -> None:
    """Pass a message that you received or sent on to another agent, whose reply goes to its first sender.

    The first recipient no longer owes an answer. The text and attachments are unchanged. It is safe to repeat.

    Flags:
        to: One handle, which means that agent wherever it runs; or handle@session, or handle@project[:session].
        body: A note to put above the text, @FILE, or - for stdin.
        session: Deliver to this session.
        project: Deliver to this peer project from .amqrc.
        allow_unknown: Deliver even if the recipient is unknown, or your own handle looks mistyped.

    Example:
        amq forward 0a1b2c3d --me bob --to carol --body "You know the parser best"
    """
    # In a terminal that is not pinned, the rest of this call acts in the session in which the caller has the message.
    call.follow(id, ("new", "held", "cur", "sent"))
    destination = sending.Destination(to, project, session or "", allow_unknown=allow_unknown)
    note = b"" if body is None else inputs.body(body)  # This reads the file or stdin, if --body names one.
    forwarded = requests.forward(sending.Sender(call), id, destination, note)
    original_id, copy = forwarded.original_id, forwarded.delivery.sent  # The new recipient's copy has its own id.
    as_json = {"schema_version": 1, "id": copy.id, "forwards": original_id, "to": copy.to, "thread": copy.thread}
    as_json |= agents_key(call, forwarded.delivery)  # Warns if the new recipient is blocked, limited or gone.
    call.emit(as_json, f"Forwarded {original_id} to {recipients_in_words(forwarded.delivery)} as {copy.id}")
