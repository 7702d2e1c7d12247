"""Reservations, which bind a request id to one answer for good, and capabilities, which can be claimed once."""

from __future__ import annotations

import json
import secrets

from amq.layers.effect import contract
from amq.layers.effect.contract import CapabilityBinding, Json, Request
from amq.layers.effect.database import Database
from amq.layers.effect.errors import refusal

_IN_STATE = {
    "reserved": "reservation_issuance_not_begun",
    "issuing": "reservation_already_issuing",
    "authorized": "reservation_already_bound",
    "denied": "reservation_denied",
}


def _find(db: Database, request: Request) -> Json | None:
    row = db.row("SELECT * FROM reservations WHERE client_request_id = ?", request.client_request_id)
    if row and row["request_digest"] != request.digest():
        raise refusal("request_id_reuse_mismatch")
    if row and row["broker_connection_id"] != request.broker_connection_id:
        raise refusal("reservation_binding_mismatch")
    return row


def reserve(db: Database, request: Request) -> tuple[str, str]:
    """(token, "") for whoever makes the reservation; ("", capability id) if this request is already authorized."""
    with db.writing():
        if row := _find(db, request):
            if row["state"] == "authorized":
                return "", row["capability_id"]
            raise refusal("reservation_unbound" if row["state"] == "reserved" else _IN_STATE[row["state"]])
        token = secrets.token_hex(16)
        db.change(
            "INSERT INTO reservations VALUES (?, ?, ?, ?, 'reserved', NULL, ?, ?, NULL, NULL, NULL)",
            *(request.client_request_id, request.digest(), request.broker_connection_id, request.task_id),
            *(contract.digest_of(token.encode()), db.now()),
        )
    return token, ""


def _move(db: Database, request: Request, token: str, old: str, new: str, stamp: str, capability: str | None) -> None:
    with db.writing():
        if not (row := _find(db, request)):
            raise refusal("reservation_not_found")
        if row["state"] != old:
            raise refusal(_IN_STATE[row["state"]])
        if row["reservation_attempt_digest"] != (attempt := contract.digest_of(token.encode())):
            raise refusal("reservation_attempt_mismatch")
        if db.row("SELECT 1 FROM reservations WHERE capability_id = ?", capability):
            raise refusal("capability_already_reserved")
        db.change(
            f"UPDATE reservations SET state = ?, {stamp} = ?, capability_id = ?"
            " WHERE client_request_id = ? AND state = ? AND reservation_attempt_digest = ?",
            *(new, db.now(), capability, request.client_request_id, old, attempt),
        )


def deny(db: Database, request: Request, token: str) -> None:
    _move(db, request, token, "reserved", "denied", "denied_at", None)


def begin_issuing(db: Database, request: Request, token: str) -> None:
    _move(db, request, token, "reserved", "issuing", "issuing_at", None)


def issue(db: Database, binding: CapabilityBinding, decision_id: str, approver: str, ttl: float) -> str:
    """A capability. It is worth nothing until `bind` names it."""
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
    with db.writing():
        if not (row := db.row("SELECT * FROM capabilities WHERE capability_id = ?", capability)):
            raise refusal("capability_not_found")
        faults = {
            "reservation_binding_mismatch": (_find(db, request) or {}).get("capability_id") != capability,
            "capability_already_claimed": row["state"] != "issued",
            "capability_expired": db.now() >= row["expires_at"],
            "artifact_digest_mismatch": row["artifact_byte_digest"] != binding.artifact_byte_digest,
            "scope_digest_mismatch": row["scope_digest"] != binding.scope_digest,
            "capability_binding_mismatch": row["plan_body_digest"] != binding.plan_body_digest,
        }
        if code := next((code for code, found in faults.items() if found), ""):
            raise refusal(code)
        db.change(
            "UPDATE capabilities SET state = 'claimed', claimed_at = ? WHERE capability_id = ?", db.now(), capability
        )


def finish(db: Database, capability: str, result: Json) -> None:
    contract.check_privacy(result)
    state = "completed" if result["outcome"] == "replacement_verified" else "failed"
    with db.writing():
        db.change(
            "UPDATE capabilities SET state = ?, finished_at = ?, result = ? WHERE capability_id = ?",
            *(state, db.now(), json.dumps(result), capability),
        )
