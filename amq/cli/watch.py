"""`watch` and `monitor`: wait for mail."""

from __future__ import annotations

from amq.base import clock, codec
from amq.base.errors import TimedOutError
from amq.base.message import id_to_give, person_key, short_ids, summary
from amq.cli import drain, framing
from amq.mail.receive import draining
from amq.mail.receive.reader import Reader, Reject
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.mail.mailbox.inbox import Inbox
    from amq.toolkit.call import Call
    from amq.toolkit.declare import Count, Duration, Name


def _event(batch: draining.Batch) -> str:
    return "existing" if batch.was_waiting else "new_message"


def _timed_out(call: Call, result: Json, timeout: float) -> int:
    if call.json:
        call.emit(result)
        return TimedOutError.exit_status
    raise TimedOutError(f"timed out waiting {clock.format_duration(timeout)} for mail; run it again to wait on")


def _heads(inbox: Inbox, listed: list[Message | Reject]) -> list[str]:
    short = short_ids([*(id_to_give(mail) for mail in listed if not isinstance(mail, Reject)), *inbox.ids()])
    lines = []
    for mail in listed:
        if isinstance(mail, Reject):
            lines.append(f"The file {codec.quote(mail._name)} is not a usable message: {mail.error}")
        else:
            lines.append(framing.head(mail, short[id_to_give(mail)]))
    return lines


@command(checks_pin=True)
def watch(
    call: Call,
    *,
    timeout: Duration = 60.0,
    poll: bool = False,
    session: Name | None = None,
) -> int:
    """Wait until you have unread mail, and list it without marking it as read.

    Example:
        amq watch --me bob --timeout 90s
    """
    with Reader(call.inbox(session)) as reader:
        batch = draining.await_batch(reader, timeout or None, peek=True, poll=poll)
    if not batch:
        return _timed_out(call, {"event": "timeout"}, timeout)
    listed = list(batch.mail)
    rows = []
    for mail in listed:
        optional = ("priority", "kind", "labels", "from_project", "reply_project", "forwarded_by", "verdict")
        row = summary(mail.header, ("id", "from", "subject", "thread", "created"), optional)
        row |= {"id": mail.id, "path": f"{reader.inbox.new}/{mail._name}"}
        if isinstance(mail, Reject):
            row["parse_error"] = str(mail.error)
        else:
            row |= person_key(mail)
        rows.append(row)
    if call.json:
        call.emit({"event": _event(batch), "messages": rows})
    else:
        call.emit(None, *_heads(reader.inbox, listed))
    return 0


@command(checks_pin=True)
def monitor(
    call: Call,
    *,
    timeout: Duration = 60.0,
    poll: bool = False,
    limit: Count = 20,
    include_body: bool = False,
    peek: bool = False,
    session: Name | None = None,
) -> int:
    """Wait for mail, then drain it.

    Flags:
        limit: At most this many messages; 0 is all.
        include_body: With --peek, show the bodies too. Without it they are always shown.
        peek: Show mail and leave it unread.

    Example:
        amq monitor --me bob --json
    """
    inbox = call.inbox(session)
    about = {"mode": "peek" if peek else "drain", "me": inbox.me}
    if inbox.root.session:
        about["session"] = inbox.root.session
    with Reader(inbox) as reader:
        batch = draining.await_batch(reader, timeout or None, limit=limit, peek=peek, body=include_body, poll=poll)
        if not batch:
            reader.check(only_warn=True)
            return _timed_out(call, {"event": "timeout", **about, "count": 0, "drained": []}, timeout)
        before = {"event": "messages", "watch_event": _event(batch)} | about
        drain.show(call, reader, batch, before, moved=not peek, include_body=include_body or not peek)
    return 0
