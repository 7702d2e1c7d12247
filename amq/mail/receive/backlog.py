"""Unread mail in the order that `recv` gives it: urgent first, then oldest."""

from __future__ import annotations

import time

from amq.base import message
from amq.mail.receive.reader import Reject
from amq.queue.context import user_dir

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Final

    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.mail.receive.reader import Reader

_SHALLOW = 100  # A backlog of more messages than this is deep.
_NAME: Final = 2  # The place of the file's name in an entry of the queue.


class Backlog:
    """Reads each header once, however often it is asked for the next message.

    A memo has the order of a deep one, so that the next process reads only the headers that are new.
    With `wanted` or `peek`, other files stay as they are. Otherwise corrupt ones are dead-lettered on sight.
    """

    def __init__(self, wanted: Callable[[Json], bool] | None = None, *, peek: bool = False) -> None:
        self.rejects: list[Reject] = []
        self.wanted = wanted
        self.known: dict[str, Json] = {}  # Headers by file name, read elsewhere, which saves opening unwanted mail.
        self.session = ""  # That of the message being handed out, if it is not from the reader's own root.
        self._peek = peek
        self._seen: set[str] = set()
        # Each entry is (not urgent, time and id, file name): a plain tuple, which sorts fast. The next one is last.
        self._queue: list[tuple[bool, str, str]] = []
        self._fresh_until = 0.0

    def __len__(self) -> int:
        return len(self._queue)

    def next_in_line(self) -> tuple[bool, str, str]:
        """The place of the next message in the order of all mail. The backlog must not be empty."""
        return self._queue[-1]

    def refresh(self, reader: Reader) -> bool:
        """Look for new mail. True if any waits."""
        # Listing a deep backlog for every message would be quadratic. This bounds it to a twentieth of the time.
        started = time.monotonic()
        if len(self._queue) > _SHALLOW and started < self._fresh_until:
            return True
        names = set(reader.unread())
        arrived = names - self._seen
        self._seen &= names
        self._queue = [entry for entry in self._queue if entry[_NAME] in names]
        cost = time.monotonic() - started
        is_first_look_at_all_mail = not (self._seen or self.wanted or reader.inbox.strict)
        if is_first_look_at_all_mail and len(arrived) > _SHALLOW:
            self._read_with_memo(reader, names)
        else:
            self._read(reader, arrived)
        self._fresh_until = time.monotonic() + 20 * cost
        return bool(self._queue)

    def _read_with_memo(self, reader: Reader, names: set[str]) -> None:
        """Take the order of a deep backlog from an earlier process, and read only the headers that it has not."""
        from amq.base import cache

        # It needs no stamp: it has only names that amq made, and such a name always means the same message.
        memo = cache.Memo(user_dir("cache"), "backlog", reader.inbox.new)
        self._queue = [entry for entry in memo.load() or [] if entry[_NAME] in names]
        self._seen = {entry[_NAME] for entry in self._queue}
        arrived = names - self._seen
        changeable = self._read(reader, arrived)
        if len(arrived) - len(changeable) > _SHALLOW:
            memo.save([entry for entry in self._queue if entry[_NAME] not in changeable])

    def _read(self, reader: Reader, arrived: set[str]) -> set[str]:
        """Read these files' headers, and put them in order.

        Returns the names that no memo may keep: of mail that may expire, or whose name another message might take.
        """
        changeable = set()
        for name in sorted(arrived):
            if self.wanted and name in self.known and not self.wanted(self.known[name]):
                self._seen.add(name)
                continue
            mail = reader.look(name, body=False)
            if isinstance(mail, Reject):
                self._reject(reader, mail)
            elif mail:
                self._seen.add(name)
                if not self.wanted or self.wanted(mail.header):
                    self._queue.append((mail.priority != "urgent", message.order(mail), name))
                if "expires" in mail.header or not message.is_own_id(message.id_of(name)):
                    changeable.add(name)
        self._queue.sort(reverse=True)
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
            name = self._queue[-1][_NAME]
            mail = reader.look(name)
            if mail and not isinstance(mail, Reject):
                mail.attempt = reader.attempt(name)
                if fits and not fits(mail):
                    return
            self._queue.pop()
            if not self._peek:
                self._seen.discard(name)  # It may come back.
            if isinstance(mail, Reject):
                self._reject(reader, mail)
            elif mail and (self._peek or reader.take(mail, lease)):
                given += 1
                yield mail
