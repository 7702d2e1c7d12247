"""Stored requests, their states, and the connections that they came over."""

from __future__ import annotations

import json
import os
import secrets
from datetime import UTC, datetime

from amq import layer
from amq.layers.effect import contract
from amq.layers.effect.contract import Json
from amq.layers.effect.database import Database
from amq.layers.effect.errors import refusal
from amq.layers.effect.home import NAME, Home

DAY = 24 * 3600
STATES = ("pending", "rejected", "denied", "approving", "approved", "claimed", "completed", "failed", "expired")
_SELECT = """SELECT q.*, r.state AS reservation, c.* FROM requests q
    LEFT JOIN reservations r USING (client_request_id) LEFT JOIN capabilities c USING (capability_id)"""


def writer(handle: str, session: str) -> str:
    return f"{handle}@{session}" if session else handle


def stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def storable(field: str, value: str) -> None:
    """An identifier, and also one that SQLite can hold: no half of a surrogate pair."""
    contract.check(field, value)
    if value.encode(errors="replace").decode() != value:
        contract.check(field, "\0")


class Record:
    def __init__(self, row: Json, now: float) -> None:
        self.row = row
        self.request = contract.Request.build(json.loads(row["request"]))
        self.effect = contract.Effect(**self.request.shared())
        self.id: str = row["client_request_id"]
        self.handle: str = row["handle"]
        self.session: str = row["session"]
        self.result: Json | None = json.loads(row["result"] or "null")
        self.state, self.reason = self._standing(now)

    def _standing(self, now: float) -> tuple[str, str]:
        row = self.row
        if row["state"] not in (None, "issued"):
            return row["state"], self.result["reason_code"] if self.result else "ok"
        if row["reservation"] and not row["state"]:
            return "denied" if row["reservation"] == "denied" else "approving", "ok"
        if row["expiry_code"]:
            return "expired", row["expiry_code"]
        if row["state"]:
            return ("approved", "ok") if now < row["expires_at"] else ("expired", "capability_expired")
        return ("pending", "ok") if now < row["received_at"] + DAY else ("expired", "request_expired")

    def live(self) -> bool:
        return self.state in ("pending", "approved")

    def view(self) -> Json:
        row = self.row
        view = {
            "schema_version": 1,
            "state": self.state,
            "reason_code": self.reason,
            "effect": self.effect.projection(),
        }
        view |= {"request_digest": self.request.digest(), "writer": writer(self.handle, self.session)}
        view |= {"staged": bool(row["staged"])}
        view |= {key: row[key] for key in ("decision_id", "approver") if row[key]}
        view |= {"result": self.result, "finished_at": stamp(row["finished_at"])} if self.result else {}
        contract.check_privacy(view)
        return view


def find(db: Database, id: str) -> Record | None:
    storable("client_request_id", id)
    row = db.row(f"{_SELECT} WHERE q.client_request_id = ?", id)
    return Record(row, db.now()) if row else None


def require(db: Database, id: str) -> Record:
    if not (record := find(db, id)):
        raise refusal("request_not_found")
    return record


def every(db: Database, *, open_only: bool = False) -> list[Record]:
    unfinished = "WHERE q.expiry_code ISNULL AND c.claimed_at ISNULL AND r.denied_at ISNULL" if open_only else ""
    return [Record(row, db.now()) for row in db.rows(f"{_SELECT} {unfinished} ORDER BY q.rowid")]


def rejection(row: Json) -> Json:
    view = {"schema_version": 1, "state": "rejected", "reason_code": row["code"]}
    return view | {key: row[key] for key in ("client_request_id", "writer") if row[key]}


def _epoch_file(home: Home, session: str) -> str:
    """It goes with its session, so a new session of the same name has new connections."""
    return os.path.join(home.base.root, session, "agents", home.broker, "extensions", NAME, "epoch")


def connection(home: Home, db: Database, handle: str, session: str) -> str:
    """The id of the writer's connection, or "" if it has ended."""
    epoch = (layer.read_file(_epoch_file(home, session), 64) or b"").hex()
    sql = "SELECT id FROM connections WHERE writer = ? AND epoch = ? AND heard_at > ?"
    return str((db.row(sql, writer(handle, session), epoch, db.now() - DAY) or {}).get("id", ""))


def connect(home: Home, db: Database, handle: str, session: str) -> str:
    if not (epoch := layer.read_file(path := _epoch_file(home, session), 64)):
        layer.write_file(path, epoch := secrets.token_hex(16).encode())
    id = connection(home, db, handle, session) or f"conn-{secrets.token_hex(16)}"
    db.change("REPLACE INTO connections VALUES (?, ?, ?, ?)", writer(handle, session), id, epoch.hex(), db.now())
    return id


def is_connected(home: Home, db: Database, record: Record) -> bool:
    return connection(home, db, record.handle, record.session) == record.request.broker_connection_id
