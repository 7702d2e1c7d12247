"""The durable record of the mail that has come in. It is what drops a repeat, however late that comes."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import amq
from amq import layer
from amq.layers.bridge.envelope import Mail, News

PENDING = "pending"  # It may or may not have been delivered: only the mailbox can tell.
DONE = "done"
_DEAD_FOR_GOOD = 30 * 86400
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
CREATE TABLE IF NOT EXISTS mail (
    session TEXT, handle TEXT, id TEXT, project TEXT, sha256 BLOB, arrived INTEGER,
    told TEXT,  -- The state that its sender has noted.
    PRIMARY KEY (session, handle, id)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS open ON mail (told) WHERE told != 'done';
"""
_WHERE = "WHERE session = ? AND handle = ? AND id = ?"


class Record:
    def __init__(self, directory: str) -> None:
        self._path = f"{directory}/record.sqlite"
        with self._errors():
            if os.path.islink(self._path):
                raise OSError("it is a symlink")
            if not os.path.lexists(self._path):
                layer.append_file(self._path, b"")  # SQLite would let others read a file of its own making.
            self._db = sqlite3.connect(self._path)
            try:
                self._db.executescript(_SCHEMA)
            except sqlite3.Error:
                self._db.close()
                raise

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            step = "check the disk; if the file is damaged, move it away (mail that was deleted may then come twice)"
            raise amq.AmqError(f"{self._path} cannot be used ({error}); {step}", "io_error") from None

    def _write(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        if rows:
            with self._errors(), self._db:
                self._db.executemany(statement, rows)

    def find(self, mail: Mail) -> tuple[str, str, str] | None:
        """The project, digest and told state of whatever has come with this id for this mailbox."""
        with self._errors():
            row = self._db.execute(f"SELECT project, sha256, told FROM mail {_WHERE}", mail[:3]).fetchone()
        return row and (row[0], row[1].hex(), row[2])

    def begin(self, project: str, batch: Sequence[Mail]) -> None:
        rows = [(*mail[:3], project, bytes.fromhex(mail.sha256), int(time.time()), PENDING) for mail in batch]
        self._write("INSERT OR IGNORE INTO mail VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def forget(self, batch: Sequence[Mail]) -> None:
        self._write(f"DELETE FROM mail {_WHERE}", [mail[:3] for mail in batch])

    def tell(self, news: Sequence[News]) -> None:
        self._write(f"UPDATE mail SET told = ? {_WHERE}", [(item.state, *item[:3]) for item in news])

    def unsettled(self) -> list[tuple[str, str, str, str, str]]:
        """The session, handle, id, project and told state of mail that its sender may yet hear of."""
        query = (
            "SELECT session, handle, id, project, told FROM mail INDEXED BY open "
            "WHERE told != 'done' AND told != ? AND (told IN ('queued', 'held') OR arrived > ?)"
        )
        with self._errors():
            return self._db.execute(query, (PENDING, time.time() - _DEAD_FOR_GOOD)).fetchall()
