"""A worker's lines on stdout and its warnings on stderr, written so that a reader who stalls holds up no job."""

from __future__ import annotations

import logging
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import amq
from amq import layer

_GATHERING = 0.04  # Seconds. Waking the writing thread for each line would cost a tenth of a quick job.
_MOST_WAITING = 10_000  # Lines. Further ones are counted, and left out.
_MOST_REMEMBERED = 1000  # Warnings, each of which is given once.


@dataclass
class Event:
    """`kind` is started, or how the message ended: answered, failed, cancelled, skipped and so on."""

    kind: str
    message: amq.Message
    session: str
    detail: str = ""
    seconds: float | None = None


def _as_json(event: Event) -> dict[str, object]:
    mail = event.message
    return {
        "schema_version": 1,
        "event": event.kind,
        "id": mail.id,
        "from": mail.origin,
        "session": event.session,
        "thread": mail.thread,
        "subject": mail.subject,
        "detail": event.detail,
        "seconds": event.seconds,
    }


def _as_text(event: Event) -> str:
    mail = event.message
    if event.seconds is None:
        opening = mail.subject or mail.body_bytes[:300].decode(errors="ignore")
        where = f" in {event.session}" if event.session else ""
        facts = f"from {mail.origin}{where}: {' '.join(opening[:300].split())[:80]}"
    else:
        facts = f"after {event.seconds:.1f} s"
    line = f"{time.strftime('%H:%M:%S')} {layer.short_id(mail.id)} {event.kind} {facts}"
    return f"{line} ({' '.join(event.detail.split())})" if event.detail else line


class Log(logging.Handler):
    """One thread does the writing. If that fails, as on a closed pipe, it sets `error` and ends.

    It is also the handler for the warnings of amq's library.
    """

    def __init__(self, call: layer.Call) -> None:
        super().__init__()
        self._call = call
        self._waiting: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._left_out = 0
        self._warned: set[str] = set()
        self.error: amq.AmqError | None = None
        self._thread = threading.Thread(target=self._write_all, daemon=True)
        self._thread.start()

    def _write_all(self) -> None:
        try:
            while write := self._waiting.get():
                write()
                if self._left_out and self._waiting.qsize() <= 1:
                    count, self._left_out = self._left_out, 0
                    layer.tell(f"amq: warning: {count:,} lines were left out, since nothing read the worker's output")
                if self._waiting.empty():
                    time.sleep(_GATHERING)
        except amq.AmqError as error:
            self.error = error

    def _add(self, write: Callable[[], None]) -> None:
        if self._waiting.qsize() < _MOST_WAITING:
            self._waiting.put(write)
        else:
            self._left_out += 1

    def show(self, event: Event) -> None:
        if self._call.json:
            self._add(partial(layer.write_json, _as_json(event), indent=False))
        else:
            self._add(partial(self._call.emit, None, _as_text(event)))

    def warn(self, problem: str) -> None:
        if problem not in self._warned:
            if len(self._warned) >= _MOST_REMEMBERED:
                self._warned.clear()
            self._warned.add(problem)
            self._add(partial(layer.tell, f"amq: warning: {problem}"))

    def emit(self, record: logging.LogRecord) -> None:
        self.warn(record.getMessage())

    def finish(self, is_in_a_hurry: Callable[[], bool]) -> None:
        """Wait until all is written. In a hurry, wait for a second only."""
        self._waiting.put(None)
        while True:
            self._thread.join(1)
            if is_in_a_hurry() or not self._thread.is_alive():
                return
