"""Tell others whether a worker is idle, working or limited, in each root that it serves."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

import amq
from amq.layers.team.workers.served import ServedRoot, ServedRoots

_State = Literal["working", "idle", "limited"]
# Other workers on the handle write the same record, and one that stays unchanged counts as "no activity".
_REPEAT = 2.0


class StateReporter:
    """The start of work is written at once. The rest waits for `update`, so that a run of quick jobs costs little."""

    def __init__(self, roots: ServedRoots, warn: Callable[[str], None]) -> None:
        self._roots, self._warn = roots, warn
        self._jobs: list[amq.Message] = []
        self._limit, self._limited_until = "", 0.0
        self._said: tuple[str, str] = ("", "")
        self._said_in: list[ServedRoot] = []
        self._said_at = 0.0
        self._lock = threading.Lock()

    @contextmanager
    def working_on(self, message: amq.Message) -> Iterator[None]:
        self._jobs.append(message)
        if self._said[0] != "working":
            self.update()
        try:
            yield
        finally:
            self._jobs.remove(message)

    def limit(self, reason: str, seconds: float) -> None:
        self._limit, self._limited_until = " ".join(reason.split()), time.monotonic() + seconds
        self.update()

    def _state(self) -> tuple[_State, str]:
        if time.monotonic() < self._limited_until:
            return "limited", self._limit
        at_work = [f"{message.id[-8:]} for {message.origin}" for message in self._jobs.copy()]
        return ("working", f"on {', '.join(at_work)}") if at_work else ("idle", "")

    def update(self) -> None:
        with self._lock:
            (state, detail), roots = self._state(), self._roots.all
            is_due = state != "idle" and time.monotonic() > self._said_at + _REPEAT
            if not is_due and (state, detail) == self._said and roots == self._said_in:
                return
            self._said, self._said_in, self._said_at = (state, detail), roots, time.monotonic()
            for root in roots:
                try:
                    root.inbox.set_state(state, detail)
                except amq.AmqError as error:  # The state is a courtesy, and no job waits for it.
                    self._said = ("", "")  # So that the next update tries again.
                    if root.inbox.is_ours():
                        self._warn(f"the worker's state could not be written in {root.inbox.queue.root} ({error.code})")
