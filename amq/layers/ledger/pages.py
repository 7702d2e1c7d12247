"""The ledger's part of the live page."""

from __future__ import annotations

import os

from amq.layer import Queue
from amq.layers.ledger import claims
from amq.layers.ledger.in_force import InForce
from amq.layers.ledger.rules import Json
from amq.layers.ledger.store import Store


def _in_force(queue: Queue) -> Json:
    if not os.path.lexists(f"{queue.base}/extensions/ledger/manifest.json"):
        return {}
    store = Store(queue)
    decided, held = InForce(store), claims.listing(store)
    return {
        "decisions": decided.newest(50),
        "claims": held["claims"],
        "warnings": [warning["message"] for warning in (*decided.warnings, *held["warnings"])],
    }


SECTIONS = {"record": ({"main": "ledger/decisions.html", "aside": "ledger/claims.html"}, _in_force)}
