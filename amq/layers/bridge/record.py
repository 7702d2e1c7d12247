"""record.sqlite: a row for each message that has come in, by which a repeat is known however late it comes."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import amq
from amq import layer
from amq.layers.bridge.envelope import Mail, News

PENDING = "pending"  # It may or may not have been delivered: only the mailbox can tell.
DONE = "done"
_REVIVAL_SECONDS = 30 * 86400  # How long after its arrival dead or missing mail is followed, in case it comes back.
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


class Known(NamedTuple):
    """A message that has come in."""

    project: str
    sha256: str
    noted_state: str  # The last that its sender's bridge has noted, or PENDING.


def _primary_key(item: Mail | News) -> tuple[str, str, str]:
    return item.session, item.handle, item.id


class MailRecord:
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

    def find(self, mail: Mail) -> Known | None:
        """Whatever has come with this id for this mailbox."""
        with self._errors():
            row = self._db.execute(f"SELECT project, sha256, told FROM mail {_WHERE}", _primary_key(mail)).fetchone()
        if row is None:
            return None
        project, digest, noted_state = row
        return Known(project, digest.hex(), noted_state)

    def add_pending(self, project: str, batch: Sequence[Mail]) -> None:
        """Call this before delivering the mail."""
        now = int(time.time())
        rows = [(*_primary_key(mail), project, bytes.fromhex(mail.sha256), now, PENDING) for mail in batch]
        self._write("INSERT OR IGNORE INTO mail VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def remove(self, batch: Sequence[Mail]) -> None:
        self._write(f"DELETE FROM mail {_WHERE}", [_primary_key(mail) for mail in batch])

    def set_noted(self, updates: Sequence[News]) -> None:
        self._write(f"UPDATE mail SET told = ? {_WHERE}", [(news.state, *_primary_key(news)) for news in updates])

    def unfinished(self) -> list[tuple[str, News]]:
        """The mail of which there may be more news: its project, and the last state that was noted there."""
        query = (
            "SELECT project, session, handle, id, told FROM mail INDEXED BY open "
            "WHERE told != 'done' AND told != ? AND (told IN ('queued', 'held') OR arrived > ?)"
        )
        with self._errors():
            rows = self._db.execute(query, (PENDING, time.time() - _REVIVAL_SECONDS)).fetchall()
        return [(project, News(session, handle, id, state, {})) for project, session, handle, id, state in rows]
