"""`cancel` and `forward`: call a message off, or pass it on."""

from __future__ import annotations

from amq.cli.send import agents_key
from amq.mail.send import operations as sending
from amq.requests import operations as requests
from amq.toolkit import inputs
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.toolkit.call import Call
    from amq.toolkit.declare import Name, Words

_CANCELLED = {True: "withdrawn", False: "had read it, and is told", None: "is on another host, which decides"}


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
        call.follow(id, ("sent",))
    done = requests.cancel(call, id, reason, session=session)
    lines = (f"{recipient.handle}  {_CANCELLED[recipient.withdrawn]}" for recipient in done.recipients)
    rows = [recipient.to_json() for recipient in done.recipients]
    call.emit({"schema_version": 1, "id": done.id, "recipients": rows}, f"Cancelled {done.id}", *lines)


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
        to: One handle, or handle@project[:session].
        body: A note to put above the text, @FILE, or - for stdin.
        session: Deliver to this session.
        project: Deliver to this peer project from .amqrc.
        allow_unknown: Deliver even if the recipient is unknown, or your own handle looks mistyped.

    Example:
        amq forward 0a1b2c3d --me bob --to carol --body "You know the parser best"
    """
    call.follow(id, ("new", "held", "cur", "sent"))
    destination = sending.Destination(to, project, session or "", allow_unknown=allow_unknown)
    note = b"" if body is None else inputs.body(body)
    forwarded = requests.forward(sending.Sender(call), id, destination, note)
    original, done = forwarded.original_id, forwarded.delivery
    sent = done.sent
    result = {"schema_version": 1, "id": sent.id, "forwards": original, "to": sent.to, "thread": sent.thread}
    call.emit(result | agents_key(call, done), f"Forwarded {original} to {sent.to[0]} as {sent.id}")
