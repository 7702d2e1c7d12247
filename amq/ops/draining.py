"""Go AMQ's ways to get mail: in batches, by the order of file names."""

from __future__ import annotations

from amq.mail.receive import draining

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from amq.base.message import Message
    from amq.mail.receive.receiving import Reader, Reject


class Batch:
    """`mail` can be gone through once. `was_waiting` is false if it came during the call."""

    def __init__(self, count: int, mail: Iterable[Message | Reject]) -> None:
        self.count = count
        self.mail = mail
        self.was_waiting = True


def drain(reader: Reader, limit: int) -> Batch:
    """Take up to `limit` files; 0 is all."""
    return Batch(*draining.drain(reader, limit))


def await_batch(
    reader: Reader, timeout: float | None, *, limit: int = 0, peek: bool, body: bool = False, poll: bool = False
) -> Batch | None:
    """As `drain` once there is mail, or with `peek` only a look at it. None if the time is up first."""

    def look() -> Batch | None:
        if peek:
            mail = draining.peek(reader, limit, body=body)
            return Batch(len(mail), mail) if mail else None
        batch = drain(reader, limit)
        return batch if batch.count else None

    if batch := look():
        return batch
    if batch := reader.wait(look, timeout, events=not poll):
        batch.was_waiting = False
    return batch
