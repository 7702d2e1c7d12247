"""Keep mail within a number of bytes, for readers with a small context window."""

from __future__ import annotations

from amq.base.message import forward_keys, person_key

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from amq.base.codec import Json
    from amq.base.message import Message

DEFAULT = 24_000  # Below what agent hosts show of one command's output.
_OWN_KEYS = ("body", "attempt", "truncated", "lease_expires", "file")


def cut(body: bytes, keep: int | None) -> bytes:
    """At most `keep` bytes of a body, or for None all of it."""
    while keep and keep < len(body) and body[keep] & 0xC0 == 0x80:  # Do not cut inside a UTF-8 character.
        keep -= 1
    return body[:keep]


def item(mail: Message, keep: int | None = None) -> Json:
    """A message as `recv --json` gives it, with `keep` bytes of its body."""
    fields = {key: value for key, value in mail.header.items() if key not in _OWN_KEYS}
    fields |= forward_keys(mail.header) | person_key(mail)
    fields |= {"body": cut(mail.body_bytes, keep).decode(errors="replace"), "attempt": mail.attempt}
    extras = {"truncated": keep is not None, "lease_expires": mail.lease_expires}
    extras["file"] = None if mail._name == f"{mail.id}.md" else mail._name
    return fields | {key: value for key, value in extras.items() if value}


class Budget:
    """`size` is the cost of showing a message with so many bytes of its body. A `limit` of 0 is none."""

    def __init__(self, limit: int, size: Callable[[Message, int | None], int], lease_line: int = 100) -> None:
        self.limit, self._size, self._lease_line = limit, size, lease_line
        self.used = 0
        self.count = 0

    def _room(self) -> int:
        return self.limit - self.used - 100  # For what stands around the messages.

    def fits(self, mail: Message) -> bool:
        """Whether there is room for all of a message and a line about its lease. The first always fits: it is cut."""
        if not (self.limit and self.count):
            return True
        return len(mail.body_bytes) < self._room() and self._size(mail, None) + self._lease_line <= self._room()

    def admit(self, mail: Message) -> int | None:
        """Count a message in. Returns how many bytes of its body to keep, or None for all."""
        self.count += 1
        if not self.limit:
            return None
        room = self._room()
        if len(mail.body_bytes) <= room and (size := self._size(mail, None)) <= room:
            self.used += size
            return None
        self.used = self.limit
        # Escapes make the shown size differ from the body's, so search for the longest part that fits.
        low, high = 0, min(max(room, 0), len(mail.body_bytes))
        while low < high:
            middle = (low + high + 1) // 2
            low, high = (middle, high) if self._size(mail, middle) <= room else (low, middle - 1)
        return low
