"""The leases that one `Mailbox` has taken, so that its calls name theirs and never end another worker's."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable

from amq.base.message import id_of
from amq.mail.mailbox.boxes import Held

_REMEMBERED = 20_000


class Lease:
    """A lease that this mailbox took. `released` means that it was given back without counting as a failure."""

    def __init__(self, entry: Held) -> None:
        self.entry = entry
        self.ended = False
        self.released = False


class Leases:
    """Threads, or tasks, may be rival workers. `worker` gives the number of the one that calls, or 0 for anyone."""

    def __init__(self, worker: Callable[[], int] = threading.get_ident) -> None:
        self._worker = worker
        # Each lease is stored twice: under its message's id and its worker, and under that id and 0.
        # Ended leases stay, so that a stray call for one cannot end another worker's lease on the same message.
        # There is no lock, because a fork could copy it while it is held. Each step on the dict is atomic.
        self._all: dict[tuple[str, int], Lease] = {}

    def remember(self, entries: Iterable[Held], id: str = "") -> None:
        """Each by its file's name, or a single one by the id in its header."""
        for entry in entries:
            lease = Lease(entry)
            for worker in (self._worker(), 0):
                self._all[id or id_of(entry.name), worker] = lease
            # Only once in a thousand entries, since it reads half of them. A lease adds up to two.
            if len(self._all) > _REMEMBERED and len(self._all) % 1000 < 2:
                self._forget_the_oldest()

    def _forget_the_oldest(self) -> None:
        for key, lease in list(self._all.copy().items())[: _REMEMBERED // 2]:
            if lease.ended or lease.entry.expired():
                self._all.pop(key, None)

    def get(self, id: str) -> Lease | None:
        """The latest lease on a message, unless this worker has yet to end an earlier one, which it has then lost."""
        own = self._all.get((id, self._worker()))
        return own if own and not own.ended else self._all.get((id, 0), own)
