"""What has been published but not yet answered, and when to take it for lost."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

Key = tuple[str, str, str, str]  # Session, handle, id, and MAIL or the state that was told.
MAIL = "mail"
_GRACE = 2.0  # For the answer to an envelope that the far bridge has taken.
_OVERDUE = 20.0  # For one that the server still claims to hold, while the far bridge is heard.


@dataclass
class _Envelope:
    keys: set[Key]
    seq: int
    sent: float
    due: float
    overdue: float


class Unanswered:
    """Nothing is sent again while it waits on the server for a host that is away, however long that is."""

    def __init__(self, saved: Iterable[Any] = ()) -> None:
        """Raises TypeError or ValueError for what `saved` did not give."""
        self._all = [
            _Envelope({(str(a), str(b), str(c), str(d)) for a, b, c, d in keys}, int(seq), float(sent), 0, float(late))
            for keys, seq, sent, late in saved
        ]
        self._of = {key: envelope for envelope in self._all for key in envelope.keys}
        self._losses: dict[Key, int] = {}

    def __contains__(self, key: Key) -> bool:
        return key in self._of

    def saved(self) -> list[Any]:
        return [[list(f.keys), f.seq, f.sent, f.overdue] for f in self._all if f.keys]

    def add(self, keys: Iterable[Key], seq: int = -1, extra: float = 0) -> None:
        """Without `seq` they could not be published, and come up again as lost. `extra` is time to download."""
        keys, now = set(keys), time.time()
        patience = 2 ** min(5, *(self._losses.get(key, 0) for key in keys))
        self._all.append(
            envelope := _Envelope(keys, seq, now, now + _GRACE * patience, now + _OVERDUE * patience + extra)
        )
        self._of |= dict.fromkeys(keys, envelope)

    def settle(self, key: Key) -> None:
        self._losses.pop(key, None)
        if envelope := self._of.pop(key, None):
            envelope.keys.discard(key)

    def hurry(self) -> None:
        for envelope in self._all:
            envelope.due = 0

    def due(self) -> list[_Envelope]:
        self._all, now = [envelope for envelope in self._all if envelope.keys], time.time()
        return [envelope for envelope in self._all if not envelope.sent <= now < envelope.due]  # The clock may go back.

    def lost(self, due: list[_Envelope], on_server: range, heard: float) -> list[Key]:
        """Forget, and return, what must be sent again. `on_server` must be newer than `due`."""
        lost, now = [], time.time()
        for envelope in due:
            if envelope.seq in on_server and heard < envelope.overdue:
                envelope.sent = min(envelope.sent, now)
                envelope.due = now + min(60, _GRACE + (now - envelope.sent) / 4)
                continue
            lost += sorted(envelope.keys)
            envelope.keys.clear()
        for key in lost:
            self._of.pop(key, None)
            self._losses[key] = self._losses.get(key, 0) + 1
        return lost
