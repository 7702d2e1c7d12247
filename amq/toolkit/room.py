"""Keep a tool's result within what agent hosts show of one."""

from __future__ import annotations

from typing import Any

from amq.base import codec
from amq.mail.receive import budget

ROOM = budget.DEFAULT - 2000  # The rest is for warnings and the keys around the rows.


def size(value: object) -> int:
    return len(codec.dumps(value, indent=False))


def within_room(rows: list[Any], room: int = ROOM) -> list[Any]:
    """A row that does not fit is passed over, so that it cannot hide those after it."""
    kept = []
    for row in rows:
        if (needed := size(row) + 1) <= room:  # With its comma.
            kept.append(row)
            room -= needed
    return kept
