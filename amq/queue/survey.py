"""Tell which roots of a tree have changed, without listing their mail."""

from __future__ import annotations

import os
import time

from amq.queue import layout, memo

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

SILENT_AFTER = 7 * 86_400  # Seconds.


def stamps(root: str, parts: Sequence[str]) -> dict[str, int | None]:
    """For each mailbox, the stamp of these parts of it, such as "/inbox/new"."""
    if not (handles := layout.handles(root)):
        return {}
    try:
        below = os.open(f"{root}/agents", os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return dict.fromkeys(handles)
    try:
        return {handle: memo.stamp([handle + part for part in parts], below) for handle in handles}
    finally:
        os.close(below)


def age(path: str) -> float:
    """Seconds since it was written; infinite if it is not there."""
    try:
        return time.time() - os.lstat(path).st_mtime
    except OSError:
        return float("inf")
