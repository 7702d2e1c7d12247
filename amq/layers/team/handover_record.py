"""The record of an agent's last handover, and what its brief says of that."""

from __future__ import annotations

import time
from typing import NamedTuple

from amq import layer
from amq.layers.team import records

_FILE = "handover.json"
_WEEK = 7 * 86_400


class HandoverRecord(NamedTuple):
    """To whom an agent's work went, and `at` what time, in seconds since 1970. All is empty if it never did.

    The `heir` is named as in the agent's own session.

    While the handover is under way, the record has the `note` for the heir, with its sender `by` and its idempotency
    `key`. Afterwards it has the ids of the mail that had to be `left` with the agent.
    """

    heir: str = ""
    at: int = 0
    note: str = ""
    by: str = ""
    key: str = ""
    left: frozenset[str] = frozenset()

    @property
    def is_under_way(self) -> bool:
        return bool(self.note)

    @classmethod
    def read(cls, queue: layer.Queue, handle: str) -> HandoverRecord:
        """Any agent can write the file, so a value of the wrong type counts as missing."""
        stored = records.read(queue, handle, _FILE)
        texts = {key: value for key, value in stored.items() if isinstance(value, str)}
        at, left = stored.get("at"), stored.get("left")
        return cls(
            heir=texts.get("to", ""),
            at=at if isinstance(at, int) else 0,
            note=texts.get("note", ""),
            by=texts.get("by", ""),
            key=texts.get("key", ""),
            left=frozenset(map(str, left if isinstance(left, list) else ())),
        )

    def write(self, queue: layer.Queue, handle: str) -> None:
        stored: dict[str, object] = {"to": self.heir, "at": self.at}
        if self.is_under_way:
            stored |= {"by": self.by, "key": self.key, "note": self.note}
        else:
            stored["left"] = sorted(self.left)
        records.write(queue, handle, _FILE, stored)


def brief(queue: layer.Queue, me: str) -> list[str]:
    """An agent that comes back into its conversation would otherwise go on with what is no longer its own."""
    record = HandoverRecord.read(queue, me)
    if not time.time() - _WEEK < record.at <= time.time():
        return []
    when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(record.at))
    return [f"The requests and claims that you had until {when} were handed over to {record.heir}. Leave them."]
