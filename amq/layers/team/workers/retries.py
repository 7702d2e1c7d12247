"""When a job that has failed is tried again."""

from __future__ import annotations

import time
from dataclasses import dataclass

from amq.layers.team.workers.jobs import Failed, JobKey

TRIES = 5
_PAUSES = (1, 4, 15, 60)  # After each failure but the last, as multiples of the first pause.
_KEPT_FOR = 3600  # Seconds after its pause. A job that has not come back by then has gone to another worker.


@dataclass
class Setback:
    """What one worker knows of a job that it has given back, beyond the count of failures in the queue."""

    not_before: float = 0.0  # By `time.monotonic`.
    paused_after: int = 0  # The number of failures that `not_before` is the pause for.
    unrecorded: int = 0  # Failures that could not be written down, as on a full disk.
    to_record: Failed | None = None  # A failure to write down at the next lease, in place of a run.
    told: str = ""  # The last reason that its sender was told.


class Retries:
    """The setbacks of the jobs that wait. Any thread may call it: each step on the dict is atomic."""

    def __init__(self, first_pause: float) -> None:
        self._first_pause = first_pause
        self._setbacks: dict[JobKey, Setback] = {}

    def pause_after(self, failures: int) -> float:
        return self._first_pause * _PAUSES[min(max(failures, 1), len(_PAUSES)) - 1]

    def take_out(self, key: JobKey) -> Setback:
        """For a job that has just been leased. Unless it is put back, it is forgotten."""
        return self._setbacks.pop(key, None) or Setback()

    def put_back(self, key: JobKey, setback: Setback, pause: float = 0.0) -> None:
        """Call it before the lease is ended, since another slot may take the job at once."""
        setback.not_before = time.monotonic() + pause
        self._setbacks[key] = setback

    def pausing(self) -> dict[JobKey, float]:
        """For each job whose pause is not over, the seconds that are left."""
        now, left = time.monotonic(), {}
        for key, setback in self._setbacks.copy().items():
            if setback.not_before > now:
                left[key] = setback.not_before - now
            elif setback.not_before < now - _KEPT_FOR:
                self._setbacks.pop(key, None)
        return left

    def waiting(self) -> list[JobKey]:
        return list(self._setbacks.copy())
