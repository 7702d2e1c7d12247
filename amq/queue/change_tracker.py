"""For a program that shows a whole tree for hours: notice changes, at a cost that old sessions hardly add to."""

from __future__ import annotations

import glob
import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from amq.base import cache
from amq.queue import layout
from amq.queue.roots import NoTracker

T = TypeVar("T")

ASLEEP_AFTER = 86_400  # Seconds without a change.
SWEEP = 60  # Seconds between two looks at a session that is asleep.
_ENTRANCES = ("", "/inbox/new", "/inbox/cur", "/outbox/sent", "/dlq/new")
_REST = ("/presence.json", "/inbox/marks", "/inbox/held/leased", "/dlq/cur")


@dataclass
class _Sight:
    digest: int
    asleep_until: float
    answers: dict[str, Any] = field(default_factory=dict)


def _times(paths: Sequence[str]) -> tuple[list[int], int]:
    """When each last changed in any way, and when the latest was written."""
    changed, written = [], 0
    for path in paths:
        try:
            info = os.lstat(path)
        except OSError:
            continue
        changed.append(info.st_ctime_ns)
        written = max(written, info.st_mtime_ns)
    return changed, written


class ChangeTracker(NoTracker):
    """`also` are glob patterns below the base root. Safe to use from several threads."""

    def __init__(self, base: str, also: Sequence[str] = ()) -> None:
        self._base, self._also = base, [f"{glob.escape(base)}/{pattern}" for pattern in ("meta/config.json", *also)]
        self._sights: dict[str, _Sight] = {}
        self._lasting: dict[str, Any] = {}
        self._sessions: tuple[int | None, float, list[str]] = (None, 0, [])
        self._lock = threading.RLock()

    def sessions(self, base: str) -> list[str]:
        if base != self._base:
            return layout.sessions(base)
        stamp, (seen, until, names) = cache.stamp([self._base]), self._sessions
        if stamp is None or stamp != seen or time.monotonic() > until:
            names = layout.sessions(self._base)
            self._sessions = stamp, time.monotonic() + 5, names  # A folder becomes a session after it is made.
        return names

    def look_at(self, root: str) -> None:
        with self._lock:
            now, old = time.time_ns(), self._sights.get(root)
            mailboxes = [layout.mailbox(root, handle) for handle in layout.handles(root)]
            times, written = _times([root, *(mailbox + part for mailbox in mailboxes for part in _ENTRANCES)])
            is_asleep = root != self._base and now - written > ASLEEP_AFTER * 10**9
            if not is_asleep:
                times += _times([mailbox + part for mailbox in mailboxes for part in _REST])[0]
            is_asleep = is_asleep and cache.is_settled(max(times, default=0), now)
            digest = hash(tuple(times))
            answers = old.answers if old and is_asleep and old.digest == digest else {}
            self._sights[root] = _Sight(digest, time.monotonic() + SWEEP if is_asleep else 0, answers)

    def version(self) -> str:
        """Differs after any change, which in a session that is asleep may take `SWEEP` seconds to be noticed."""
        with self._lock:
            roots, now = [self._base, *(f"{self._base}/{name}" for name in self.sessions(self._base))], time.monotonic()
            for root in roots:
                if root not in self._sights or self._sights[root].asleep_until < now:
                    self.look_at(root)
            self._sights = {root: self._sights[root] for root in roots}
            others = _times([path for pattern in self._also for path in glob.glob(pattern)])[0]
            return f"{hash((*roots, *others, *(sight.digest for sight in self._sights.values()))):x}"

    def wake(self) -> None:
        """Have the next `version` look at everything."""
        with self._lock:
            for sight in self._sights.values():
                sight.asleep_until = 0

    def recall(self, root: str, key: str, work_out: Callable[[], T], *, lasting: bool = False) -> T:
        sight = self._sights.get(root)
        if lasting:
            answers, key = self._lasting, f"{root} {key}"
        elif sight and time.monotonic() < sight.asleep_until:
            answers = sight.answers
        else:
            return work_out()
        if key not in answers:
            answers[key] = work_out()
        found: T = answers[key]
        return found
