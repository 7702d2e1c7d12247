"""Notice changes to a whole tree, for a program that shows it for hours.

A session in which nothing has been written for a day is *asleep*. It is checked only once a minute, and what was worked
out from it is kept until it changes, so that old sessions add little to the cost.
"""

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
from amq.queue.context import NoTracker

T = TypeVar("T")

ASLEEP_AFTER = 86_400  # Seconds without a change.
SWEEP = 60  # Seconds between two checks of a session that is asleep.
_SESSION_LIST_LASTS = 5  # Seconds. A folder becomes a session after it is made, which the base's stamp does not show.
# The parts of a mailbox whose change wakes a session, and those that are watched only while it is awake.
_WAKING_PARTS = ("", "/inbox/new", "/inbox/cur", "/outbox/sent", "/dlq/new")
_OTHER_PARTS = ("/presence.json", "/inbox/marks", "/inbox/held/leased", "/dlq/cur")


@dataclass
class _RootState:
    digest: int  # Of the ctimes of its parts.
    asleep_until: float  # By the monotonic clock; 0 if it is awake.
    answers: dict[str, Any] = field(default_factory=dict)  # These outlast a check that finds no change.
    brief_answers: dict[str, Any] = field(default_factory=dict)  # These end with the next check.


def _times(paths: Sequence[str]) -> tuple[list[int], int]:
    """The ctime of each, and the latest mtime of any."""
    ctimes, last_written = [], 0
    for path in paths:
        try:
            info = os.lstat(path)
        except OSError:
            continue  # Most parts are made only when first needed. One that appears adds a time, and so is noticed.
        ctimes.append(info.st_ctime_ns)
        last_written = max(last_written, info.st_mtime_ns)
    return ctimes, last_written


class ChangeTracker(NoTracker):
    """`also` are glob patterns of more files to watch, below the base root. Safe to use from several threads."""

    def __init__(self, base: str, also: Sequence[str] = ()) -> None:
        self._base = base
        self._patterns = [f"{glob.escape(base)}/{pattern}" for pattern in ("meta/config.json", *also)]
        self._roots: dict[str, _RootState] = {}
        self._lasting_answers: dict[str, Any] = {}
        # One tuple, so that threads replace it whole: the base's stamp, when the list runs out, and the list.
        self._sessions: tuple[cache.Stamp, float, list[str]] = (None, 0, [])
        self._lock = threading.RLock()

    def sessions(self, base: str) -> list[str]:
        if base != self._base:
            return layout.sessions(base)
        kept_stamp, good_until, names = self._sessions
        stamp = cache.stamp([base])
        if not cache.holds(kept_stamp, stamp) or time.monotonic() > good_until:
            names = layout.sessions(base)
            self._sessions = stamp, time.monotonic() + _SESSION_LIST_LASTS, names
        return names

    def check(self, root: str) -> None:
        """Look at one root now, even if it is asleep."""
        with self._lock:
            now, before = time.time_ns(), self._roots.get(root)
            mailboxes = [layout.mailbox(root, handle) for handle in layout.handles(root)]
            ctimes, last_written = _times([root, *(mailbox + part for mailbox in mailboxes for part in _WAKING_PARTS)])
            is_idle = root != self._base and now - last_written > ASLEEP_AFTER * 10**9
            if not is_idle:
                other_ctimes, _ = _times([mailbox + part for mailbox in mailboxes for part in _OTHER_PARTS])
                ctimes += other_ctimes
            is_asleep = is_idle and cache.is_settled(max(ctimes, default=0), now)
            digest = hash(tuple(ctimes))
            answers = before.answers if before and is_asleep and before.digest == digest else {}
            self._roots[root] = _RootState(digest, time.monotonic() + SWEEP if is_asleep else 0, answers)

    def version(self) -> str:
        """Differs after any change, which in a session that is asleep may take `SWEEP` seconds to be noticed."""
        with self._lock:
            roots = [self._base, *(f"{self._base}/{name}" for name in self.sessions(self._base))]
            now = time.monotonic()
            for root in roots:
                if root not in self._roots or self._roots[root].asleep_until < now:
                    self.check(root)
            self._roots = {root: self._roots[root] for root in roots}  # Without the sessions that have gone.
            other_ctimes, _ = _times([path for pattern in self._patterns for path in glob.glob(pattern)])
            return f"{hash((*roots, *other_ctimes, *(state.digest for state in self._roots.values()))):x}"

    def wake_all(self) -> None:
        """Have the next `version` check every session."""
        with self._lock:
            for state in self._roots.values():
                state.asleep_until = 0

    def kept_while_asleep(self, root: str) -> dict[str, Any] | None:
        state = self._roots.get(root)
        return state.brief_answers if state and time.monotonic() < state.asleep_until else None

    def recall(self, root: str, key: str, work_out: Callable[[], T], *, lasting: bool = False) -> T:
        """What `work_out` says of a root. That is kept while the root is asleep or, if `lasting`, for good."""
        state = self._roots.get(root)
        if lasting:
            answers, key = self._lasting_answers, f"{root} {key}"
        elif state and time.monotonic() < state.asleep_until:
            answers = state.answers
        else:
            return work_out()
        if key not in answers:
            answers[key] = work_out()
        answer: T = answers[key]
        return answer
