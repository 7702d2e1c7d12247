"""What a worker tells others of its state."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

import amq
from amq.layers.team.workers.jobs import author

_State = Literal["working", "idle", "limited"]
# Other workers on the handle write the same record, and one that stays unchanged counts as "no activity".
_REPEAT = 2.0


class StateReporter:
    """The start of work is written at once. The rest waits for `update`, so that a run of quick jobs costs little."""

    def __init__(self, mailbox: amq.Mailbox) -> None:
        self._mailbox = mailbox
        self._jobs: list[amq.Message] = []
        self._limit, self._limited_until = "", 0.0
        self._said: tuple[str, str] = ("", "")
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

    def limit(self, reason: str, until: float) -> None:
        self._limit, self._limited_until = " ".join(reason.split()), until
        self.update()

    def _state(self) -> tuple[_State, str]:
        if time.monotonic() < self._limited_until:
            return "limited", self._limit
        at_work = [f"{message.id[-8:]} for {author(message)}" for message in self._jobs.copy()]
        return ("working", f"on {', '.join(at_work)}") if at_work else ("idle", "")

    def update(self) -> None:
        with self._lock, suppress(amq.AmqError):  # The state is a courtesy, and no job waits for it.
            state, detail = self._state()
            if (state, detail) != self._said or (state != "idle" and time.monotonic() > self._said_at + _REPEAT):
                self._mailbox.set_state(state, detail)
                self._said, self._said_at = (state, detail), time.monotonic()
