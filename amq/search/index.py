"""The search index: a SQLite cache of one tree's mail. It catches up when queried, and may be deleted."""

from __future__ import annotations

import os
import sqlite3

from amq.base import cache
from amq.base.errors import AmqError
from amq.mail.mailbox import boxes
from amq.queue import text_cache
from amq.search import indexing, stale
from amq.search.entries import COLUMNS, Entry
from amq.search.index_file import IndexFile
from amq.search.summaries import Conversations, ThreadSummary, summarize

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any, TypeVar

    from amq.queue.roots import Root

    T = TypeVar("T")

_VERSION = 8  # In the file's name, so that two versions of amq do not rebuild each other's.
# A place is a root. A doc is a message in one root, and a file is a copy of it in one box. `mentions` has the short
# forms of a doc's id and of the ids that it cites. A doc is `worded` once its text is in `words`.
_TABLES = (
    "TABLE places (session PRIMARY KEY, stamp)",
    "TABLE boxes (box INTEGER PRIMARY KEY AUTOINCREMENT, session, handle, name, stamp, UNIQUE (session, handle, name))",
    f"TABLE docs (doc INTEGER PRIMARY KEY, worded, session, checksum, {COLUMNS}, row_checksum)",
    "TABLE mentions (doc INTEGER PRIMARY KEY, ids)",
    "TABLE files (box INTEGER, name, stamp, doc INTEGER, inode, PRIMARY KEY (box, name)) WITHOUT ROWID",
    "TABLE threads (thread, session, at, id, summary, PRIMARY KEY (thread, session)) WITHOUT ROWID",
    "VIRTUAL TABLE words USING fts5(text, content='', columnsize=0, tokenize='ascii')",
    "INDEX files_by_doc ON files (doc, stamp)",
    "INDEX files_unstamped ON files (box) WHERE stamp IS NULL",
    "UNIQUE INDEX docs_by_time ON docs (at, id, session, checksum)",
    "INDEX docs_by_thread ON docs (thread, session, at, id)",
    "INDEX docs_routed ON docs (thread, session, at, id) WHERE route != ''",
    "INDEX docs_unworded ON docs (session) WHERE NOT worded",
    "INDEX threads_by_time ON threads (at, id)",
)
_ENTRIES = (
    f"SELECT {COLUMNS}, docs.session, handle, boxes.name, files.name, row_checksum "
    "FROM docs CROSS JOIN files USING (doc) CROSS JOIN boxes USING (box)"
)
_MOST_VALUES = 900  # In one statement; SQLite before 3.32 takes 999.
_MANY_MATCHES = 2000


class Unusable(Exception):
    """The index is locked, corrupt or cannot be written. The files have the same answer."""


def _begin(db: sqlite3.Connection) -> None:
    db.execute("PRAGMA page_size = 16384")
    db.execute("PRAGMA journal_mode = WAL")
    db.execute("PRAGMA synchronous = NORMAL")
    db.execute("PRAGMA cache_size = -30000")
    db.execute("BEGIN IMMEDIATE")
    if not db.execute("PRAGMA user_version").fetchone()[0]:
        for table in _TABLES:
            db.execute(f"CREATE {table}")
        db.execute("INSERT INTO words (words, rank) VALUES ('automerge', 16)")
        db.execute(f"PRAGMA user_version = {_VERSION}")


def _entry(row: tuple[Any, ...]) -> Entry:
    """Of a row of `_ENTRIES`. SQLite has no checksums, so a damaged subject or sender would pass without ours."""
    values, (session, handle, box, name, checksum) = row[:-5], row[-5:]
    if indexing.row_checksum(values, session) != checksum:
        raise ValueError("a row of the index is damaged")
    return Entry((*values, os.fsdecode(session), handle, box, os.fsdecode(name)))


class Index:
    """What the index says of one root, or of the whole tree."""

    def __init__(self, db: sqlite3.Connection, places: Sequence[Root], *, may_lack_edits: bool) -> None:
        self._db, self._places, self._may_lack_edits = db, places, may_lack_edits
        self.is_outdated = False  # Whether `look_for_edits` has found any.
        self.conversations = Conversations(self._linked)
        self._session = None if len(places) > 1 else os.fsencode(places[0].session)

    def _rows(self, conditions: dict[str, object]) -> Iterator[Entry]:
        rows = self._db.execute(
            f"{_ENTRIES} WHERE {' AND '.join(conditions) or 1} "
            "ORDER BY at DESC, id DESC, docs.session DESC, handle DESC, boxes.name DESC, files.name DESC",
            list(conditions.values()),
        )
        return map(_entry, rows)

    def entries(self, thread: str = "", words: str = "", mention: str = "") -> Iterator[Entry]:
        """Newest first. `words` is an FTS5 query, and `mention` an id that the message has or cites."""
        conditions: dict[str, object] = {} if self._session is None else {"docs.session = ?": self._session}
        if thread:
            conditions["thread = ?"] = thread
        if mention:
            conditions["docs.doc IN (SELECT doc FROM mentions WHERE instr(ids, ?))"] = mention[-boxes.SHORT :]
        if words:
            matches = "SELECT rowid FROM words WHERE words MATCH ?"
            [(count,)] = self._db.execute(f"SELECT count(*) FROM ({matches} LIMIT {_MANY_MATCHES})", (words,))
            # Look a few matches up and sort them. Among many, `+` has SQLite walk back in time instead.
            conditions[f"{'+' if count == _MANY_MATCHES else ''}docs.doc IN ({matches})"] = words
        return self._rows(conditions)

    def with_ids(self, ids: Sequence[str]) -> Iterator[Entry]:
        """The messages that have these ids, and perhaps others whose ids end alike."""
        for start in range(0, len(ids), _MOST_VALUES):
            some = list(map(indexing.short_id, ids[start : start + _MOST_VALUES]))
            docs = f"SELECT doc FROM mentions WHERE substr(ids, 1, 8) IN ({','.join('?' * len(some))})"
            query = f"{_ENTRIES} WHERE docs.doc IN ({docs}) AND coalesce(?, docs.session) = docs.session"
            yield from map(_entry, self._db.execute(query, (*some, self._session)))

    def look_for_edits(self, since: str = "") -> None:
        """A write inside a file does not change its folder, so an update misses it. This checks the files themselves.

        `since` is the time of the oldest mail that bears on the answer. If there is an edit, `query` starts over.
        """
        if self._may_lack_edits:
            self.is_outdated = stale.unstamp_edited(self._db, self._places, since)

    def _linked(self, thread: str, session: str) -> list[str]:
        if self._session is not None:
            return []
        rows = self._db.execute(
            "SELECT DISTINCT other.session FROM docs AS own INDEXED BY docs_routed CROSS JOIN docs AS other "
            "USING (at, id, thread) WHERE (thread, own.session) = (?, ?) AND own.route != '' AND other.route != ''",
            (thread, os.fsencode(session)),
        )
        return [os.fsdecode(other) for (other,) in rows]

    def _part(self, thread: str, session: bytes) -> ThreadSummary:
        """The summary of a thread in one root: the stored one if that is sound, or else a new one, which is stored."""
        where = "WHERE (thread, session) = (?, ?)"
        [(stored,)] = self._db.execute(f"SELECT summary FROM threads {where}", (thread, session))
        if stored and (data := cache.unpack(stored)):
            return ThreadSummary.from_bytes(data)
        [summary] = summarize(self._rows({"thread = ?": thread, "docs.session = ?": session}))
        self._db.execute(f"UPDATE threads SET summary = ? {where}", (cache.pack(summary.to_bytes()), thread, session))
        return summary

    def _summary(self, thread: str, sessions: Sequence[str]) -> ThreadSummary:
        encoded = [os.fsencode(session) for session in sessions]
        parts = [self._part(thread, session) for session in encoded]
        if len(parts) == 1:
            return parts[0]
        ids_in = "SELECT id FROM docs WHERE (thread, session) = (?, ?)"
        ids = {id for session in encoded for (id,) in self._db.execute(ids_in, (thread, session))}
        return ThreadSummary.joined(parts, len(ids))

    def threads(self, limit: int) -> list[ThreadSummary]:
        """A thread whose mail has changed has lost its time and its summary, which are worked out again here."""
        latest = "SELECT at, id FROM docs WHERE (thread, session) = (t.thread, t.session) ORDER BY at DESC, id DESC"
        self._db.execute("BEGIN IMMEDIATE")
        self._db.execute(f"UPDATE threads AS t SET (at, id) = ({latest} LIMIT 1) WHERE at IS NULL")
        self._db.execute("DELETE FROM threads WHERE at IS NULL")
        rows = self._db.execute(
            "SELECT thread, session FROM threads WHERE ?1 IS NULL OR session = ?1 "
            "ORDER BY at DESC, id DESC, session DESC",
            (self._session,),
        )
        newest: dict[tuple[str, tuple[str, ...]], None] = {}  # Each conversation once, by its thread and sessions.
        for thread, session in rows:
            newest[thread, self.conversations.sessions(thread, os.fsdecode(session))] = None
            if len(newest) == limit:
                break
        rows.close()
        summaries = [self._summary(thread, sessions) for thread, sessions in newest]
        self._db.execute("COMMIT")
        return summaries


def query(
    places: Sequence[Root], use: Callable[[Index], T], *, words: bool, thorough: bool, budget: cache.TimeBudget | None
) -> T:
    """Bring the index up to date, and call `use` with it: a second time if it finds edits. Raises Unusable."""
    try:
        file = IndexFile(f"{text_cache.folder(os.path.realpath(places[0].base))}/index-{_VERSION}.sqlite")
    except (AmqError, OSError) as error:
        raise Unusable from error

    def updated(db: sqlite3.Connection, *, may_lack_edits: bool) -> Index:
        _begin(db)
        update = indexing.Update(db, places, words=words, thorough=thorough, budget=budget)
        update.run()
        file.must_be_deleted = file.must_be_deleted or update.has_deleted_words
        return Index(db, places, may_lack_edits=may_lack_edits and not (budget and budget.ran_out))

    db = None
    try:
        db = file.connect()
        index = updated(db, may_lack_edits=not thorough)
        answer = use(index)
        return use(updated(db, may_lack_edits=False)) if index.is_outdated else answer
    except (sqlite3.Error, ValueError, TypeError, AttributeError, MemoryError) as error:
        # Damage also shows as a value of the wrong type or size, or as text that is not UTF-8.
        if not getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
            file.must_be_deleted = True
        raise Unusable from error
    except OSError as error:
        if db:
            raise  # It is about the mail, and not about the index.
        raise Unusable from error
    finally:
        if db:
            db.close()
        file.close()
