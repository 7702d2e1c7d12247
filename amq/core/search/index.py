"""A SQLite cache of one root's mail. It catches up when it is queried, and may be deleted at any time."""

from __future__ import annotations

import os
import sqlite3
import stat
import time
import zlib

from amq import fs, message
from amq.core.mailbox import boxes
from amq.core.search import words
from amq.core.search.entries import columns, fetch, is_settled
from amq.core.tree import layout, roots
from amq.errors import AmqError, describe
from amq.message import Corrupt

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any, TypeVar

    from amq.core.tree.roots import Root

    T = TypeVar("T")

_VERSION = 4  # In the file's name, so that two versions of amq do not rebuild each other's.
_COLUMNS = "at, id, thread, sender, subject, created, kind, recipients, labels"
_TABLES = (
    "TABLE boxes (box INTEGER PRIMARY KEY, handle, name, stamp, UNIQUE (handle, name))",
    f"TABLE docs (doc INTEGER PRIMARY KEY AUTOINCREMENT, content UNIQUE, worded DEFAULT 0, {_COLUMNS})",
    "TABLE files (box INTEGER, name, stamp, vouched, doc INTEGER, PRIMARY KEY (box, name)) WITHOUT ROWID",
    "VIRTUAL TABLE words USING fts5(text, content='', columnsize=0, tokenize='ascii')",
    "INDEX files_by_doc ON files (doc)",
    "INDEX files_unvouched ON files (box) WHERE NOT vouched",
    "INDEX files_unstamped ON files (box) WHERE stamp IS NULL",
    "INDEX docs_by_time ON docs (at, id)",
    "INDEX docs_by_thread ON docs (thread, at, id)",
    "INDEX docs_unworded ON docs (doc) WHERE NOT worded",
)
_SMALL = 500  # In a box with no more files than this, each is checked for changes on every query.
_BATCH = 10_000  # Files per commit: a first build that is cut short keeps its work.
_UNUSED_DAYS = 60


class Unusable(Exception):
    """The cache is locked, corrupt or cannot be written. The files have the same answer."""


def path_of(root: Root) -> str:
    place = os.fsencode(os.path.realpath(root.path))
    return f"{roots.user_dir('cache')}/index-{_VERSION}-{zlib.crc32(place):08x}{zlib.adler32(place):08x}.sqlite"


def _delete(path: str) -> None:
    for suffix in ("", "-wal", "-shm"):
        fs.discard(path + suffix)


def _connect(path: str) -> sqlite3.Connection:
    directory = os.path.dirname(path)
    fs.make_dirs(directory)
    if (info := os.stat(directory)).st_uid != os.geteuid():
        raise PermissionError(directory)
    if info.st_mode & 0o077:
        os.chmod(directory, 0o700)
    if not fs.exists(path):
        for name in os.listdir(directory):  # Those of queues that are long gone.
            if (
                name.startswith("index-")
                and os.lstat(f"{directory}/{name}").st_mtime < time.time() - _UNUSED_DAYS * 86_400
            ):
                fs.discard(f"{directory}/{name}")
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
    if not os.path.isfile(path):
        raise PermissionError(path)
    os.utime(path)
    return sqlite3.connect(path, timeout=0.5, isolation_level=None)


def _stamp(info: os.stat_result) -> str:
    return f"{info.st_ino} {info.st_mtime_ns} {info.st_ctime_ns} {info.st_size}"


class _Index:
    """A file's stamp is NULL while it is in doubt: unreadable, corrupt, or so new that it may still grow.

    Otherwise, if its name is a generated id, which is never used twice, that name has `vouched` for its content.
    """

    def __init__(self, root: Root, db: sqlite3.Connection) -> None:
        self.root, self.db = root, db
        self._dropped: set[int] = set()
        self._uncommitted = 0
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = NORMAL")
        db.execute("PRAGMA cache_size = -30000")
        db.execute("BEGIN IMMEDIATE")
        if not db.execute("PRAGMA user_version").fetchone()[0]:
            for table in _TABLES:
                db.execute(f"CREATE {table}")
            db.execute(f"PRAGMA user_version = {_VERSION}")

    def _progress(self) -> None:
        self._uncommitted += 1
        if self._uncommitted % _BATCH == 0:
            self.db.execute("COMMIT")
            self.db.execute("BEGIN IMMEDIATE")

    def refresh(self) -> None:
        known = {(h, name): (box, stamp) for box, h, name, stamp in self.db.execute("SELECT * FROM boxes")}
        for handle in layout.handles(self.root.path):
            for name in boxes.ALL:
                box, stamp = known.pop((handle, name), (0, None))
                if not box:
                    box = self.db.execute("INSERT INTO boxes VALUES (NULL, ?, ?, NULL)", (handle, name)).lastrowid
                try:
                    self._refresh_box(box, stamp, layout.mailbox(self.root.path, handle), name)
                except (AmqError, OSError) as error:
                    self.root.ctx.warn(f"skipped {describe(error)}")
                    known[handle, name] = (box, None)
        for box, _ in known.values():
            self._forget(box, [name for (name,) in self.db.execute("SELECT name FROM files WHERE box = ?", (box,))])
            self.db.execute("DELETE FROM boxes WHERE box = ?", (box,))
        # Last, because mail that left one box has usually turned up in another.
        orphan = "DELETE FROM docs WHERE doc = ?1 AND NOT EXISTS (SELECT 1 FROM files WHERE doc = ?1)"
        self.db.executemany(orphan, [(doc,) for doc in self._dropped])

    def _forget(self, box: int, names: Iterable[bytes]) -> None:
        for name in names:
            self._dropped.update(*self.db.execute("SELECT doc FROM files WHERE box = ? AND name = ?", (box, name)))
            self.db.execute("DELETE FROM files WHERE box = ? AND name = ?", (box, name))

    def _refresh_box(self, box: int, old_stamp: str | None, mailbox_dir: str, name: str) -> None:
        now, stamp, paths = time.time_ns(), None, {}
        directory = "" if name == "held" else boxes.directory(mailbox_dir, name)
        suspects = "SELECT name, stamp FROM files INDEXED BY files_unvouched WHERE box = ? AND NOT vouched"
        arrived: set[bytes] = set()
        if directory and _stamp(info := os.lstat(directory)) == old_stamp:
            stamp = old_stamp
            suspects = "SELECT name, stamp FROM files INDEXED BY files_unstamped WHERE box = ? AND stamp IS NULL"
        else:
            if directory:
                listed = set(os.listdir(os.fsencode(directory)))
            else:
                paths = {os.fsencode(file): path for file, path in boxes.files(mailbox_dir, name)}
                listed = set(paths)
            # One string is much quicker to fetch than a row for each name.
            names = "SELECT CAST(group_concat(name, '/') AS BLOB) FROM files WHERE box = ?"
            known = set((self.db.execute(names, (box,)).fetchone()[0] or b"").split(b"/")) - {b""}
            self._forget(box, known - listed)
            arrived = {file for file in listed - known if file.endswith(b".md") and not file.startswith(b".")}
            if len(listed) <= _SMALL:
                suspects = "SELECT name, stamp FROM files WHERE box = ?"
            elif directory and is_settled(info.st_ctime_ns, now):
                stamp = _stamp(info)

        def path(file: bytes) -> str:
            return paths.get(file) or f"{directory}/{os.fsdecode(file)}"

        changed = {file for file, seen in self.db.execute(suspects, (box,)) if seen != _file_stamp(path(file))}
        self._forget(box, changed)
        stale = sorted(arrived | changed)
        for file in self.root.ctx.track(stale, "Reading mail", len(stale), lambda _: 1):
            self._read(box, file, path(file))
        if stamp != old_stamp:
            self.db.execute("UPDATE boxes SET stamp = ? WHERE box = ?", (stamp, box))

    def _read(self, box: int, name: bytes, path: str) -> None:
        doc = stamp = None
        try:
            now, info = time.time_ns(), os.lstat(path)
            if stat.S_ISDIR(info.st_mode):
                return
            data = fs.read(path, message.MAX_SIZE)
            content = b"%b %x %x" % (name, len(data), zlib.crc32(data))
            if row := self.db.execute("SELECT doc FROM docs WHERE content = ?", (content,)).fetchone():
                doc = row[0]
            else:
                values = (content, *columns(message.parse(data, "").header))
                doc = self.db.execute(f"INSERT INTO docs (content, {_COLUMNS}) VALUES (?{',?' * 9})", values).lastrowid
            stamp = _stamp(info) if abs(now - info.st_mtime_ns) > 2 * 10**9 else None
        except FileNotFoundError:
            return
        except Corrupt as error:
            self.root.ctx.warn(f"skipped {path}: {error}")
        except OSError as error:
            self.root.ctx.warn(f"skipped {describe(error)}")
        vouched = bool(stamp) and message.is_own_id(os.fsdecode(name.removesuffix(b".md")))
        self.db.execute("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?)", (box, name, stamp, vouched, doc))
        self._progress()

    def add_words(self) -> None:
        """Only a search pays for the words."""
        copies = "docs CROSS JOIN files USING (doc) CROSS JOIN boxes USING (box)"
        wanted = f"SELECT doc, handle, boxes.name, files.name FROM {copies} WHERE NOT worded GROUP BY doc ORDER BY doc"
        rows = self.db.execute(wanted).fetchall()
        for doc, handle, box, name in self.root.ctx.track(rows, "Indexing words", len(rows), lambda _: 1):
            found = fetch(self.root, handle, box, os.fsdecode(name))
            if found and self.db.execute("UPDATE docs SET worded = 1 WHERE doc = ? AND NOT worded", (doc,)).rowcount:
                self.db.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (doc, words.indexed_text(found)))
                self._progress()

    def is_mostly_gone(self) -> bool:
        """The words of removed mail cannot be taken out, so a cache that is mostly those is started afresh."""
        if not self._dropped:
            return False
        [(ever, live)] = self.db.execute("SELECT (SELECT max(seq) FROM sqlite_sequence), count(*) FROM docs")
        return bool((ever or 0) > 2 * live)

    def rows(self, thread: str, expression: str) -> Iterable[Any]:
        conditions, values = (["thread = ?"], [thread]) if thread else ([], [])
        if expression:
            matches = "SELECT rowid FROM words WHERE words MATCH ?"
            [(count,)] = self.db.execute(f"SELECT count(*) FROM ({matches} LIMIT 2000)", (expression,))
            # Look a few matches up and sort them. Among many, `+` has SQLite walk back in time instead.
            conditions.append(f"{'+' if count == 2000 else ''}docs.doc IN ({matches})")
            values.append(expression)
        return self.db.execute(
            f"SELECT {_COLUMNS}, handle, boxes.name, files.name "
            "FROM docs CROSS JOIN files USING (doc) CROSS JOIN boxes USING (box) "
            f"WHERE {' AND '.join(conditions) or 1} "
            "ORDER BY at DESC, id DESC, handle DESC, boxes.name DESC, files.name DESC",
            values,
        )


def _file_stamp(path: str) -> str:
    try:
        return _stamp(os.lstat(path))
    except OSError:
        return ""


def query(root: Root, use: Callable[[Iterable[Any]], T], thread: str, expression: str) -> T:
    """Bring the cache up to date, and call `use` with its rows. Raises Unusable."""
    path = path_of(root)
    try:
        db = _connect(path)
    except (OSError, sqlite3.Error) as error:
        raise Unusable from error
    worn = False
    try:
        index = _Index(root, db)
        index.refresh()
        if expression:
            index.add_words()
        db.execute("COMMIT")
        worn = index.is_mostly_gone()
        return use(index.rows(thread, expression))
    except (sqlite3.Error, UnicodeError) as error:
        worn = not getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))
        raise Unusable from error
    finally:
        db.close()
        if worn:
            _delete(path)
