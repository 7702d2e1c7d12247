"""Proposals as the database has them: those that were taken in as requests, and those that were rejected."""

from __future__ import annotations

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import ClassVar, Literal, get_args

from amq.layers.effect import contract
from amq.layers.effect.contract import Json
from amq.layers.effect.database import Database
from amq.layers.effect.errors import refusal
from amq.layers.effect.executor import ApplyResult

# A request is `approving` or `claimed` while an approval or an apply is under way, and for good if that was cut short.
State = Literal["pending", "rejected", "denied", "approving", "approved", "claimed", "completed", "failed", "expired"]
STATES: tuple[State, ...] = get_args(State)
_PENDING_SECONDS = 24 * 3600
_SELECT = """SELECT q.*, r.state AS reservation, c.* FROM requests q
    LEFT JOIN reservations r USING (client_request_id) LEFT JOIN capabilities c USING (capability_id)"""


def writer(handle: str, session: str) -> str:
    """The name of a proposer, as it is stored and shown."""
    return f"{handle}@{session}" if session else handle


def check_identifier(field: str, value: str) -> None:
    """As `contract.check`, but this also refuses half of a surrogate pair, which SQLite cannot hold."""
    contract.check(field, value)
    if value.encode(errors="replace").decode() != value:
        raise contract.invalid_field(field)


@dataclass(frozen=True)
class EffectRequest:
    """A proposal that was taken in, with its state at the moment when it was read."""

    id: str
    request: contract.Request
    handle: str  # The proposer's, as is the session.
    session: str
    message_id: str  # Of the mail that brought the proposal, as is the thread.
    thread: str
    is_staged: bool  # Whether the proposed bytes were put into the queue.
    state: State
    reason_code: str
    capability_id: str  # This and the next two are "" until it is approved.
    decision_id: str
    approver: str
    result: ApplyResult | None  # This and the time are set once an apply has finished.
    finished_at: str
    is_replayed: bool = False  # Set by an apply that found the result of an earlier one, and so did nothing.

    @property
    def effect(self) -> contract.Effect:
        return contract.Effect(**self.request.shared())

    @property
    def writer(self) -> str:
        return writer(self.handle, self.session)

    @property
    def can_still_run(self) -> bool:
        return self.state in ("pending", "approved")

    def to_json(self) -> Json:
        shown = {
            "schema_version": 1,
            "state": self.state,
            "reason_code": self.reason_code,
            "effect": self.effect.projection(),
            "request_digest": self.request.digest(),
            "writer": self.writer,
            "staged": self.is_staged,
        }
        if self.decision_id:
            shown["decision_id"] = self.decision_id
        if self.approver:
            shown["approver"] = self.approver
        if self.result:
            shown |= {"result": self.result.to_json(), "finished_at": self.finished_at}
        if self.is_replayed:
            shown["replayed"] = True
        contract.check_privacy(shown)
        return shown


@dataclass(frozen=True)
class Rejection:
    """A proposal that was not taken in. Its `id` is "" if not even that could be read."""

    id: str
    writer: str
    reason_code: str
    state: ClassVar[State] = "rejected"

    def to_json(self) -> Json:
        shown = {"schema_version": 1, "state": self.state, "reason_code": self.reason_code}
        if self.id:
            shown["client_request_id"] = self.id
        return shown | {"writer": self.writer}


Proposal = EffectRequest | Rejection


def _state_and_reason(row: Json, result: ApplyResult | None, now: float) -> tuple[State, str]:
    capability_state = row["state"]  # None until the request is approved.
    if capability_state in ("claimed", "completed", "failed"):
        return capability_state, result.reason_code if result else "ok"
    if row["reservation"] and not capability_state:
        return ("denied", "ok") if row["reservation"] == "denied" else ("approving", "ok")
    if row["expiry_code"]:
        return "expired", row["expiry_code"]
    if capability_state == "issued":
        return ("approved", "ok") if now < row["expires_at"] else ("expired", "capability_expired")
    return ("pending", "ok") if now < row["received_at"] + _PENDING_SECONDS else ("expired", "request_expired")


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _from_row(row: Json, now: float) -> EffectRequest:
    result = ApplyResult(**json.loads(row["result"])) if row["result"] else None
    state, reason_code = _state_and_reason(row, result, now)
    return EffectRequest(
        id=row["client_request_id"],
        request=contract.Request.build(json.loads(row["request"])),
        handle=row["handle"],
        session=row["session"],
        message_id=row["msg_id"],
        thread=row["thread"],
        is_staged=bool(row["staged"]),
        state=state,
        reason_code=reason_code,
        capability_id=row["capability_id"] or "",
        decision_id=row["decision_id"] or "",
        approver=row["approver"] or "",
        result=result,
        finished_at=_timestamp(row["finished_at"]) if result else "",
    )


def find(db: Database, id: str) -> EffectRequest | None:
    check_identifier("client_request_id", id)
    row = db.row(f"{_SELECT} WHERE q.client_request_id = ?", id)
    return _from_row(row, db.now()) if row else None


def require(db: Database, id: str) -> EffectRequest:
    stored = find(db, id)
    if stored is None:
        raise refusal("request_not_found")
    return stored


def from_mail(db: Database, message_id: str, handle: str, session: str) -> EffectRequest | None:
    row = db.row(f"{_SELECT} WHERE q.msg_id = ? AND q.handle = ? AND q.session = ?", message_id, handle, session)
    return _from_row(row, db.now()) if row else None


def every(db: Database) -> list[EffectRequest]:
    """Oldest first."""
    return [_from_row(row, db.now()) for row in db.rows(f"{_SELECT} ORDER BY q.rowid")]


def unfinished(db: Database) -> list[EffectRequest]:
    """Those that nobody has denied, begun to apply or marked as expired, oldest first. Their time may have run out."""
    condition = "q.expiry_code ISNULL AND c.claimed_at ISNULL AND r.denied_at ISNULL"
    return [_from_row(row, db.now()) for row in db.rows(f"{_SELECT} WHERE {condition} ORDER BY q.rowid")]


def mark_expired(db: Database, id: str, reason_code: str) -> None:
    with db.writing():
        db.change("UPDATE requests SET expiry_code = ? WHERE client_request_id = ?", reason_code, id)


def _rejections(db: Database, condition: str, *values: object) -> list[Rejection]:
    rows = db.rows(f"SELECT * FROM rejections WHERE {condition}", *values)
    return [Rejection(row["client_request_id"], row["writer"], row["code"]) for row in rows]


def rejections_with_an_id(db: Database) -> list[Rejection]:
    return _rejections(db, "client_request_id != '' ORDER BY rowid")


def latest_rejection(db: Database, id: str) -> Rejection | None:
    rejections = _rejections(db, "client_request_id = ? ORDER BY rowid DESC LIMIT 1", id)
    return rejections[0] if rejections else None


def rejection_of_mail(db: Database, message_id: str, writer: str) -> Rejection | None:
    rejections = _rejections(db, "msg_id = ? AND writer = ?", message_id, writer)
    return rejections[0] if rejections else None
