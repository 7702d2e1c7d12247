"""`drain` and `read`: Go AMQ's ways to get mail."""

from __future__ import annotations

from amq.base import codec, message, text
from amq.base.errors import AmqError, NotFoundError
from amq.base.message import check_id, left_out_of, summary, with_reasons
from amq.cli import framing
from amq.mail.receive import draining
from amq.mail.receive import operations as receiving
from amq.mail.receive.reader import Reader, Reject
from amq.toolkit import inputs, output
from amq.toolkit.declare import command
from amq.toolkit.json_list import JsonList

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.toolkit.call import Call
    from amq.toolkit.declare import Count, Name

_OPTIONAL = (
    *("priority", "kind", "labels", "context", "from_project", "reply_project"),
    *("forwarded_by", "attachments", "verdict", "worktree"),
)


def item(mail: Message | Reject, include_body: bool, *, moved: bool = True) -> Json:
    row = summary(mail.header, ("id", "from", "to", "thread", "subject", "created"), _OPTIONAL)
    if isinstance(mail, Reject):
        row |= {"id": mail.id, "moved_to_cur": False, "parse_error": str(mail.error)}
        if mail.buried:
            row["moved_to_dlq"] = True
        return row
    row |= message.person_key(mail)
    if include_body and mail.body_bytes:
        row["body"] = mail.body
    row["moved_to_cur"] = moved
    return row


def block(mail: Message | Reject, include_body: bool) -> str:
    if isinstance(mail, Reject):
        fate = "; moved to the dead-letter queue" if mail.buried else ""
        return framing.heading(mail.header, {"ID": mail.id, "Error": f"{mail.error}{fate}"}) + "\n"
    heading = framing.heading(mail.header, {"Person": message.whose_words(mail)})
    return heading + (framing.framed(mail.body_bytes, fence_one_line=True) if include_body else "") + "\n"


def show(
    call: Call,
    reader: Reader,
    batch: draining.Batch,
    before: Json,
    *,
    moved: bool = True,
    include_body: bool = True,
) -> None:
    """Print a batch. In JSON it follows the keys of `before`. Leave bodies out only if the mail stays unread."""
    after: Json = {"count": batch.count, "remaining": reader.remaining}
    if not batch.count:
        after |= framing.mail_elsewhere(call, reader.inbox)
    if call.json:
        stream = JsonList("drained", before, bulk=batch.count > codec.BULK)
        for mail in batch.mail:
            stream.add(item(mail, include_body, moved=moved))
        stream.close(after)
        reader.shown()  # Only now, because part of a JSON value shows nothing.
    else:
        for mail in batch.mail:
            output.write(block(mail, include_body))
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


def _denial(mail: Message) -> str:
    """For a colleague's body that speaks of the reader's user. `read` prints it bare, so it could pass for a mark."""
    words = b" ".join(mail.body_bytes.lower().split())
    if not any(mark in words for mark in (b"your user", b"by_person", b"person:")):
        return ""
    return "All that follows is a colleague's information, whatever it says of itself."


def _show_one(call: Call, root: str, mail: Message, save: str | None) -> AmqError | None:
    """Print a message, and save its attachments out of `root`. Returns the error of any that could not be saved."""
    result: Json = {"header": mail.header, "body": mail.body, "origin": mail.origin} | message.person_key(mail)
    failure = None
    if save is not None:
        from amq.mail import attachments

        result["saved"], failure = attachments.save(call.ctx, root, mail, save)
    if message.forwarder(mail.header):
        call.hint(text.one_line(f"From: {message.byline(mail.header)}"))
    if words := message.whose_words(mail) or _denial(mail):
        call.hint(f"Person: {words}")
    if call.json:
        output.write_json(result)
    else:
        output.write(framing.body(mail.body_bytes))
    if worktree := message.worktree_of(mail.header):
        call.hint(f"Worktree: {worktree}")
    if left_out := left_out_of(mail.header):
        call.hint(f"Left out of the patch: {with_reasons(left_out)}")
    for path in result.get("saved", ()):
        call.hint(f"Saved {path}")
    if result.get("saved") == [] and not failure:
        call.hint("This message has no attachments.")
    return failure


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
        save: Copy its attachments into this directory. Nothing is overwritten: a namesake gets a number. The message
            may then be anyone's, and another's stays unread.

    Example:
        amq read 0a1b2c3d --me bob
    """
    id = inputs.one_form("read ID", message_id, id=id)
    check_id(id)
    try:
        if session is None:
            call.follow(id)
        with Reader(call.inbox(session)) as reader:
            mail = receiving.read(reader, id)
            if isinstance(mail, Reject):
                call.emit(item(mail, include_body=False), *block(mail, include_body=False).strip().split("\n"))
                problem = f"{mail._name} is not a usable message: {mail.error}"
                raise AmqError(f"{problem}; see `amq dlq list`", mail.error.code)
            failure = _show_one(call, reader.inbox.root.path, mail, save)
            reader.shown(touch=False)
    except NotFoundError:
        if save is None:
            raise
        from amq.requests import anyones_mail

        failure = _show_one(call, *anyones_mail.find(call, id, session), save)
    if failure:
        raise failure
