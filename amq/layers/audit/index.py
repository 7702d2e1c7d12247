"""A disposable index of a chain's lines. It is rebuilt when it is missing or out of step; `verify` never uses it."""

from __future__ import annotations

import json
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from amq.layers.audit.frames import Json

_VERSION = 1  # An index without it lacks the digests of decisions.
_TABLES = (
    "TABLE IF NOT EXISTS lines (number INTEGER PRIMARY KEY, start, size, crc,"
    " session_id, queue_session, agent, type, time, seal_key, message_sha256, new_key)",
    "INDEX IF NOT EXISTS by_session_id ON lines (session_id)",
    "INDEX IF NOT EXISTS by_seal_key ON lines (seal_key) WHERE seal_key IS NOT NULL",
    "INDEX IF NOT EXISTS rotations ON lines (number) WHERE new_key IS NOT NULL",
)


def dig(value: Any, path: str) -> str | None:
    """The text at a dotted path, if there is any."""
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value.encode(errors="replace").decode() if isinstance(value, str) else None


def _columns(line: bytes) -> tuple[str | None, ...]:
    try:
        data = json.loads(line)
    except (ValueError, RecursionError):
        data = None
    sealed = dig(data, "issuer.runtime.amq.source") == "seal"  # A recorded key must not keep an event unsealed.
    return (
        dig(data, "issuer.session_id"),
        dig(data, "issuer.runtime.amq.queue_session"),
        dig(data, "issuer.runtime.agent_id"),
        dig(data, "credentialSubject.action.type"),
        dig(data, "issuanceDate"),
        dig(data, "credentialSubject.action.idempotency_key") if sealed else None,
        dig(data, "issuer.runtime.amq.message_sha256") or dig(data, "issuer.runtime.amq.decision_sha256"),
        dig(data, "credentialSubject.keyRotation.new_public_key"),
    )


class Index:
    def __init__(self, db: sqlite3.Connection, chain: int) -> None:
        self._db, self._chain = db, chain
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = NORMAL")
        db.execute("BEGIN IMMEDIATE")
        for table in _TABLES:
            db.execute(f"CREATE {table}")
        if db.execute("PRAGMA user_version").fetchone()[0] != _VERSION:
            db.execute("DELETE FROM lines")
            db.execute(f"PRAGMA user_version = {_VERSION}")
        last = db.execute("SELECT number, start, size, crc FROM lines ORDER BY number DESC LIMIT 1").fetchone()
        if last and zlib.crc32(os.pread(chain, last[2], last[1])) != last[3]:
            db.execute("DELETE FROM lines")
            last = None
        self.length: int = last[0] if last else 0
        self.end: int = last[1] + last[2] if last else 0
        self._add_new_lines()

    def _add_new_lines(self) -> None:
        self._db.executemany(f"INSERT OR REPLACE INTO lines VALUES (?{', ?' * 11})", self._new_rows())
        self._db.execute("COMMIT")

    def catch_up(self) -> None:
        """With what has been appended since it was opened."""
        self._db.execute("BEGIN IMMEDIATE")
        self._add_new_lines()

    def _new_rows(self) -> Iterator[tuple[object, ...]]:
        with open(self._chain, "rb", closefd=False) as file:
            file.seek(self.end)
            for line in file:
                if line.endswith(b"\n"):
                    self.length += 1
                    yield (self.length, self.end, len(line), zlib.crc32(line), *_columns(line))
                    self.end += len(line)

    def line(self, number: int) -> bytes:
        row = self._db.execute("SELECT size, start FROM lines WHERE number = ?", (number,)).fetchone()
        return os.pread(self._chain, *row) if row else b""

    def torn_tail(self) -> bytes:
        return os.pread(self._chain, max(0, os.fstat(self._chain).st_size - self.end), self.end)

    def sealed(self, key: str) -> str | None:
        """None if the event is not in the chain; else the digest of its message or decision, or ""."""
        rows = self._db.execute("SELECT message_sha256 FROM lines WHERE seal_key = ? LIMIT 1", (key,))
        return next((digest or "" for (digest,) in rows), None)

    def select(self, wanted: Json, since: str, limit: int) -> Iterator[bytes]:
        """The lines whose columns equal the wanted values, newest first. "" also matches a missing value."""
        columns = (column if value else f"coalesce({column}, '')" for column, value in wanted.items())
        where = "".join(f"{column} = ? AND " for column in columns)
        query = f"SELECT size, start FROM lines WHERE {where} time >= ? ORDER BY number DESC LIMIT ?"
        values = [value.encode(errors="replace").decode() for value in wanted.values()]
        return (os.pread(self._chain, *row) for row in self._db.execute(query, (*values, since, limit or -1)))


@contextmanager
def opened(directory: str) -> Iterator[Index]:
    """Up to date. Someone who may only read the chain gets one in memory."""
    path = f"{directory}/index.sqlite"
    chain = os.open(f"{directory}/receipts.jsonl", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        is_ours = os.fstat(chain).st_uid == os.geteuid()
        for place in (path, path, ":memory:") if is_ours else (":memory:",):
            index = None
            try:
                if place == path:
                    os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600))
                with closing(sqlite3.connect(place, timeout=2, isolation_level=None)) as db:
                    yield (index := Index(db, chain))
                    return
            except (sqlite3.Error, OSError) as error:
                if isinstance(error, sqlite3.Error) and not str(error).endswith("locked"):
                    for suffix in ("", "-wal", "-shm"):
                        with suppress(OSError):  # The index is only a cache, and one in memory takes its place.
                            os.unlink(path + suffix)
                if index or place != path:
                    raise (
                        error if isinstance(error, OSError) else OSError(0, "its index was damaged; try again", path)
                    ) from None
    finally:
        os.close(chain)
