"""One message that a worker runs, and the ways in which that can end without an answer."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, Protocol

import amq

MESSAGE_LIMIT = 10 << 20
ATTACHMENT_LIMIT = 1 << 30
_REASON = 900  # A failed lease keeps 1,000 characters of its reason.
# Whole phrases only: a job that is wrongly taken for limited is tried for ever, and holds up those behind it.
_QUOTA_PHRASES = (
    r"\brate[ -]limit(ed|s?\b(?![./]\w))|\brate_limit(_error|_exceeded|')|\busage ?limit|too many requests",
    r"(?<!disk )\bquota (exceeded|exhausted|reached)|(out of |insufficient_)quota|(exceeded|exhausted) your .*quota",
    r"resource_exhausted|billing_error|overloaded(_error|')",
)
_QUOTA = re.compile("|".join(_QUOTA_PHRASES), re.IGNORECASE)


class Failed(Exception):
    """It counts as one of the job's attempts."""


class Limited(Exception):
    """The model refuses for now, which is no fault of the job."""


class Declined(Exception):
    """The job will not be done, and its sender is to be told why."""


class CalledOff(Exception):
    """Its sender has cancelled it, or it has been passed on."""


class Interrupted(Exception):
    """The worker is stopping."""


class CannotStart(amq.AmqError):
    """No job can run, so the worker stops."""

    code = "cannot_start"


def is_about_quota(error: str) -> bool:
    return bool(_QUOTA.search(error))


def author(message: amq.Message) -> str:
    """Who answers for it: `handle`, or `handle@project` for another project's agent. Of a forward, its forwarder."""
    project = message.header.get("reply_project")  # Go AMQ may name the sender's project only here.
    if project and "@" not in message.origin and not message.header.get("forwarded_by"):
        return f"{message.origin}@{project}"
    return message.origin


class Tail:
    """The end of what a program has written to stderr."""

    def __init__(self) -> None:
        self._data = b""

    def write(self, data: bytes) -> None:
        self._data = (self._data + data)[-_REASON:]

    def __str__(self) -> str:
        return self._data.decode(errors="replace").strip()

    def after(self, cause: str) -> str:
        return f"{cause}: {self}" if str(self) else cause


class Output:
    """The reply's text. It is kept in memory until it is too long for a message, and then in a file to attach."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.size = 0
        self._file: BinaryIO | None = None

    def write(self, data: bytes) -> None:
        self.size += len(data)
        if self.size > ATTACHMENT_LIMIT:
            raise Failed("its output is over the limit of 1 GiB")
        if self.size > MESSAGE_LIMIT:
            self._spill().write(data)
        else:
            self.data += data

    def _spill(self) -> BinaryIO:
        if not self._file:
            self._file = open(f"{tempfile.mkdtemp(prefix='amq-output-')}/output.txt", "wb")  # noqa: SIM115
            self._file.write(self.data)
        return self._file

    def as_file(self) -> str:
        (file := self._spill()).flush()
        return file.name

    def close(self) -> None:
        if self._file:
            shutil.rmtree(os.path.dirname(self._file.name), ignore_errors=True)
            with suppress(OSError):  # A full disk has been reported by the write that met it.
                self._file.close()


class Folders:
    """Empty folders for jobs' files. One that stays empty is used again: a new one costs a tenth of a quick job."""

    def __init__(self) -> None:
        self._spare: list[str] = []

    def _take(self) -> str:
        with suppress(IndexError, OSError):  # It may have been cleared away while the worker was idle.
            if not os.listdir(folder := self._spare.pop()):
                return folder
        return tempfile.mkdtemp(prefix="amq-job-")

    @contextmanager
    def lend(self) -> Iterator[str]:
        folder = self._take()
        try:
            yield folder
        finally:
            if os.access(folder, os.R_OK) and not os.listdir(folder):
                self._spare.append(folder)
            else:
                shutil.rmtree(folder, ignore_errors=True)

    def close(self) -> None:
        for folder in self._spare:
            shutil.rmtree(folder, ignore_errors=True)


class Job:
    """Whoever runs it calls `check` several times a second, which raises when the job must end."""

    def __init__(self, mailbox: amq.Mailbox, message: amq.Message, folder: str, check: Callable[[Job], None]) -> None:
        self._mailbox, self._check = mailbox, check
        self.me = mailbox.me
        self.message = message
        self.folder = folder
        self.files = mailbox.save(message.id, folder) if message.attachments else []
        self.output = Output()
        self.remarks: list[str] = []  # For the line that the worker shows at the job's end.
        self.started = time.monotonic()  # Its timeout counts from here.
        self.looked_at = time.time()  # When the worker last asked whether it is still wanted.

    def check(self) -> None:
        self._check(self)

    def variables(self) -> dict[str, str]:
        message = self.message
        told = {"ID": message.id, "FROM": author(message), "THREAD": message.thread, "SUBJECT": message.subject}
        # No header may keep a program from starting, as a NUL or a very long value would.
        safe = {name: value[:4096].replace("\0", "").encode(errors="replace") for name, value in told.items()}
        return {f"AMQ_{name}": os.fsdecode(value) for name, value in safe.items()} | {"AMQ_FILES": self.folder}

    def note_progress(self, words: str) -> None:
        with suppress(amq.AmqError):  # The request may have just been cancelled, which `check` will find.
            self._mailbox.reply(self.message.id, words, outcome="progress")


class Runner(Protocol):
    def run(self, job: Job) -> None:
        """Write the reply to the job's output, or raise one of the exceptions above. Several may run at once."""

    def close(self) -> None:
        """End whatever is still running."""
