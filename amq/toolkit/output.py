"""Write to stdout and stderr. A write that returns has left this process; one that cannot, raises."""

from __future__ import annotations

import os
import sys

from amq.base import codec, text
from amq.base.errors import AmqError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json

errors_as_json = False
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
    """`print` would encode by locale, buffer, and stay silent when stdout is closed."""
    global errors_as_json
    if not data:
        return
    errors_as_json = False  # One JSON value is all that a caller expects.
    try:
        if sys.__stdout__ is None:  # It was closed, so descriptor 1 may by now be one of our files.
            raise OSError(0, "it is closed")
        _write(1, data.encode(errors="surrogateescape") if isinstance(data, str) else data)
    except OSError as error:
        raise OutputError(f"cannot write to stdout ({error.strerror}); mail that was not shown stays unread") from None


def write_json(value: object, *, indent: bool = True, bulk: bool = False) -> None:
    data = codec.dumps(value, indent=indent, bulk=bulk)
    write(_for_terminal(data) + b"\n")


def _for_terminal(json: bytes) -> bytes:
    """JSON escapes C0 controls only, and a terminal obeys more."""
    if not on_terminal():
        return json
    return json.decode().translate({n: f"\\u{n:04x}" for span in text.UNSAFE for n in range(*span)}).encode()


def on_terminal() -> bool:
    return os.isatty(1)


def tell(line: str, end: str = "\n") -> None:
    try:
        if sys.__stderr__ is not None:
            _write(2, f"{text.one_line(line)}{end}".encode(errors="replace"))
    except OSError:
        pass  # There is nowhere left to complain.


def warn(problem: str) -> None:
    if problem not in _warned:  # A waiting reader meets the same one on every scan.
        _warned.add(problem)
        tell(f"amq: warning: {problem}")


def error_key(error: AmqError) -> Json:
    message = str(error)
    if error.code == "unknown_peer":  # Its first half is fixed by the layer contract.
        message += "; link it with `amq peer add PATH`, or if it is on another host with `amq bridge link CODE`"
    return {"error": {"code": error.code, "message": message}} | getattr(error, "details", {})


def fail(error: AmqError) -> None:
    failure = error_key(error)
    if errors_as_json:
        try:
            return write_json({"schema_version": 1} | failure)
        except OutputError:
            pass  # Stdout is closed, so it goes to stderr as text.
    tell(f"amq: {failure['error']['message']}")


class JsonList:
    """Writes `{before..., key: [items], after...}` in pieces, so that memory does not grow with the list."""

    def __init__(self, key: str, before: Json, *, bulk: bool = False) -> None:
        self._start = codec.dumps(before | {key: []})[:-3]  # Up to the list's opening bracket.
        self._bulk = bulk
        self._items: list[Json] = []
        self._size = 0
        self.count = 0

    def add(self, item: Json) -> None:
        self._items.append(item)
        self.count += 1
        self._size += 500 + len(item.get("body", ""))
        if self._size > 1 << 18:
            write(self._piece())

    def _piece(self) -> bytes:
        if not self._items:
            return b"" if self.count else self._start
        # Nested one level, as in the whole, then cut out of its brackets.
        items = codec.dumps([self._items], bulk=self._bulk or self.count > codec.BULK)[5:-6]
        piece, self._start, self._items, self._size = self._start + items, b",", [], 0
        return _for_terminal(piece)

    def close(self, after: Json) -> None:
        write(self._piece() + (b"\n  ]," if self.count else b"],") + _for_terminal(codec.dumps(after))[1:] + b"\n")
