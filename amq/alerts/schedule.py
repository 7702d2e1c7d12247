"""Decide when one target gets an alert, and what is in it. It does no I/O, and is given the time."""

from __future__ import annotations

from collections.abc import Iterable

from amq.alerts.items import Item

SETTLE = 4.0  # Seconds. What ends sooner is never sent, and what comes meanwhile goes into the same alert.
GAP = 10.0  # Seconds from one alert to the next, at least.
_LONGEST_PAUSE = 900.0
_NEVER = float("inf")


class Schedule:
    """`sent` has the keys of the items that the target has taken, for as long as those items last."""

    def __init__(self, sent: Iterable[str] = ()) -> None:
        self.sent = set(sent)
        self._waiting: list[Item] = []
        self._first_seen: dict[str, float] = {}  # Of each waiting item that has not been tried yet.
        self._tried: set[str] = set()
        self._last_try = -_NEVER
        self._pause = GAP  # Before what has failed is tried again.

    def see(self, items: list[Item], now: float, *, is_whole: bool = True) -> None:
        """An item that is missing from a look that `is_whole` has gone, so it is new if it comes back."""
        if is_whole:
            self.sent.intersection_update(item.key for item in items)
            self._tried.intersection_update(item.key for item in items)
        self._waiting = [item for item in items if item.key not in self.sent]
        untried = [item.key for item in self._waiting if item.key not in self._tried]
        self._first_seen = {key: self._first_seen.get(key, now) for key in untried}

    @property
    def due(self) -> float:
        """A new item does not wait for the pause after a failure, since the target may be back."""
        for_new = max(min(self._first_seen.values(), default=_NEVER) + SETTLE, self._last_try + GAP)
        has_failed = any(item.key in self._tried for item in self._waiting)
        return min(for_new, self._last_try + self._pause) if has_failed else for_new

    @property
    def has_untried(self) -> bool:
        return bool(self._first_seen)

    def take(self, now: float) -> list[Item]:
        """All that waits, the new items first. The caller sends them, and then calls `note`."""
        items = sorted(self._waiting, key=lambda item: item.key in self._tried)
        self._tried.update(item.key for item in items)
        self._first_seen, self._last_try = {}, now
        return items

    def note(self, items: list[Item], *, has_arrived: bool) -> None:
        if has_arrived:
            # Not what has gone meanwhile, which would be taken for sent if it has come back.
            self.sent.update(item.key for item in items if item.key in self._tried)
            self._waiting = [item for item in self._waiting if item.key not in self.sent]
        self._pause = GAP if has_arrived else min(2 * self._pause, _LONGEST_PAUSE)
