"""Go AMQ's ways to pick mail: a batch in file-name order, or a look at that batch."""

from __future__ import annotations

from amq.base import codec, message
from amq.base.message import Message
from amq.mail.mailbox import holding
from amq.mail.receive.reader import Claim, Reject
from amq.queue import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence

    from amq.base.codec import Json
    from amq.mail.receive.reader import Reader

_KEEP_BYTES = 40 << 20  # Of a batch that needs more memory than this, the rest is read a second time.
_OVERHEAD = 1500  # Memory for a parsed header, beyond its bytes.


class Batch:
    """`mail` can be gone through once. `was_waiting` is false if it came during the call."""

    def __init__(self, count: int, mail: Iterable[Message | Reject]) -> None:
        self.count = count
        self.mail = mail
        self.was_waiting = True


def _names_the_person(header: Json) -> bool:
    return layout.HUMAN in (header["from"], header.get("forwarded_by"))


def _in_bulk(directory: str, names: Sequence[str]) -> Iterator[Message | None]:
    """For each name, its message, or None if it has to be read with care."""
    from amq.base import bulk

    for batch, headers, files in bulk.read(directory, names):
        for name, header, data in zip(batch, headers, files, strict=True):
            whole = header is not None and bulk.is_whole(data) and not _names_the_person(header)
            yield Message(header, data[data.index(b"\n---\n") + 5 :], name, len(data)) if whole else None


def _read_ahead(reader: Reader, directory: str, names: Sequence[str], limit: int = 0) -> Iterable[Message | None]:
    """As `_in_bulk`, if there are enough files for that to be quicker, and otherwise None for each."""
    many = min(len(names), limit or len(names)) > codec.BULK and not reader.inbox.strict
    return _in_bulk(directory, names) if many else [None] * len(names)


def drain(reader: Reader, limit: int) -> Batch:
    """Take files in name order, up to `limit` (0 is all). The batch gives them in the order of their times."""
    taken: list[Claim | Reject] = []
    kept: dict[str, Message] = {}
    names = sorted(reader.unread())
    reader.remaining = len(names)
    room = _KEEP_BYTES - min(len(names), limit or len(names)) * 500
    for name, ready in zip(names, _read_ahead(reader, reader.inbox.new, names, limit), strict=True):
        if limit and len(taken) == limit:
            break
        reader.remaining -= 1
        mail = ready if ready and not holding.is_marked(reader.inbox, name) else reader.look(name)
        if isinstance(mail, Reject):
            if reader.bury(mail):
                taken.append(mail)
        elif mail and (claim := reader.hold(mail)):
            taken.append(claim)
            if (room := room - mail._size - _OVERHEAD) > 0:
                kept[name] = mail
    taken.sort(key=lambda item: item.order)
    return Batch(len(taken), _in_order(reader, taken, kept))


def _in_order(reader: Reader, taken: list[Claim | Reject], kept: dict[str, Message]) -> Iterator[Message | Reject]:
    """Hand out what was taken. Messages that were not `kept` in memory are read again."""
    again = [item.name for item in taken if isinstance(item, Claim) and item.name not in kept]
    second_reading = iter(_read_ahead(reader, reader.holder, again))
    for item in taken:
        if isinstance(item, Reject):
            yield item
        else:
            mail = kept.pop(item.name, None) or next(second_reading) or reader.inbox.load(item.path, item.name)
            reader.hand_out(item)
            yield mail


def _peek(reader: Reader, limit: int, *, body: bool) -> list[Message | Reject]:
    """The oldest unread files, up to `limit` (0 is all). Nothing is taken."""
    unread = [item for name in sorted(reader.unread()) if (item := reader.look(name, body=False))]
    unread.sort(key=lambda item: item.order if isinstance(item, Reject) else message.order(item))
    reader.remaining = max(0, len(unread) - limit) if limit else 0
    oldest = unread[: limit or None]
    if not body:
        return oldest
    return [whole for item in oldest if (whole := reader.look(item._name))]


def await_batch(
    reader: Reader, timeout: float | None, *, limit: int = 0, peek: bool, body: bool = False, poll: bool = False
) -> Batch | None:
    """As `drain` once there is mail, or with `peek` only a look at it. None if the time is up first."""

    def look() -> Batch | None:
        if peek:
            mail = _peek(reader, limit, body=body)
            return Batch(len(mail), mail) if mail else None
        batch = drain(reader, limit)
        return batch if batch.count else None

    if batch := look():
        return batch
    if batch := reader.wait_for_any_mail(look, timeout, events=not poll):
        batch.was_waiting = False
    return batch
