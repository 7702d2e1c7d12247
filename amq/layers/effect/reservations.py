"""The records that give each request one answer, and let each approval be used once.

Whoever answers a request first makes its reservation, and gets a token that the later steps need:

    reserved -> denied
    reserved -> issuing -> authorized

An authorized reservation names a capability, which is the approval itself: issued -> claimed -> completed or failed.
Each step is a transaction of its own. One that is cut short leaves the request stuck, and never answered twice.
"""

from __future__ import annotations

import json
import secrets
from typing import NamedTuple

from amq.layers.effect import contract
from amq.layers.effect.contract import CapabilityBinding, Json, Request
from amq.layers.effect.database import Database
from amq.layers.effect.errors import refusal
from amq.layers.effect.executor import ApplyResult

# The refusal for a step that finds the reservation in this state, and needs another.
_WRONG_STATE = {
    "reserved": "reservation_issuance_not_begun",
    "issuing": "reservation_already_issuing",
    "authorized": "reservation_already_bound",
    "denied": "reservation_denied",
}


class Reservation(NamedTuple):
    """Whoever has just made it gets the token. If the request was approved before, there is only the capability."""

    token: str
    capability_id: str


def _find(db: Database, request: Request) -> Json | None:
    row = db.row("SELECT * FROM reservations WHERE client_request_id = ?", request.client_request_id)
    if row and row["request_digest"] != request.digest():
        raise refusal("request_id_reuse_mismatch")
    if row and row["broker_connection_id"] != request.broker_connection_id:
        raise refusal("reservation_binding_mismatch")
    return row


def reserve(db: Database, request: Request) -> Reservation:
    with db.writing():
        if row := _find(db, request):
            if row["state"] == "authorized":
                return Reservation("", row["capability_id"])
            raise refusal("reservation_unbound" if row["state"] == "reserved" else _WRONG_STATE[row["state"]])
        token = secrets.token_hex(16)
        db.change(
            "INSERT INTO reservations VALUES (?, ?, ?, ?, 'reserved', NULL, ?, ?, NULL, NULL, NULL)",
            *(request.client_request_id, request.digest(), request.broker_connection_id, request.task_id),
            *(contract.digest_of(token.encode()), db.now()),
        )
    return Reservation(token, "")


def _move(
    db: Database, request: Request, token: str, old: str, new: str, time_column: str, capability: str | None = None
) -> None:
    """Take the request's reservation from the state `old` to `new`, for the holder of its token."""
    attempt = contract.digest_of(token.encode())
    with db.writing():
        row = _find(db, request)
        if row is None:
            raise refusal("reservation_not_found")
        if row["state"] != old:
            raise refusal(_WRONG_STATE[row["state"]])
        if row["reservation_attempt_digest"] != attempt:
            raise refusal("reservation_attempt_mismatch")
        if db.row("SELECT 1 FROM reservations WHERE capability_id = ?", capability):
            raise refusal("capability_already_reserved")
        db.change(
            f"UPDATE reservations SET state = ?, {time_column} = ?, capability_id = ?"
            " WHERE client_request_id = ? AND state = ? AND reservation_attempt_digest = ?",
            *(new, db.now(), capability, request.client_request_id, old, attempt),
        )


def deny(db: Database, request: Request, token: str) -> None:
    _move(db, request, token, "reserved", "denied", "denied_at")


def begin_issuing(db: Database, request: Request, token: str) -> None:
    _move(db, request, token, "reserved", "issuing", "issuing_at")


def issue(db: Database, binding: CapabilityBinding, decision_id: str, approver: str, ttl: float) -> str:
    """Make a capability, and return its id. It cannot be claimed until `bind` has tied it to a reservation."""
    capability = f"cap-{secrets.token_hex(16)}"
    with db.writing():
        db.change(
            "INSERT INTO capabilities VALUES (?, ?, ?, ?, ?, ?, ?, 'issued', NULL, NULL, NULL)",
            *(capability, *binding, decision_id, approver, db.now() + ttl),
        )
    return capability


def bind(db: Database, request: Request, token: str, capability: str) -> None:
    _move(db, request, token, "issuing", "authorized", "bound_at", capability)


def claim(db: Database, request: Request, capability: str, binding: CapabilityBinding) -> None:
    """Use a capability up, if it is unused, in time, and for exactly this request and these bytes."""
    with db.writing():
        row = db.row("SELECT * FROM capabilities WHERE capability_id = ?", capability)
        if row is None:
            raise refusal("capability_not_found")
        reservation = _find(db, request)
        refusals = {
            "reservation_binding_mismatch": reservation is None or reservation["capability_id"] != capability,
            "capability_already_claimed": row["state"] != "issued",
            "capability_expired": db.now() >= row["expires_at"],
            "artifact_digest_mismatch": row["artifact_byte_digest"] != binding.artifact_byte_digest,
            "scope_digest_mismatch": row["scope_digest"] != binding.scope_digest,
            "capability_binding_mismatch": row["plan_body_digest"] != binding.plan_body_digest,
        }
        for code, applies in refusals.items():
            if applies:
                raise refusal(code)
        db.change(
            "UPDATE capabilities SET state = 'claimed', claimed_at = ? WHERE capability_id = ?", db.now(), capability
        )


def finish(db: Database, capability: str, result: ApplyResult) -> None:
    contract.check_privacy(result.to_json())
    state = "completed" if result.outcome == "replacement_verified" else "failed"
    with db.writing():
        db.change(
            "UPDATE capabilities SET state = ?, finished_at = ?, result = ? WHERE capability_id = ?",
            *(state, db.now(), json.dumps(result.to_json()), capability),
        )
