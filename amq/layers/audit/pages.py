"""The audit chain's part of the live page."""

from __future__ import annotations

import os

from amq.layer import Queue
from amq.layers.audit.frames import Json


def _status(queue: Queue) -> Json:
    if not os.path.lexists(f"{queue.base}/extensions/audit/config.json"):
        return {}
    from amq.layers.audit import browse

    return browse.status(queue)


SECTIONS = {"record": ({"aside": "audit/chain.html"}, _status)}
