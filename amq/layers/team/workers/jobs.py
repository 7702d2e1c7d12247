"""One message that a worker runs, and the ways in which that can end without an answer."""

from __future__ import annotations

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import BinaryIO, NamedTuple, Protocol

import amq
from amq import layer
from amq.layers.team.workers.review import Review, Verdict

MESSAGE_LIMIT = 10 << 20
ATTACHMENT_LIMIT = 1 << 30
_TAIL = 2000  # Bytes that are kept of the end of each stream.
_REASON = 900  # A failed lease keeps 1,000 characters of its reason.
_MOST_REMARKS = 100


class JobKey(NamedTuple):
    """Which message of all that a worker serves. The base root's session is ""."""

    session: str
    file_name: str


def _end_of(text: str, length: int) -> str:
    return text if len(text) <= length else f"…{text[1 - length :]}"


class Failed(Exception):
    """The job has failed, for this `cause`. `stdout` and `stderr` are the ends of what it wrote.

    If it `speaks_of_quota`, that may be no fault of the job's.
    """

    def __init__(self, cause: str, stdout: str = "", stderr: str = "", *, speaks_of_quota: bool = False) -> None:
        super().__init__(cause)
        self.cause, self.stdout, self.stderr = cause, stdout, stderr
        self.speaks_of_quota = speaks_of_quota

    def because(self, cause: str) -> Failed:
        """The same output, as a plain failure with another cause."""
        return Failed(cause, self.stdout, self.stderr)

    def summary(self, length: int) -> str:
        """The cause and the end of each stream, in about so many characters."""
        if not (self.stdout or self.stderr):
            return self.cause[:length]
        cause = self.cause[: length * 2 // 3]
        room = length - len(cause)
        if not (self.stdout and self.stderr):
            return f"{cause}: {_end_of(self.stdout or self.stderr, room)}"
        return f"{cause}: stdout: {_end_of(self.stdout, room // 2)}; stderr: {_end_of(self.stderr, room // 2)}"

    def __str__(self) -> str:
        return self.summary(_REASON)

    def report(self, lead: str) -> str:
        """For the job's sender. The first line says it in short, since `ask` and `status` show only a note's start."""
        short = self.summary(230)
        parts = [f"{lead}: {' '.join(short.split())}"]
        if self.cause not in short:
            parts.append(self.cause)
        if self.stdout not in short or self.stderr not in short:
            streams = {"stdout": self.stdout, "stderr": self.stderr}
            parts += [f"The end of {name}:\n{text}" for name, text in streams.items() if text]
        return "\n\n".join(parts)


class Declined(Exception):
    """The job will not be done, and its sender is to be told why, and given any output."""


class CalledOff(Exception):
    """Its sender has cancelled it, or it has been passed on."""


class Interrupted(Exception):
    """The worker is stopping."""


class CannotStart(amq.AmqError):
    """No job can run, so the worker stops."""

    code = "cannot_start"


class Tail:
    """The end of what a program has written to one stream."""

    def __init__(self) -> None:
        self._data = b""

    def write(self, data: bytes) -> None:
        self._data = (self._data + data[-_TAIL:])[-_TAIL:]

    def __str__(self) -> str:
        return self._data.decode(errors="replace").strip()


class Output:
    """The reply's text. It is kept in memory until it is too long for a message, and then in a file to attach."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.size = 0
        self.tail = Tail()
        self._folder = ""
        self._file: BinaryIO | None = None

    def write(self, data: bytes) -> None:
        self.size += len(data)
        self.tail.write(data)
        if self.size > ATTACHMENT_LIMIT:
            raise Failed("its output is over the limit of 1 GiB")
        if self.size > MESSAGE_LIMIT:
            self._write_to_file(data)
        else:
            self.data += data

    def _write_to_file(self, data: bytes) -> str:
        """Returns the file's path. What was in memory goes into it first."""
        try:
            if not self._file:
                self._folder = tempfile.mkdtemp(prefix="amq-output-")
                self._file = open(f"{self._folder}/output.txt", "wb")  # noqa: SIM115
                self._file.write(self.data)
                self.data = bytearray()
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            problem = f"its output is too long for a message, and cannot be kept in {tempfile.gettempdir()}"
            raise Failed(f"{problem} ({error.strerror}); make room there, or set TMPDIR") from None
        return self._file.name

    def as_file(self) -> str:
        return self._write_to_file(b"")

    def close(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
        if self._file:
            with suppress(OSError):  # A full disk has been reported by the write that met it.
                self._file.close()

    def clear(self) -> None:
        self.close()
        self.data, self.size, self.tail = bytearray(), 0, Tail()
        self._folder, self._file = "", None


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

    def __init__(
        self,
        inbox: layer.JobInbox,
        environment: Mapping[str, str],
        message: amq.Message,
        folder: str,
        output: Output,
        check: Callable[[Job], None],
    ) -> None:
        self._inbox, self._check = inbox, check
        self.me = inbox.mailbox.me
        self.queue = inbox.queue  # The root that the message came to.
        self.environment = environment  # Pinned to that root.
        self.message = message
        self.folder = folder
        self.files = inbox.mailbox.save(message.id, folder) if message.attachments else []
        self.review = Review(message, self.files) if message.has_patch else None
        self.output = output
        self.remarks: list[str] = []  # For the line that the worker shows at the job's end.
        self.started = time.monotonic()  # Its timeout counts from here.
        self.looked_at = time.time()  # When the worker last asked whether it is still wanted.

    def check(self) -> None:
        self._check(self)

    def remark(self, words: str) -> None:
        if len(self.remarks) < _MOST_REMARKS:
            self.remarks.append(words)

    def verdict(self) -> Verdict:
        """Once it has run: what its output clearly says of its patch."""
        return self.review.verdict_in(self.output.data.decode(errors="replace")) if self.review else ""

    def variables(self) -> dict[str, str]:
        message = self.message
        told = {"ID": message.id, "FROM": message.origin, "THREAD": message.thread, "SUBJECT": message.subject}
        # The body is all of a command's input, so a forward that is only partly the person's does not count.
        told["BY_PERSON"] = "1" if message.by_person and "note_lines" not in message.header else ""
        told["PATCH"] = self.review.patch if self.review else ""
        told["REVIEW"] = self.review.instruction() if self.review else ""
        # No header may keep a program from starting, as a NUL or a very long value would.
        safe = {name: value[:4096].replace("\0", "").encode(errors="replace") for name, value in told.items()}
        return {f"AMQ_{name}": os.fsdecode(value) for name, value in safe.items()} | {"AMQ_FILES": self.folder}

    def note_progress(self, words: str) -> None:
        try:
            self._inbox.reply(self.message, words.encode(errors="replace"), "progress")
        except amq.AmqError as error:  # The job goes on. If it has just been cancelled, `check` will find that.
            self.remark(f"a progress note was not sent: {error}")


class Runner(Protocol):
    def run(self, job: Job) -> None:
        """Write the reply to the job's output, or raise one of the exceptions above. Several may run at once."""

    def close(self) -> None:
        """End whatever is still running."""
