"""`watch` and `monitor`: wait for mail."""

from __future__ import annotations

from amq import clock
from amq.cli import drain
from amq.cli.declare import command
from amq.core import boxes, draining
from amq.core.receiving import Reader, Reject
from amq.errors import TimedOutError
from amq.message import author

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import TypeVar

    from amq.cli.call import Call
    from amq.cli.declare import Count, Duration, Name
    from amq.codec import Json
    from amq.message import Message

    T = TypeVar("T")


def _wait(reader: Reader, check: Callable[[], T | None], timeout: float, poll: bool) -> tuple[str, T | None]:
    if found := check():
        return "existing", found
    return "new_message", reader.wait(check, timeout or None, events=not poll)


def _timed_out(call: Call, result: Json, timeout: float) -> int:
    if call.json:
        call.emit(result)
        return TimedOutError.exit_status
    raise TimedOutError(f"timed out waiting {clock.format_duration(timeout)} for mail; run it again to wait on")


@command()
def watch(
    call: Call,
    *,
    timeout: Duration = 60.0,
    poll: bool = False,
    session: Name | None = None,
    ignore_session_pin: bool = False,
) -> int:
    """Wait until you have unread mail, and list it without marking it as read.

    Example:
        amq watch --me bob --timeout 90s
    """
    with Reader(call.inbox(session, ignore_session_pin)) as reader:
        event, mail = _wait(reader, lambda: draining.peek(reader, 0, body=False), timeout, poll)
    if not mail:
        return _timed_out(call, {"event": "timeout"}, timeout)
    rows = []
    for found in mail:
        optional = ("priority", "kind", "labels", "from_project", "reply_project")
        row = boxes.summary(found.header, ("id", "from", "subject", "thread", "created"), optional)
        row |= {"id": found.id, "path": f"{reader.inbox.new}/{found._name}"}
        rows.append(row | ({"parse_error": str(found.error)} if isinstance(found, Reject) else {}))
    lines = (f"{r['created']}  {author(r)}  {r['id']}  {r.get('parse_error') or r['subject']}" for r in rows)
    call.emit({"event": event, "messages": rows}, *lines)
    return 0


@command()
def monitor(
    call: Call,
    *,
    timeout: Duration = 60.0,
    poll: bool = False,
    limit: Count = 20,
    include_body: bool = False,
    peek: bool = False,
    session: Name | None = None,
    ignore_session_pin: bool = False,
) -> int:
    """Wait for mail, then drain it.

    Flags:
        limit: At most this many messages; 0 is all.
        peek: Show mail and leave it unread.

    Example:
        amq monitor --me bob --include-body --json
    """
    inbox = call.inbox(session, ignore_session_pin)
    about = {"mode": "peek" if peek else "drain", "me": inbox.me}
    about |= {"session": inbox.root.session} if inbox.root.session else {}
    with Reader(inbox) as reader:

        def take() -> tuple[int, Iterable[Message | Reject]] | None:
            mail = draining.peek(reader, limit, body=include_body) if peek else None
            batch = draining.drain(reader, limit) if mail is None else (len(mail), mail)
            return batch if batch[0] else None

        event, batch = _wait(reader, take, timeout, poll)
        if not batch:
            reader.check(only_warn=True)
            return _timed_out(call, {"event": "timeout", **about, "count": 0, "drained": []}, timeout)
        before = {"event": "messages", "watch_event": event} | about
        drain.show(call, reader, *batch, include_body, before, moved=not peek)
    return 0
