"""Unread mail in the order that `recv` gives it: urgent first, then oldest."""

from __future__ import annotations

import time

from amq.base import message
from amq.mail.receive.reader import Reject
from amq.queue.context import user_dir

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.mail.receive.reader import Reader

_SHALLOW = 100  # Messages.


class Backlog:
    """Reads each header once, however often it is asked for the next message.

    A memo has the order of a deep one, so that the next process reads only the headers that are new.
    With `wanted` or `peek`, other files stay as they are. Otherwise corrupt ones are dead-lettered on sight.
    """

    def __init__(self, wanted: Callable[[Json], bool] | None = None, *, peek: bool = False) -> None:
        self.rejects: list[Reject] = []
        self.wanted = wanted
        self.known: dict[str, Json] = {}  # Headers that another has read, by name, so that unwanted ones need not be.
        self._peek = peek
        self._seen: set[str] = set()
        self._queue: list[tuple[bool, str, str]] = []  # The next message is last.
        self._fresh_until = 0.0

    def __len__(self) -> int:
        return len(self._queue)

    def refresh(self, reader: Reader) -> bool:
        """Look for new mail. True if any waits."""
        # Listing a deep backlog for every message would be quadratic. This bounds it to a twentieth of the time.
        started = time.monotonic()
        if len(self._queue) > _SHALLOW and started < self._fresh_until:
            return True
        names = set(reader.unread())
        arrived = names - self._seen
        self._seen &= names
        self._queue = [item for item in self._queue if item[2] in names]
        cost = time.monotonic() - started
        is_deep = len(arrived) > _SHALLOW and not (self._seen or self.wanted or reader.inbox.strict)
        order = None
        if is_deep:
            from amq.base import cache

            # It needs no stamp: it has only names that amq made, and such a name always means the same message.
            order = cache.Memo(user_dir("cache"), "backlog", reader.inbox.new)
            kept = order.load() or []
            self._seen = {item[2] for item in kept}
            gone, arrived = self._seen - names, names - self._seen
            self._seen -= gone
            self._queue = [item for item in kept if item[2] not in gone]
        changeable = self._read(reader, arrived)
        self._queue.sort(reverse=True)
        if order and len(arrived) - len(changeable) > _SHALLOW:
            order.save([item for item in self._queue if item[2] not in changeable])
        self._fresh_until = time.monotonic() + 20 * cost
        return bool(self._queue)

    def _read(self, reader: Reader, arrived: set[str]) -> set[str]:
        """Returns the names of mail that may expire, or whose name another message might take."""
        changeable = set()
        for name in sorted(arrived):
            if self.wanted and name in self.known and not self.wanted(self.known[name]):
                self._seen.add(name)
                continue
            found = reader.look(name, body=False)
            if isinstance(found, Reject):
                self._reject(reader, found)
            elif found:
                self._seen.add(name)
                if not self.wanted or self.wanted(found.header):
                    self._queue.append((found.priority != "urgent", message.order(found), name))
                if "expires" in found.header or not message.is_own_id(message.id_of(name)):
                    changeable.add(name)
        return changeable

    def _reject(self, reader: Reader, reject: Reject) -> None:
        if self._peek or self.wanted:
            self._seen.add(reject._name)
        elif not reader.bury(reject):
            return
        self.rejects.append(reject)

    def receive(
        self,
        reader: Reader,
        *,
        limit: int = 0,
        lease: float = 0,
        fits: Callable[[Message], bool] | None = None,
    ) -> Iterator[Message]:
        """Take messages one at a time, until `limit` (0 is all) or the first that no longer `fits`."""
        given = 0
        while self._queue and not (limit and given >= limit):
            name = self._queue[-1][2]
            found = reader.look(name)
            if found and not isinstance(found, Reject):
                found.attempt = reader.attempt(name)
                if fits and not fits(found):
                    return
            self._queue.pop()
            if not self._peek:
                self._seen.discard(name)  # It may come back.
            if isinstance(found, Reject):
                self._reject(reader, found)
            elif found and (self._peek or reader.take(found, lease)):
                given += 1
                yield found
