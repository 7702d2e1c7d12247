"""The ledger's part of the live page."""

from __future__ import annotations

import os

import amq
from amq.layer import Queue, Section
from amq.layers.ledger import claims, decisions
from amq.layers.ledger.in_force import InForce
from amq.layers.ledger.records import LiveClaim
from amq.layers.ledger.rules import Json
from amq.layers.ledger.store import Store


def _holders_state(queue: Queue, claim: LiveClaim) -> str:
    handle, session = claims.holder_of(claim)
    try:
        return queue.sibling(session).agent(handle)["state"]
    except amq.AmqError:
        return "unknown"  # The name of the holder's file is no agent's.


def _in_force(queue: Queue) -> Json:
    if not os.path.lexists(f"{queue.base}/extensions/ledger/manifest.json"):
        return {}
    store = Store(queue)
    decided, (held, claims_damage) = InForce(store), claims.live(store)
    damage = decisions.damage_in(decided.warnings)
    return {
        "decisions": [] if damage else decided.newest(50),
        "problem": str(decisions.unreadable(store, damage, "")) if damage else "",
        "warnings": [warning["message"] for warning in decided.warnings if warning not in damage],
        "claims": [{**claim, "state": _holders_state(queue, claim)} for claim in held],
        "claims_problem": str(claims.unreadable(store, claims_damage)) if claims_damage else "",
    }


SECTIONS = [Section("record", _in_force, "ledger/decisions.html", aside="ledger/claims.html")]
