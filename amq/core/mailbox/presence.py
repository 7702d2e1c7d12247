"""`presence.json`: when an agent was last seen, and what it says of itself."""

from __future__ import annotations

import os
import time

from amq import clock, codec, fs
from amq.core.tree import config

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.codec import Json

_touched: dict[str, float] = {}


def read(mailbox_dir: str) -> Json | None:
    """The record, or None if there is none. Raises AmqError if it is broken."""
    try:
        return config.read_object(f"{mailbox_dir}/presence.json")
    except FileNotFoundError:
        return None


def update(mailbox_dir: str, changes: Json, patience: float = fs.PATIENCE) -> Json:
    """Refresh `last_seen` and keep every key that `changes` does not name. None removes a key."""
    with fs.Lock(mailbox_dir, patience=patience):
        # It is not synced, so a power cut may have emptied it.
        old = config.read_or_empty(f"{mailbox_dir}/presence.json")
        record = {"schema": 1, "handle": os.path.basename(mailbox_dir), "status": "active"} | old | changes
        record = {key: value for key, value in record.items() if value is not None} | {"last_seen": clock.stamp()}
        fs.replace(f"{mailbox_dir}/presence.json", codec.dumps(record) + b"\n", sync=False)
    return record


def touch(mailbox_dir: str) -> None:
    """Say that the agent was just seen. A busy process does so once a second."""
    now = time.monotonic()
    if now < _touched.get(mailbox_dir, -1.0) + 1:
        return
    _touched[mailbox_dir] = now
    try:
        update(mailbox_dir, {}, patience=0.25)
    except OSError:
        pass  # Presence is a courtesy; mail does not wait for it.
