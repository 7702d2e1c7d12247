"""The leases that one `Mailbox` has taken, so that its calls name theirs and never end another worker's."""

from __future__ import annotations

import threading
from collections.abc import Iterable

from amq.message import id_of
from amq.ops.leases import Held

_REMEMBERED = 20_000


class Lease:
    def __init__(self, entry: Held) -> None:
        self.entry = entry
        self.ended = False


class Leases:
    """With `by_thread`, threads may be rival workers. A server's are not: any of them may run the next call."""

    def __init__(self, *, by_thread: bool = True) -> None:
        self._by_thread = by_thread
        # By message id and thread, and by id alone. Ended ones stay, so that a stray call cannot end another's.
        # Each step on it is atomic. A lock could be copied, held, into a forked child.
        self._all: dict[tuple[str, int], Lease] = {}

    def remember(self, entries: Iterable[Held], id: str = "") -> None:
        """Each by its file's name, or a single one by the id in its header."""
        for entry in entries:
            lease = Lease(entry)
            for thread in (threading.get_ident(), 0) if self._by_thread else (0,):
                self._all[id or id_of(entry.name), thread] = lease
            if len(self._all) > _REMEMBERED and len(self._all) % 1000 < 2:
                self._forget_the_oldest()

    def _forget_the_oldest(self) -> None:
        for key, lease in list(self._all.copy().items())[: _REMEMBERED // 2]:
            if lease.ended or lease.entry.expired():
                self._all.pop(key, None)

    def get(self, id: str) -> Lease | None:
        """The latest lease on a message, unless this thread has yet to end an earlier one, which it has then lost."""
        own = self._all.get((id, threading.get_ident()))
        return own if own and not own.ended else self._all.get((id, 0), own)
