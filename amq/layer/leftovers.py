"""What a layer has made outside the queue, for a removal to take along or to name."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple


class Leftover(NamedTuple):
    """Something at `path`. `text` is a line that says what will be done with it, or why it stays and what to do.

    `remove` is None if it stays. Otherwise it is called once the person has agreed and amq's own removal is done. It
    returns a line that says what it did, or raises AmqError with the reason why the thing stays after all.
    """

    path: str
    text: str
    remove: Callable[[], str] | None = None
