"""What has been published to a project but not yet answered by it, and when to take that for lost."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from amq.layers.bridge.envelope import ItemKey

NOT_PUBLISHED = -1  # A sequence number that no stream holds.
_GRACE = 2.0  # Seconds to wait for the answer to an envelope that the far bridge has fetched.
_OVERDUE = 20.0  # The same for one that the server still claims to hold, though the far bridge is being heard.


@dataclass
class _Published:
    """One envelope."""

    keys: set[ItemKey]  # Those of its items that are still unanswered.
    seq: int  # Its number in the server's stream.
    sent_at: float
    check_at: float  # When to ask the server whether it still holds the envelope.
    overdue_at: float  # If the far bridge is heard after this, the envelope is lost whatever the server says.


class Unanswered:
    """Nothing is sent again while it waits on the server for a host that is away, however long that is."""

    def __init__(self, saved: Iterable[Any] = ()) -> None:
        """`saved` is from `to_json`. Anything else raises TypeError or ValueError."""
        self._envelopes = []
        for saved_keys, seq, sent_at, overdue_at in saved:
            keys = {ItemKey(*map(str, key)) for key in saved_keys}
            self._envelopes.append(_Published(keys, int(seq), float(sent_at), 0, float(overdue_at)))
        self._by_key = {key: envelope for envelope in self._envelopes for key in envelope.keys}
        self._times_lost: dict[ItemKey, int] = {}

    def __contains__(self, key: ItemKey) -> bool:
        return key in self._by_key

    def to_json(self) -> list[Any]:
        waiting = [envelope for envelope in self._envelopes if envelope.keys]
        return [[list(envelope.keys), envelope.seq, envelope.sent_at, envelope.overdue_at] for envelope in waiting]

    def add(self, keys: Iterable[ItemKey], seq: int, download_seconds: float = 0) -> None:
        """Note an envelope's items. If it is NOT_PUBLISHED, they soon count as lost, and so are tried again."""
        keys, now = set(keys), time.time()
        backoff = 2 ** min(5, *(self._times_lost.get(key, 0) for key in keys))
        envelope = _Published(keys, seq, now, now + _GRACE * backoff, now + _OVERDUE * backoff + download_seconds)
        self._envelopes.append(envelope)
        self._by_key |= dict.fromkeys(keys, envelope)

    def remove(self, key: ItemKey) -> None:
        """The item has been answered, or needs no answer any more."""
        self._times_lost.pop(key, None)
        if envelope := self._by_key.pop(key, None):
            envelope.keys.discard(key)

    def make_all_due(self) -> None:
        for envelope in self._envelopes:
            envelope.check_at = 0

    def due(self) -> list[_Published]:
        """The envelopes that it is time to check on. That includes any from the future: the clock has gone back."""
        self._envelopes = [envelope for envelope in self._envelopes if envelope.keys]
        now = time.time()
        return [envelope for envelope in self._envelopes if now >= envelope.check_at or now < envelope.sent_at]

    def lost(self, due: list[_Published], on_server: range, heard: float) -> list[ItemKey]:
        """Forget, and return, the items of `due` that must be sent again.

        `on_server` is what the stream holds, asked for after `due` was made. `heard` is the far bridge's last sign.
        """
        lost, now = [], time.time()
        for envelope in due:
            if envelope.seq in on_server and heard < envelope.overdue_at:
                envelope.sent_at = min(envelope.sent_at, now)
                envelope.check_at = now + min(60, _GRACE + (now - envelope.sent_at) / 4)
            else:
                lost += sorted(envelope.keys)
                envelope.keys.clear()
        for key in lost:
            self._by_key.pop(key, None)
            self._times_lost[key] = self._times_lost.get(key, 0) + 1
        return lost
