"""state.sqlite: its schema, which enforces the rules by itself, and its transactions."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from urllib.parse import quote

from amq import layer
from amq.layers.effect.contract import Json
from amq.layers.effect.errors import refusal

_BUSY_SECONDS = 5.0
_REFUSE = "BEGIN SELECT RAISE(ABORT, 'not a legal change'); END;"
# An existing database is compared with this text: any change to it needs a migration.
_SCHEMA = f"""
CREATE TABLE reservations (
  client_request_id TEXT NOT NULL PRIMARY KEY, request_digest TEXT NOT NULL, broker_connection_id TEXT NOT NULL,
  task_id TEXT NOT NULL, state TEXT NOT NULL, capability_id TEXT UNIQUE, reservation_attempt_digest TEXT NOT NULL,
  reserved_at REAL NOT NULL, issuing_at REAL, bound_at REAL, denied_at REAL,
  CHECK (state IN ('reserved', 'issuing', 'authorized', 'denied')),
  CHECK ((issuing_at NOTNULL) = (state IN ('issuing', 'authorized')) AND (denied_at NOTNULL) = (state = 'denied')),
  CHECK ((capability_id NOTNULL) = (state = 'authorized') AND (bound_at NOTNULL) = (state = 'authorized')));
CREATE TRIGGER reservation_starts BEFORE INSERT ON reservations WHEN NEW.state != 'reserved'
  OR NEW.client_request_id IN (SELECT client_request_id FROM reservations) {_REFUSE}
CREATE TRIGGER reservation_moves BEFORE UPDATE ON reservations
  WHEN OLD.state || '>' || NEW.state NOT IN ('reserved>issuing', 'issuing>authorized', 'reserved>denied')
  OR EXISTS (SELECT 1 FROM reservations WHERE capability_id = NEW.capability_id)
  OR OLD.issuing_at != NEW.issuing_at {_REFUSE}
CREATE TRIGGER reservation_is_fixed BEFORE UPDATE OF client_request_id, request_digest, broker_connection_id, task_id,
  reservation_attempt_digest, reserved_at ON reservations {_REFUSE}
CREATE TRIGGER reservation_stays BEFORE DELETE ON reservations {_REFUSE}

CREATE TABLE capabilities (
  capability_id TEXT NOT NULL PRIMARY KEY, artifact_byte_digest TEXT NOT NULL, scope_digest TEXT NOT NULL,
  plan_body_digest TEXT NOT NULL, decision_id TEXT NOT NULL, approver TEXT NOT NULL, expires_at REAL NOT NULL,
  state TEXT NOT NULL, claimed_at REAL, finished_at REAL, result TEXT,
  CHECK (state IN ('issued', 'claimed', 'completed', 'failed') AND (claimed_at ISNULL) = (state = 'issued')),
  CHECK ((result NOTNULL) = (state IN ('completed', 'failed')) AND (result NOTNULL) = (finished_at NOTNULL)));
CREATE TRIGGER capability_starts BEFORE INSERT ON capabilities WHEN NEW.state != 'issued'
  OR NEW.capability_id IN (SELECT capability_id FROM capabilities) {_REFUSE}
CREATE TRIGGER capability_moves BEFORE UPDATE ON capabilities
  WHEN OLD.state || '>' || NEW.state NOT IN ('issued>claimed', 'claimed>completed', 'claimed>failed')
  OR NOT EXISTS (SELECT 1 FROM reservations WHERE capability_id = OLD.capability_id) {_REFUSE}
CREATE TRIGGER capability_is_fixed BEFORE UPDATE OF capability_id, artifact_byte_digest, scope_digest,
  plan_body_digest, decision_id, approver, expires_at ON capabilities {_REFUSE}
CREATE TRIGGER capability_stays BEFORE DELETE ON capabilities {_REFUSE}

CREATE TABLE connections (writer TEXT NOT NULL PRIMARY KEY, id TEXT NOT NULL, epoch TEXT NOT NULL, heard_at REAL);
CREATE TABLE requests (
  client_request_id TEXT NOT NULL PRIMARY KEY, request TEXT NOT NULL, handle TEXT NOT NULL, session TEXT NOT NULL,
  msg_id TEXT NOT NULL, thread TEXT NOT NULL, staged INTEGER NOT NULL, received_at REAL NOT NULL, expiry_code TEXT);
CREATE TABLE rejections (
  msg_id TEXT NOT NULL, writer TEXT NOT NULL, client_request_id TEXT NOT NULL, code TEXT NOT NULL,
  PRIMARY KEY (msg_id, writer));
"""
_SELECT_SCHEMA = "SELECT type, name, sql FROM sqlite_master ORDER BY name"


class Database:
    """Close it after use. A locked, damaged, missing or unfamiliar file is an error, never an empty store."""

    def __init__(self, path: str, *, create: bool = False, now: Callable[[], float] = time.time) -> None:
        self._path, self.now = path, now
        with self._errors_as_refusals():
            if create and not os.path.lexists(path):
                layer.append_file(path, b"")  # SQLite would let others read a file of its own making.
            if os.path.islink(path) or not os.path.isfile(path):
                raise sqlite3.DatabaseError("it is missing, or not a regular file")
            uri = f"file:{quote(os.fsencode(path))}?mode=rw"
            self._db = sqlite3.connect(uri, uri=True, timeout=_BUSY_SECONDS, isolation_level=None)
            try:
                self._prepare(create)
            except BaseException:
                self.close()
                raise

    def _prepare(self, create: bool) -> None:
        # EXTRA is FULL plus a sync of the directory, without which a power cut could undo a claim.
        self._db.executescript("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON")
        if create and not self._db.execute(_SELECT_SCHEMA).fetchall():
            self._db.executescript(f"BEGIN IMMEDIATE; {_SCHEMA} COMMIT")
        with closing(sqlite3.connect(":memory:")) as model:
            expected = model.executescript(_SCHEMA).execute(_SELECT_SCHEMA).fetchall()
        if self._db.execute(_SELECT_SCHEMA).fetchall() != expected:  # Without its triggers it would enforce nothing.
            raise sqlite3.DatabaseError("its schema is not the one that this amq writes")
        self._db.row_factory = sqlite3.Row

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def _errors_as_refusals(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if primary_code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
                raise refusal("reservation_store_busy") from None
            problem = f"{self._path} cannot be used ({error}); check the disk, or move its folder away and start anew"
            raise refusal("reservation_store_unavailable", problem) from None

    def rows(self, sql: str, *values: object) -> list[Json]:
        with self._errors_as_refusals():
            return [dict(row) for row in self._db.execute(sql, values)]

    def row(self, sql: str, *values: object) -> Json | None:
        return next(iter(self.rows(sql, *values)), None)

    def change(self, sql: str, *values: object) -> int:
        """Returns how many rows it changed."""
        with self._errors_as_refusals():
            return self._db.execute(sql, values).rowcount

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A transaction that excludes other writers from its start."""
        self.change("BEGIN IMMEDIATE")
        try:
            yield
            self.change("COMMIT")
        finally:
            if self._db.in_transaction:
                self.change("ROLLBACK")
