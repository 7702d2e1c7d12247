"""Where the ledger lies, and who writes to it."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import amq
from amq import layer
from amq.layers.ledger import rules
from amq.layers.ledger.paths import Paths
from amq.layers.ledger.records import Problem, Resource

NAME = "ledger"
_OWNS = [f"extensions/{NAME}/{pattern}" for pattern in ("decisions/*.jsonl", "claims/*.json", "claims.lock")]


class Refusal(amq.AmqError):
    """A failure whose `details` belong beside the error in JSON."""

    def __init__(self, message: str, code: str, remedy: Sequence[str | layer.Step] = (), **details: object) -> None:
        super().__init__(message, code, remedy=remedy)
        self.details = details


def warning(code: str, file: str, problem: str, *, line: int = 0, holder: str = "") -> Problem:
    message = f"{file}: {problem}"
    if line:
        return {"code": code, "file": file, "line": line, "message": message}
    if holder:
        return {"code": code, "file": file, "holder": holder, "message": message}
    return {"code": code, "file": file, "message": message}


SKIP_DAMAGED = "to see only what can be read"


def how_to_skip_damage(purpose: str) -> list[str | layer.Step]:
    """The remedy for damaged files, if going on without them has a `purpose`."""
    return [f"{purpose}, pass skip_damaged", layer.Step(" (`--skip-damaged`)", "")] if purpose else []


def summary(warnings: Sequence[Problem]) -> str:
    """The first two in words, and how many more there are."""
    problems = [warning["message"][:300] for warning in warnings[:2]]
    if len(warnings) > 2:
        problems.append(f"and {len(warnings) - 2} more")
    return "; ".join(problems)


class Store:
    """One agent's view of the ledger. `me` may be "" for reading. `now` gives milliseconds since 1970."""

    def __init__(
        self, queue: layer.Queue, me: str = "", now: Callable[[], int] = lambda: time.time_ns() // 10**6
    ) -> None:
        self.queue, self.me, self.now = queue, me, now
        self.writer = me and (f"{me}@{queue.session}" if queue.session else me)
        self._base = queue.sibling("")
        self.home = self._base.extension_dir(NAME, create=False)
        self.doubts: list[Problem] = []  # Warnings about what was taken to be meant by a path.

    def spellings(self, name: str, topic: bool = False) -> list[Resource]:
        """The resource that is meant, and then the others as which it may have been recorded."""
        if topic:
            return [rules.resource(name, topic=True)]
        meaning = Paths(self.queue).meaning(name)
        if meaning.doubt:
            self.doubts.append({"code": "unclear_path", "message": meaning.doubt})
        others = [Resource(scope="path", resource=spelling) for spelling in meaning.spellings]
        return [rules.resource(meaning.label), *others]

    def resource(self, name: str, topic: bool = False) -> Resource:
        return self.spellings(name, topic)[0]

    def subjects(self, path: str | None, topic: str | None) -> list[Resource]:
        if path is not None and topic is not None:
            raise amq.UsageError("a subject is a path or a topic; give one of them", "invalid_resource")
        if topic is not None:
            return self.spellings(topic, topic=True)
        return [] if path is None else self.spellings(path)

    def subject(self, path: str | None, topic: str | None) -> Resource | None:
        return next(iter(self.subjects(path, topic)), None)

    def exactly(self, paths: Iterable[str], *, follow_links: bool = True) -> list[Resource]:
        """Absolute paths that a program gave, without those outside the project."""
        labels = filter(None, map(Paths(self.queue).label if follow_links else self.queue.relative, paths))
        return [{"scope": "path", "resource": label} for label in labels]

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

    def create(self) -> None:
        if not os.path.exists(f"{self._base.extension_dir(NAME)}/manifest.json"):
            self._base.write_manifest(NAME, amq.__version__, _OWNS)

    @contextmanager
    def writing(self, lock: str, timeout: float) -> Iterator[None]:
        try:
            self.create()
            with layer.locked(f"{self.home}/{lock}", timeout, quick=True):
                yield
        except amq.AmqError as error:
            if error.code in ("io_error", "bad_mailbox"):
                error.code = "store_unavailable"
            raise
