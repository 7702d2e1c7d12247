"""Where the ledger lies, and who writes to it."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import amq
from amq import layer
from amq.layers.ledger import rules
from amq.layers.ledger.rules import Json

NAME = "ledger"
_OWNS = [f"extensions/{NAME}/{pattern}" for pattern in ("decisions/*.jsonl", "claims/*.json", "claims.lock")]


class Refusal(amq.AmqError):
    """A failure whose `details` belong beside the error in JSON."""

    def __init__(self, message: str, code: str, **details: object) -> None:
        super().__init__(message, code)
        self.details = details


def warning(code: str, file: str, problem: str, **more: int) -> Json:
    return {"code": code, "file": file, **more, "message": f"{file}: {problem}"}


class Store:
    """One agent's view of the ledger. `me` may be "" for reading. `now` gives milliseconds since 1970."""

    def __init__(
        self, queue: layer.Queue, me: str = "", now: Callable[[], int] = lambda: time.time_ns() // 10**6
    ) -> None:
        self.queue, self.me, self.now = queue, me, now
        self.writer = me and (f"{me}@{queue.session}" if queue.session else me)
        self._base = queue.sibling("")
        self.home = self._base.extension_dir(NAME, create=False)

    def resource(self, name: str, topic: bool = False) -> Json:
        return rules.resource(name, topic=topic, relative=self.queue.relative)

    def subject(self, path: str | None, topic: str | None) -> Json | None:
        if path is not None and topic is not None:
            raise amq.UsageError("a subject is a path or a topic; give one of them", "invalid_resource")
        return self.resource(topic, True) if topic is not None else None if path is None else self.resource(path)

    def files(self, folder: str, ending: str) -> list[str]:
        """Paths within the ledger. One that cannot be listed is never taken for empty."""
        try:
            if os.path.islink(self.home) or os.path.islink(f"{self.home}/{folder}"):
                raise OSError(0, "it is a symlink")
            names = os.listdir(f"{self.home}/{folder}")
        except FileNotFoundError:
            return []
        except OSError as error:
            problem = f"{self.home}/{folder} cannot be read ({error.strerror}); check it with `ls -ld`"
            raise amq.AmqError(problem, "store_unavailable") from None
        return [f"{folder}/{name}" for name in sorted(names) if name.endswith(ending) and name[0] != "."]

    @contextmanager
    def writing(self, lock: str, timeout: float) -> Iterator[None]:
        try:
            if not os.path.exists(f"{self._base.extension_dir(NAME)}/manifest.json"):
                self._base.write_manifest(NAME, amq.__version__, _OWNS)
            with layer.locked(f"{self.home}/{lock}", timeout):
                yield
        except amq.AmqError as error:
            if error.code in ("io_error", "bad_mailbox"):
                error.code = "store_unavailable"
            raise
