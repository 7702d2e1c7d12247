"""What the audit layer adds to `install` and `archive`."""

from __future__ import annotations

from typing import Any

import amq
from amq.layer import Queue
from amq.layers.audit import emitter, lifetime, seal


def start_recording(queue: Queue) -> None:
    lifetime.init(queue, {"mode": "local"}, emitter.session_id())


def before_archive(queue: Queue, track: Any) -> None:
    """An open chain must have every event before the files that show it go."""
    try:
        seal.seal(emitter.Emitter(queue), track, recheck=True)
    except amq.AmqError as error:
        if error.code != "chain_closed":
            problem = f"nothing was archived, since the audit chain lacks events: {error}"
            raise amq.AmqError(problem, error.code) from None
