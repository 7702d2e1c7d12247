"""What the audit layer adds to `install`, to `doctor`, and to the commands that delete mail."""

from __future__ import annotations

import os
from collections.abc import Callable

import amq
from amq.layer import Queue
from amq.layers.audit import emitter, pending, seal
from amq.layers.audit.frames import Json
from amq.layers.audit.store import Config, Store


def start_recording(queue: Queue) -> None:
    from amq.layers.audit import lifetime

    if not os.path.lexists(f"{queue.base}/extensions/audit/config.json"):
        lifetime.init(queue, Config("local"), emitter.session_id())


def before_removal(queue: Queue, track: seal.Track, warn: Callable[[str], None]) -> None:
    """An open chain must have every event before the files that show it go."""
    seal.seal_first(emitter.Sender(queue), track, warn, "no mail was archived or deleted")


def _finding(status: str, message: str, fix: str = "") -> Json:
    return {"name": "Audit chain", "status": status, "message": message} | ({"fix": fix} if fix else {})


def check(queue: Queue) -> Json | None:
    store = Store.of(queue)
    try:
        from amq.layers.audit import browse

        chain = browse.summary(store.chain())
        waiting, loss = pending.count(store), pending.loss(store)
    except amq.AmqError as error:
        return _finding("error", f"it cannot be checked: {error}")
    if chain.state == "corrupt":
        problem = f"it is corrupt ({chain.fault}), so nothing is added to it; see `amq audit verify`"
        return _finding("error", problem, "amq audit init --new-chain")
    if chain.state == "closed" and waiting:
        return _finding("warn", "it is closed, so tool calls wait unsigned", "amq audit init --new-chain")
    return _finding("warn", loss) if loss else None
