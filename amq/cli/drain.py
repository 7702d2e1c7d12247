"""`drain` and `read`: Go AMQ's ways to get mail."""

from __future__ import annotations

from amq import codec, text
from amq.cli import letters, output
from amq.cli.declare import command
from amq.core import boxes
from amq.core.receiving import Reader, Reject
from amq.errors import AmqError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from amq.cli.call import Call
    from amq.cli.declare import Count, Name
    from amq.codec import Json
    from amq.message import Message

_OPTIONAL = ("priority", "kind", "labels", "context", "from_project", "reply_project")


def item(found: Message | Reject, include_body: bool, *, moved: bool = True) -> Json:
    row = boxes.summary(found.header, ("id", "from", "to", "thread", "subject", "created"), _OPTIONAL)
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
        return letters.heading(found.header, {"ID": found.id, "Error": f"{found.error}{fate}"}) + "\n"
    return letters.heading(found.header) + (letters.fenced(found.body_bytes) if include_body else "") + "\n"


def show(
    call: Call,
    reader: Reader,
    count: int,
    mail: Iterable[Message | Reject],
    include_body: bool,
    before: Json,
    *,
    moved: bool = True,
) -> None:
    after = {"count": count, "remaining": reader.remaining} | (
        {} if count else letters.mail_elsewhere(call, reader.inbox)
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


@command()
def drain(
    call: Call,
    *,
    limit: Count = 20,
    include_body: bool = False,
    session: Name | None = None,
    ignore_session_pin: bool = False,
) -> None:
    """Show new mail, oldest first, and mark it as read.

    Flags:
        limit: At most this many messages; 0 is all.

    Example:
        amq drain --me bob --include-body
    """
    with Reader(call.inbox(session, ignore_session_pin)) as reader:
        show(call, reader, *reader.drain(limit), include_body, {})


@command()
def read(call: Call, *, id: str = "", session: Name | None = None, ignore_session_pin: bool = False) -> None:
    """Print one message's body, exactly as it was sent, and mark it as read.

    Flags:
        id: The message.

    Example:
        amq read --me bob --id 2026-01-31T09-05-07.123Z_pid4242_0a1b2c3d
    """
    name = boxes.file_name(id)
    with Reader(call.inbox(session, ignore_session_pin)) as reader:
        found = reader.read(name)
        if isinstance(found, Reject):
            call.emit(item(found, False), *block(found, False).strip().split("\n"))
            raise AmqError(f"{name} is not a usable message: {found.error}; see `amq dlq list`", found.error.code)
        if call.json:
            output.write_json({"header": found.header, "body": found.body})
        else:
            output.write(letters.body(found.body_bytes))
        reader.shown(touch=False)
