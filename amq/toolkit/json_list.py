"""Write a JSON object with a long list in it to stdout."""

from __future__ import annotations

from amq.base import codec
from amq.toolkit.output import for_terminal, write

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json

_PIECE_SIZE = 1 << 18  # A `JsonList` writes about this many bytes at a time.
_HEADER_SIZE = 500  # A guess at the bytes of a message's JSON, less its body.


class JsonList:
    """Writes `{before..., key: [items], after...}` in pieces, so that memory does not grow with the list."""

    def __init__(self, key: str, before: Json, *, bulk: bool = False) -> None:
        # What goes in front of the next items: at first all up to the list's opening bracket, and later a comma.
        self._prefix = codec.dumps(before | {key: []}).removesuffix(b"]\n}")
        self._bulk = bulk
        self._unwritten: list[Json] = []
        self._unwritten_size = 0  # In bytes, roughly.
        self.count = 0

    def add(self, item: Json) -> None:
        self._unwritten.append(item)
        self.count += 1
        self._unwritten_size += _HEADER_SIZE + len(item.get("body", ""))
        if self._unwritten_size > _PIECE_SIZE:
            write(self._take_piece())

    def _take_piece(self) -> bytes:
        """The JSON of the items that have not been written yet."""
        if not self._unwritten:
            return b"" if self.count else self._prefix
        # In a list within a list, the items get the indentation that they need in the whole.
        nested = codec.dumps([self._unwritten], bulk=self._bulk or self.count > codec.BULK)
        piece = self._prefix + nested.removeprefix(b"[\n  [").removesuffix(b"\n  ]\n]")
        self._prefix, self._unwritten, self._unwritten_size = b",", [], 0
        return for_terminal(piece)

    def close(self, after: Json) -> None:
        """Write the last items, and then the keys of `after`, which must have at least one."""
        end_of_list = b"\n  ]," if self.count else b"],"
        last_keys = for_terminal(codec.dumps(after)).removeprefix(b"{")
        write(self._take_piece() + end_of_list + last_keys + b"\n")
