"""Read a command's input: a flag's own text, the file that `@path` names, stdin, or an answer to a question."""

from __future__ import annotations

import os
import sys

from amq.base import codec, message
from amq.base.errors import AmqError, UsageError
from amq.toolkit import output

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO

    from amq.base.codec import Json

_IDLE_STDIN = 2.0  # Seconds to wait for a first byte, where stdin may be open with nobody writing to it.


def _read(fd: int, limit: int) -> bytes:
    """Read to the end, but at most `limit` + 1 bytes. The extra byte tells the caller that the input is too long."""
    data = bytearray()
    while len(data) <= limit:
        try:
            if not (chunk := os.read(fd, min(1 << 20, limit + 1 - len(data)))):
                break
            data += chunk
        except BlockingIOError:
            import select

            select.select([fd], [], [])
    return bytes(data)


def file(flag: str, path: str, limit: int) -> bytes:
    """As `exact`, but for a text file: one with a byte order mark is turned into plain UTF-8."""
    data = exact(flag, path, limit)
    return data if len(data) > limit else codec.to_utf8(data)


def exact(flag: str, path: str, limit: int) -> bytes:
    """The bytes of the file that `flag` names, at most `limit` + 1. Raises AmqError if it cannot be read."""
    try:
        fd = os.open(os.path.expanduser(path), os.O_RDONLY)
        try:
            return _read(fd, limit)
        finally:
            os.close(fd)
    except OSError as error:
        problem = f'"{path}" cannot be read ({error.strerror})'
        if flag == "--body":
            step = "to send text that starts with @, pass it on stdin"
            raise AmqError(f"a --body that starts with @ names a file, and {problem}; {step}") from None
        raise AmqError(f"{flag} names a file, and {problem}; check the path") from None


def stdin(limit: int, patient: bool) -> bytes:
    """What is piped in, at most `limit` + 1 bytes. Unless `patient`, a pipe that stays silent counts as empty."""
    if sys.__stdin__ is None or os.isatty(0):
        return b""
    if not patient:
        import select

        # An empty --body is usually an unset variable, and agents' shells leave stdin open and idle.
        if not select.select([0], [], [], _IDLE_STDIN)[0]:
            return b""
    return _read(0, limit)


def body(value: str | None) -> bytes:
    """A message's body from the value of --body: the text itself, `@path` for a file, or `-` or nothing for stdin."""
    if value in (None, "", "-", "@-"):
        data = stdin(message.MAX_SIZE, patient=value != "")
    else:
        assert value is not None
        data = file("--body", value[1:], message.MAX_SIZE) if value[0] == "@" else os.fsencode(value)
    if len(data) > message.MAX_SIZE:
        raise message.too_large()
    return data


def plain_body(word: str | None) -> bytes:
    """As `body`, for the positional form `amq send bob TEXT`. There, a text that starts with @ is just text."""
    return os.fsencode(word) if word and word.startswith("@") else body(word)


def stdin_as_file() -> IO[bytes]:
    """Copy stdin to a temporary file, for `--attach -`. The file has no name, so a crash leaves nothing behind."""
    import tempfile

    if sys.__stdin__ is None or os.isatty(0):
        raise UsageError("--attach - reads stdin, which is a terminal or closed; pipe the file in")
    spool = tempfile.TemporaryFile()  # noqa: SIM115
    while spool.tell() <= message.MAX_ATTACHMENT and (chunk := _read(0, 1 << 20)):
        spool.write(chunk)
    return spool


def context(value: str) -> Json | None:
    """The JSON object that --context gives, as text or as `@path`. None if the flag is empty."""
    if not (value := value.strip()):
        return None
    data = file("--context", value[1:], message.MAX_HEADER) if value[0] == "@" else codec.well_formed(value).encode()
    if len(data) > message.MAX_HEADER:
        raise UsageError("--context is over the header limit of 1 MiB; move the bulk into the body", "too_large")
    try:
        parsed = codec.loads(data)
    except ValueError as error:
        raise UsageError(f"--context is not valid JSON ({error}); correct it") from None
    if not isinstance(parsed, dict):
        raise UsageError('--context must be a JSON object, such as {"path": "src/app.py"}')
    return parsed


def ask(question: str) -> str | None:
    """Print a question on stderr, and return the line that answers it, in lower case. None if stdin has ended."""
    output.tell(question, end=" ")
    answer = byte = b""
    # Byte by byte: the rest of stdin may be meant for a program that we go on to run.
    while sys.__stdin__ is not None and len(answer) < 4096 and (byte := _read(0, 0)) not in (b"", b"\n"):
        answer += byte
    if not os.isatty(0):
        output.tell("")
    return answer.decode(errors="replace").strip().lower() if answer or byte else None


def confirm(question: str, *, default: bool = False) -> bool:
    """Ask a yes-or-no question. An empty answer, or the end of stdin, gives `default`."""
    answer = ask(f"{question} {'[Y/n]' if default else '[y/N]'}")
    return answer in ("y", "yes") if answer else default


def one_form(usage: str, word: str | None, **flags: object) -> str:
    """For a command with two forms, such as `send bob TEXT` and `send --to bob --body TEXT`: refuse a mix of them.

    `word` is the first positional argument, and `flags` are the values of the flags that the positional form replaces.
    Returns `word` or, if there is none, the value of the first flag.
    """
    if word is None:
        return str(next(iter(flags.values())) or "")
    if mixed := [f"--{name}" for name, value in flags.items() if value not in (None, False, ())]:
        step = f"write `amq {usage}`, or use only flags"
        if "body" in flags:
            step += ", with the text after --body"
        raise UsageError(f"plain words do not mix with {' and '.join(mixed)}; {step}")
    return word
