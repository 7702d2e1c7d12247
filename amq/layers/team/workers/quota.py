"""Tell a model's quota from a job that fails by itself and only speaks of one.

The words cannot settle that, so the next job does. If it succeeds, the first had failed by itself. If it says the same,
or there is none, the worker is limited, and rests.
"""

from __future__ import annotations

import re
import threading
import time
from dataclasses import dataclass

import amq
from amq.layers.team.workers.jobs import Failed, JobKey

_PHRASES = (
    r"\brate[ -]limit(ed|s?\b(?![./]\w))|\brate_limit(_error|_exceeded|')|\busage ?limit|too many requests",
    r"(?<!disk )\bquota (exceeded|exhausted|reached)|(out of |insufficient_)quota|(exceeded|exhausted) your .*quota",
    r"resource_exhausted|billing_error|overloaded(_error|')|credit balance is too low",
    r"\b(hit|reached) your [\w -]{0,30}limit|\b(session|\d+-hour|daily|weekly|monthly) limit (reached|exceeded)",
)
_QUOTA = re.compile("|".join(_PHRASES), re.IGNORECASE)
_FAILED_TEST = re.compile(r"\bAssertionError\b|^FAILED ")  # A test of rate limits has met none.
_LAST_LINES = 3
_LONGEST_REST = 900.0


def is_spoken_of(text: str) -> bool:
    """Whether the last lines of an error, or of a program's output, speak of a quota."""
    lines = [line for line in text.splitlines() if line.strip()][-_LAST_LINES:]
    return any(_QUOTA.search(line) and not _FAILED_TEST.search(line) for line in lines)


@dataclass
class Suspect:
    """A job that has spoken of a quota, at the time `since`, by `time.monotonic`."""

    key: JobKey
    message: amq.Message
    failure: Failed
    since: float
    seconds: float  # How long it ran.


class QuotaWatch:
    """At most one `suspect` waits for the next job's result. Any thread may call it."""

    def __init__(self, first_rest: float) -> None:
        self._first_rest = self._next_rest = min(first_rest, _LONGEST_REST)
        self._rest_until = 0.0
        self.suspect: Suspect | None = None
        self._have_spoken: set[JobKey] = set()
        self._lock = threading.Lock()

    def rest_left(self) -> float:
        return max(0.0, self._rest_until - time.monotonic())

    def behind_the_others(self) -> set[JobKey]:
        """The jobs to pass over while there is a suspect. One that has itself spoken of a quota would prove little."""
        with self._lock:
            return set(self._have_spoken) if self.suspect else set()

    def allow_those_that_have_spoken(self) -> None:
        """For when no other job is left. They may have met a real quota, which has since been reset."""
        with self._lock:
            self._have_spoken = {self.suspect.key} if self.suspect else set()

    def note(self, suspect: Suspect) -> bool:
        """A job has spoken of a quota. True if that shows the worker to be limited, as another has said the same."""
        with self._lock:
            self._have_spoken.add(suspect.key)
            if self.rest_left() or (self.suspect and self.suspect.key != suspect.key):
                return True
            self.suspect = suspect
            return False

    def note_success(self, started: float) -> Suspect | None:
        """A job that was started at this time has succeeded. Gives the suspect, if that has thus failed by itself."""
        with self._lock:
            self._next_rest, suspect = self._first_rest, self.suspect
            if not suspect or started < suspect.since:
                return None
            self.suspect = None
            self._have_spoken.discard(suspect.key)
            return suspect

    def begin_rest(self) -> None:
        """The suspect is let off, since a success after the rest may only mean that the quota is back."""
        with self._lock:
            self.suspect = None
            if not self.rest_left():  # Or another slot has just met the same limit.
                self._rest_until = time.monotonic() + self._next_rest
                self._next_rest = min(2 * self._next_rest, _LONGEST_REST)
