"""Bring the search index up to date with the files, newest mail first."""

from __future__ import annotations

import heapq
import os
import stat
import time
from itertools import islice

from amq.base import cache, codec, fs, message
from amq.base.errors import describe
from amq.base.message import Corrupt, Message
from amq.mail.mailbox import boxes, receipts
from amq.queue import layout
from amq.search import words
from amq.search.entries import columns, fetch
from amq.search.stale import INODE_MASK, Difference

TYPE_CHECKING = False
if TYPE_CHECKING:
    import sqlite3
    from collections.abc import Iterable, Iterator, Sequence
    from typing import TypeVar

    from amq.base.cache import TimeBudget
    from amq.queue.roots import Root
    from amq.search.stale import Box

    T = TypeVar("T")
    _Stale = tuple[str, int, str, Box]  # A file to read: two keys to sort it by, its name and its box.
    _Copy = tuple[bytes, str, bytes]  # A session, a handle and a file's name.

_BATCH = 1000  # Files between two looks at the clock.
_BATCH_BYTES = 16 << 20
_COMMIT_EVERY = 3  # Seconds: a build that is killed keeps its work.
_UNDATED = "~"  # Sorts after any time.


def row_checksum(values: Sequence[str], session: bytes) -> int:
    """Of a doc's `COLUMNS`."""
    return cache.checksum("\n".join(values).encode(), session)


def short_id(id: str) -> str:
    """As the table `mentions` has it: always of one length."""
    return id[-boxes.SHORT :].rjust(boxes.SHORT)


def _newest_first(box: Box) -> Iterator[_Stale]:
    """A generated id begins with its time. Mail with any other name may be the newest."""
    box.left, mark = len(box.stale), message.OWN_ID_MARK
    for key in sorted((name if name[23:28] == mark else _UNDATED + name for name in box.stale), reverse=True):
        yield key, box.key, key.removeprefix(_UNDATED), box


def _latest_time(key: str) -> str:
    """The latest time that mail with this sort key can have, as `clock.sortable` writes it."""
    return _UNDATED if key[0] == _UNDATED else f"{key[:13]}:{key[14:16]}:{key[17:23]}999999"


class _Content:
    """The bytes of a file. Its hard links in other boxes share this object, so that it is read once."""

    def __init__(self, name: bytes, path: str, session: bytes) -> None:
        self.name, self.path, self.session = name, path, session
        self.data = fs.read(path, message.MAX_SIZE)
        self.doc: int | None = None

    def checksum(self) -> int:
        return len(self.data) << 32 | cache.checksum(self.data, self.name)


class Update:
    """One update of the index, for one root or a whole tree. `run` commits the transaction that is open."""

    def __init__(
        self, db: sqlite3.Connection, places: Sequence[Root], *, words: bool, thorough: bool, budget: TimeBudget | None
    ) -> None:
        self._db, self._ctx, self._wants_words, self._budget = db, places[0].ctx, words, budget
        self._places = {os.fsencode(place.session): place for place in places}
        self._difference = Difference(db, self._places, thorough=thorough)
        # Docs that have lost a file: where that was, or None if it is still there with other content.
        self._dropped: dict[int, _Copy | None] = {}
        self._changed_threads: set[tuple[str, bytes]] = set()
        # The words of a message cannot be taken out again, so the caller then deletes the whole index.
        self.has_deleted_words = False
        self._committed = time.monotonic()
        self._deadline = self._committed + (budget.seconds if budget else float("inf"))

    def run(self) -> None:
        difference = self._difference
        stale = heapq.merge(*(_newest_first(box) for box in difference.boxes if box.stale), reverse=True)
        for batch in self._batches(stale, sum(len(box.stale) for box in difference.boxes), "Reading mail"):
            self._read(batch)
        if unread := next(stale, None):
            self._stop_at(_latest_time(unread[0]))
        self._forget(difference.gone)  # Only now, because mail that left one box has usually turned up in another.
        if self._wants_words:
            self._add_words()
        difference.place_stamps |= {box.session: None for box in difference.boxes if box.left}
        stamps = ((None if box.left else box.stamp, box.key) for box in difference.boxes)
        self._db.executemany("UPDATE boxes SET stamp = ? WHERE box = ?", stamps)
        self._db.executemany(
            "DELETE FROM boxes WHERE box = ?", ([box.key] for box in difference.boxes if not box.directory)
        )
        self._db.executemany("INSERT OR REPLACE INTO places VALUES (?, ?)", difference.place_stamps.items())
        self._db.executemany("DELETE FROM places WHERE session = ?", ([session] for session in difference.gone_places))
        self._commit()

    def _is_still_in_the_queue(self, copy: _Copy | None) -> bool:
        """Mail that has left the boxes may have been withdrawn, become a dead letter, or moved on as we looked."""
        if copy is None or copy[0] not in self._places:
            return False
        session, handle, name = copy
        place, file = self._places[session], os.fsdecode(name)
        mailbox_dir = layout.mailbox(place.path, handle)
        is_dead = fs.exists(receipts.path_of(mailbox_dir, message.id_of(file), "dlq"))
        return is_dead or boxes.is_withdrawn(mailbox_dir, file) or bool(fetch(place, handle, "new", file, body=False))

    def _stop_at(self, newest_unread: str) -> None:
        assert self._budget
        self._budget.newest_unread = max(self._budget.newest_unread, newest_unread)
        self._budget.ran_out = True

    def _batches(self, items: Iterator[T], count: int, label: str) -> Iterator[list[T]]:
        """As many as there is time for, and at least one."""
        batches: Iterable[list[T]] = iter(lambda: list(islice(items, _BATCH)), [])
        if not self._budget:  # It may take long, so show its progress.
            batches = self._ctx.track(batches, label, count, len)
        for batch in batches:
            yield batch
            if time.monotonic() > self._deadline:
                return
            if time.monotonic() > self._committed + _COMMIT_EVERY:
                self._commit()
                self._db.execute("BEGIN IMMEDIATE")

    def _commit(self) -> None:
        orphan = "SELECT thread, session FROM docs WHERE doc = ?1 AND NOT EXISTS (SELECT 1 FROM files WHERE doc = ?1)"
        for doc, copy in self._dropped.items():
            if thread := self._db.execute(orphan, (doc,)).fetchone():
                self._db.execute("DELETE FROM docs WHERE doc = ?", (doc,))
                self._changed_threads.add(thread)
                self.has_deleted_words = self.has_deleted_words or not self._is_still_in_the_queue(copy)
        self._db.executemany("INSERT OR REPLACE INTO threads (thread, session) VALUES (?, ?)", self._changed_threads)
        self._db.execute("COMMIT")
        self._dropped, self._changed_threads, self._committed = {}, set(), time.monotonic()

    def _forget(self, files: Iterable[tuple[object, ...]], *, are_replaced: bool = False) -> None:
        facts = "SELECT doc, session, handle, files.name FROM files JOIN boxes USING (box)"
        for file in files:
            if row := self._db.execute(f"{facts} WHERE box = ? AND files.name = ?", file).fetchone():
                self._dropped[row[0]] = None if are_replaced else row[1:]
                self._db.execute("DELETE FROM files WHERE box = ? AND name = ?", file)

    def _read(self, batch: list[_Stale]) -> None:
        files, contents, size = [], dict[object, _Content](), 0
        for _, _, file, box in batch:
            name, path, content, stamp, inode = os.fsencode(file), box.path(file), None, None, 0
            box.left -= 1
            try:
                now, info = time.time_ns(), os.lstat(path)
                if stat.S_ISDIR(info.st_mode):
                    raise FileNotFoundError
                fingerprint, inode = cache.fingerprint(info), info.st_ino & INODE_MASK
                key = (name, box.session, fingerprint)
                if not (content := contents.get(key)):
                    content = contents[key] = _Content(name, path, box.session)
                    size += info.st_size
                stamp = fingerprint if cache.is_finished(info, now) else None
            except FileNotFoundError:
                self._difference.gone.append((box.key, name))
                continue
            except OSError as error:
                self._ctx.warn(f"skipped {describe(error)}")
            files.append((box, name, stamp, content, inode))
            if size > _BATCH_BYTES:
                self._add_docs(list(contents.values()))
                contents, size = {}, 0
        self._add_docs(list(contents.values()))
        rows = []
        for box, name, stamp, content, inode in files:
            doc = content.doc if content else None
            if not doc or stamp is None:  # Unreadable, corrupt or unfinished: look at it again next time.
                stamp = self._difference.place_stamps[box.session] = None
            rows.append((box.key, name, stamp, doc, inode))
        add = "INSERT OR IGNORE INTO files VALUES (?, ?, ?, ?, ?)"
        if self._db.executemany(add, rows).rowcount < len(rows):  # Some were known, with what they held before.
            self._forget((row[:2] for row in rows), are_replaced=True)
            self._db.executemany(add, rows)

    def _parsed(self, contents: list[_Content]) -> Iterator[tuple[_Content, Message]]:
        headers = [None] * len(contents)
        if len(contents) > codec.BULK // 5:
            from amq.base import bulk

            headers = bulk.headers([content.data[: message.MAX_HEADER] for content in contents])
        for content, header in zip(contents, headers, strict=True):
            try:
                if header:
                    yield content, Message(header, content.data.partition(b"\n---\n")[2], "", 0)
                else:
                    yield content, message.parse(content.data, "")
            except Corrupt as error:
                self._ctx.warn(f"skipped {content.path}: {error}")

    def _add_docs(self, contents: list[_Content]) -> None:
        """Set the `doc` of each that is a message. No row of `mentions` is removed, so no number is used twice."""
        [(last,)] = self._db.execute("SELECT coalesce(max(doc), 0) FROM mentions")
        parsed, rows = list(self._parsed(contents)), []
        for content, mail in parsed:
            content.doc = last = last + 1
            values, session = columns(mail.header), content.session
            rows.append((last, self._wants_words, session, content.checksum(), *values, row_checksum(values, session)))
            content.data = b""
        add = f"INSERT OR IGNORE INTO docs VALUES (?{',?' * 14})"
        new = parsed
        if self._db.executemany(add, rows).rowcount < len(rows):  # Some are copies of docs that are known.
            same = "SELECT doc FROM docs WHERE session = ? AND checksum = ? AND at = ? AND id = ?"
            for (content, _), row in zip(parsed, rows, strict=True):
                [(content.doc,)] = self._db.execute(same, row[2:6])
            new = [pair for pair, row in zip(parsed, rows, strict=True) if pair[0].doc == row[0]]
        self._changed_threads.update((mail.thread, content.session) for content, mail in new)
        mentions = []
        for content, mail in new:
            ids = (mail.id, message.id_of(content.name.decode(errors="replace")), *mail.refs)
            mentions.append((content.doc, " ".join(map(short_id, ids))))
        self._db.executemany("INSERT INTO mentions VALUES (?, ?)", mentions)
        if self._wants_words:
            self._insert_words([(content.doc, words.indexed_text(mail)) for content, mail in new])

    def _insert_words(self, texts: Iterable[tuple[int | None, str]]) -> None:
        self._db.executemany("INSERT INTO words (rowid, text) VALUES (?, ?)", texts)

    def _add_words(self) -> None:
        """Index the text of mail that was added without it: only a search pays for that, and `threads` does not."""
        copies = "docs INDEXED BY docs_unworded CROSS JOIN files USING (doc) CROSS JOIN boxes USING (box)"
        facts = "at, doc, docs.session, handle, boxes.name, files.name"
        where, values = ("", ()) if len(self._places) > 1 else ("AND docs.session = ?", (*self._places,))
        rows = self._db.execute(f"SELECT {facts} FROM {copies} WHERE NOT worded {where}", values)
        wanted = sorted({row[1]: row for row in rows if row[2] in self._places}.values(), reverse=True)
        if self._budget and self._budget.is_complete:  # Finding these must not use up the time for reading them.
            self._deadline = time.monotonic() + self._budget.seconds
        rest = iter(wanted)
        for batch in self._batches(rest, len(wanted), "Indexing words"):
            for _, doc, session, handle, box, name in sorted(batch, key=lambda row: row[1]):
                mail = fetch(self._places[session], handle, box, os.fsdecode(name))
                mark = "UPDATE docs SET worded = 1 WHERE doc = ? AND NOT worded"
                if mail and self._db.execute(mark, (doc,)).rowcount:
                    self._insert_words([(doc, words.indexed_text(mail))])
        if unworded := next(rest, None):
            self._stop_at(unworded[0])
