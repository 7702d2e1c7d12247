"""Keep an MCP tool's result small. Hosts cut off a long result, and the model would not know what it had missed."""

from __future__ import annotations

from typing import Any

from amq.base import codec
from amq.mail.receive import budget

ROOM = budget.DEFAULT - 2000  # Bytes for a result's rows. The 2,000 are for warnings and the other keys.


def size(value: object) -> int:
    """The bytes that a value takes as compact JSON."""
    return len(codec.dumps(value, indent=False))


def within_room(rows: list[Any], room: int = ROOM) -> list[Any]:
    """The rows that fit into `room` bytes, in order. One that is too large is skipped, and later ones may still fit."""
    kept = []
    for row in rows:
        if (needed := size(row) + 1) <= room:  # With its comma.
            kept.append(row)
            room -= needed
    return kept
