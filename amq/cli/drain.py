"""`drain` and `read`: Go AMQ's ways to get mail."""

from __future__ import annotations

from amq.base import codec, message, text
from amq.base.errors import AmqError
from amq.base.message import check_id, left_out_of, summary, with_reasons
from amq.cli import framing
from amq.mail.receive import draining
from amq.mail.receive import operations as receiving
from amq.mail.receive.reader import Reader, Reject
from amq.toolkit import inputs, output
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.toolkit.call import Call
    from amq.toolkit.declare import Count, Name

_OPTIONAL = ("priority", "kind", "labels", "context", "from_project", "reply_project", "forwarded_by", "attachments")


def item(found: Message | Reject, include_body: bool, *, moved: bool = True) -> Json:
    row = summary(found.header, ("id", "from", "to", "thread", "subject", "created"), _OPTIONAL)
    if isinstance(found, Reject):
        row |= {"id": found.id, "moved_to_cur": False, "parse_error": str(found.error)}
        return row | ({"moved_to_dlq": True} if found.buried else {})
    if include_body and found.body_bytes:
        row["body"] = found.body
    row["moved_to_cur"] = moved
    return row


def block(found: Message | Reject, include_body: bool) -> str:
    if isinstance(found, Reject):
        fate = "; moved to the dead-letter queue" if found.buried else ""
        return framing.heading(found.header, {"ID": found.id, "Error": f"{found.error}{fate}"}) + "\n"
    return framing.heading(found.header) + (framing.fenced(found.body_bytes) if include_body else "") + "\n"


def show(
    call: Call,
    reader: Reader,
    batch: draining.Batch,
    before: Json,
    *,
    moved: bool = True,
    include_body: bool = True,
) -> None:
    """Only mail that is not `moved`, and so stays unread, may be shown without its body."""
    count, mail = batch.count, batch.mail
    after = {"count": count, "remaining": reader.remaining} | (
        {} if count else framing.mail_elsewhere(call, reader.inbox)
    )
    if call.json:
        stream = output.JsonList("drained", before, bulk=count > codec.BULK)
        for found in mail:
            stream.add(item(found, include_body, moved=moved))
        stream.close(after)
        reader.shown()  # Only now, because part of a JSON value shows nothing.
    else:
        for found in mail:
            output.write(block(found, include_body))
            reader.shown()
    if reader.remaining:
        call.hint(f"{text.count(reader.remaining, 'more message')} unread; run this again, or raise --limit.")
    reader.check()


@command(checks_pin=True)
def drain(
    call: Call,
    *,
    limit: Count = 20,
    include_body: bool = False,
    session: Name | None = None,
) -> None:
    """Show new mail with its bodies, oldest first, and mark it as read.

    Flags:
        limit: At most this many messages; 0 is all.
        include_body: Accepted as in Go AMQ. The bodies are always shown.

    Example:
        amq drain --me bob
    """
    with Reader(call.inbox(session)) as reader:
        show(call, reader, draining.drain(reader, limit), {})


@command(checks_pin=True)
def read(
    call: Call,
    message_id: str | None = None,
    *,
    id: str | None = None,
    save: Name | None = None,
    session: Name | None = None,
) -> None:
    """Print one message's body, exactly as it was sent, and mark it as read.

    A message that is leased is shown without touching its lease.

    Flags:
        save: Copy its attachments into this directory. Nothing there is overwritten.

    Example:
        amq read 0a1b2c3d --me bob
    """
    check_id(id := inputs.one_form("read ID", message_id, id=id))
    if session is None:
        call.follow(id)
    with Reader(call.inbox(session)) as reader:
        found = receiving.read(reader, id)
        if isinstance(found, Reject):
            call.emit(item(found, False), *block(found, False).strip().split("\n"))
            raise AmqError(
                f"{found._name} is not a usable message: {found.error}; see `amq dlq list`", found.error.code
            )
        result: Json = {"header": found.header, "body": found.body, "origin": found.origin}
        failure = None
        if save is not None:
            from amq.mail import attachments

            result["saved"], failure = attachments.save(reader.inbox.root, found, save)
        if message.forwarder(found.header):
            call.hint(text.one_line(f"From: {message.byline(found.header)}"))
        output.write_json(result) if call.json else output.write(framing.body(found.body_bytes))
        reader.shown(touch=False)
    if left_out := left_out_of(found.header):
        call.hint(f"Left out of the patch: {with_reasons(left_out)}")
    for path in result.get("saved", ()):
        call.hint(f"Saved {path}")
    if result.get("saved") == [] and not failure:
        call.hint("This message has no attachments.")
    if failure:
        raise failure
