"""Write to stdout and stderr, without buffering.

Mail is marked as read only after it has been shown. So when `write` returns, the bytes have left this process, and
when they cannot, it raises.
"""

from __future__ import annotations

import os
import sys

from amq.base import codec, text
from amq.base.errors import AmqError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json

errors_as_json = False  # Set by the command line, for a command of ours that is run with --json.
_warned: set[str] = set()


class OutputError(AmqError):
    code = "output_failed"


def _write(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(fd, view) :]
        except BlockingIOError:  # Some hosts hand over a non-blocking pipe.
            import select

            select.select([], [fd], [])


def write(data: str | bytes) -> None:
    """Write to stdout. `print` will not do: it buffers, uses the locale's encoding, and ignores a closed stdout."""
    global errors_as_json
    if not data:
        return
    errors_as_json = False  # A caller parses one JSON value, so a later error must go to stderr.
    try:
        if sys.__stdout__ is None:  # It was closed, so descriptor 1 may by now be one of our files.
            raise OSError(0, "it is closed")
        _write(1, data.encode(errors="surrogateescape") if isinstance(data, str) else data)
    except OSError as error:
        raise OutputError(f"cannot write to stdout ({error.strerror}); mail that was not shown stays unread") from None


def write_json(value: object, *, indent: bool = True, bulk: bool = False) -> None:
    """Write a value as JSON. `bulk` says that it is large enough to pay for importing orjson."""
    data = codec.dumps(value, indent=indent, bulk=bulk)
    write(for_terminal(data) + b"\n")


def for_terminal(json: bytes) -> bytes:
    """On a terminal, also escape the control characters that JSON leaves as they are, but a terminal would obey."""
    if not on_terminal():
        return json
    escapes = {code: f"\\u{code:04x}" for span in text.UNSAFE for code in range(*span)}
    return json.decode().translate(escapes).encode()


def on_terminal() -> bool:
    return os.isatty(1)


def tell(line: str, end: str = "\n") -> None:
    """Write a line to stderr, with its control characters escaped."""
    try:
        if sys.__stderr__ is not None:
            _write(2, f"{text.one_line(line)}{end}".encode(errors="replace"))
    except OSError:
        pass  # There is nowhere left to complain.


def warn(problem: str) -> None:
    """Write a warning to stderr, once: a command that waits for mail meets the same problem on every scan."""
    if problem not in _warned:
        _warned.add(problem)
        tell(f"amq: warning: {problem}")


def error_key(error: AmqError) -> Json:
    """An error as JSON: the key `error`, and any `details` that the error carries."""
    message = str(error)
    if error.code == "unknown_peer":  # The layer contract fixes this error's own text, so the advice is added here.
        message += "; link it with `amq peer add PATH`, or if it is on another host with `amq bridge link CODE`"
        message += ". If you meant a session, `amq session list` shows them"
    return {"error": {"code": error.code, "message": message}} | getattr(error, "details", {})


def fail(error: AmqError) -> None:
    """Report the error that ends a command: as JSON on stdout if `errors_as_json` is set, and else on stderr."""
    failure = error_key(error)
    if errors_as_json:
        try:
            return write_json({"schema_version": 1} | failure)
        except OutputError:
            pass  # Stdout is closed, so it goes to stderr as text.
    tell(f"amq: {failure['error']['message']}")
