"""Compare the search index with the files: which of them it has to read, and which have gone.

A stamp says that a root, a box or a file has not changed since it was read. It is NULL while that is in doubt: for a
file that is unreadable, corrupt or so new that it may still grow, and for the root that holds one.
"""

from __future__ import annotations

import os
import time

from amq.base import cache
from amq.base.errors import AmqError, describe
from amq.mail.mailbox import boxes
from amq.queue import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    import sqlite3
    from collections.abc import Sequence

    from amq.queue.roots import Root

_PARTS = tuple(f"/{boxes.PATHS[box]}" for box in ("new", "cur", "sent"))
MOST_CHECKED_FOR_EDITS = 5000  # Files.
INODE_MASK = 0xFFFF_FFFF  # The bits that are stored, so that a sum of inode numbers stays within SQLite's integers.
_SAMPLE = 300  # Files.
_EVERY = "WHERE box = ?"
_RUN = "WHERE box = ? AND name >= ? AND stamp IS NOT NULL ORDER BY name LIMIT ?"
_UNSTAMPED = "INDEXED BY files_unstamped WHERE box = ? AND stamp IS NULL"


def _fingerprint(path: str | bytes, dir_fd: int | None = None) -> int:
    """0 if the file cannot be seen. Listing its box then tells whether it has gone."""
    try:
        return cache.fingerprint(os.lstat(path, dir_fd=dir_fd))
    except OSError:
        return 0


def _place_stamp(place: Root) -> cache.Stamp:
    def compute() -> cache.Stamp:
        stamps = cache.stamps_below(f"{place.path}/agents", layout.handles(place.path), _PARTS)
        if None in stamps.values():
            return None
        return hash((cache.checksum(" ".join(stamps).encode()), *stamps.values()))

    return place.ctx.tracker.recall(place.path, "indexed", compute)


def _edited_in(directory: str, stamps: dict[bytes, int], unchanged: set[int]) -> list[bytes]:
    """The names of the files that no longer have these stamps.

    `unchanged` collects the stamps that still hold. The copies of a message are hard links, so one look serves all.
    """
    try:
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)  # Short paths are quicker to look up.
    except OSError:
        return []  # The update has dealt with a box that is gone, or warned of one that cannot be read.
    edited = []
    try:
        for name, stamp in stamps.items():
            if stamp not in unchanged:
                if (current := _fingerprint(name, descriptor)) == stamp:
                    unchanged.add(stamp)
                elif current:
                    edited.append(name)
    finally:
        os.close(descriptor)
    return edited


def unstamp_edited(db: sqlite3.Connection, places: Sequence[Root], since: str) -> bool:
    """Have the next update read the changed files among the newest, back to the time `since`. False if none has."""
    only_session = os.fsencode(places[0].session) if len(places) == 1 else None
    roots = {os.fsencode(place.session): place.path for place in places}
    newest = db.execute(
        "SELECT box, name, stamp FROM docs INDEXED BY docs_by_time CROSS JOIN files USING (doc) "
        "WHERE at >= ? AND coalesce(?, session) = session AND stamp IS NOT NULL ORDER BY at DESC LIMIT ?",
        (since, only_session, MOST_CHECKED_FOR_EDITS),
    )
    stamps_by_box: dict[int, dict[bytes, int]] = {}
    for key, name, stamp in newest:
        stamps_by_box.setdefault(key, {})[name] = stamp
    edited, sessions, unchanged = [], set(), set[int]()
    for key, stamps in stamps_by_box.items():
        [(session, handle, box)] = db.execute("SELECT session, handle, name FROM boxes WHERE box = ?", (key,))
        if session not in roots or box not in boxes.PATHS or box == "held":  # Each update checks all held mail.
            continue
        for name in _edited_in(f"{layout.mailbox(roots[session], handle)}/{boxes.PATHS[box]}", stamps, unchanged):
            edited.append((key, name))
            sessions.add((session,))
    if edited:
        db.execute("BEGIN IMMEDIATE")
        db.executemany("UPDATE files SET stamp = NULL WHERE (box, name) = (?, ?)", edited)
        db.executemany("UPDATE places SET stamp = NULL WHERE session = ?", sessions)
        db.execute("COMMIT")
    return bool(edited)


def _is_empty(directory: str) -> bool:
    try:
        with os.scandir(directory) as entries:
            return next(entries, None) is None
    except OSError as error:
        return isinstance(error, FileNotFoundError)


class Box:
    """A box as it was just seen. Its `stamp` may be stored once the files in `stale` have been read.

    `key` is its number in the index, or 0. `directory` is "" for a box that has gone.
    """

    def __init__(self, session: bytes, directory: str, key: int) -> None:
        self.session, self.directory, self.key = session, directory, key
        self.stamp: cache.Stamp = None
        self.stale: list[str] = []
        self.left = 0  # How many of those are still to be read.
        self.held: dict[str, str] = {}  # Paths by name, since held mail lies in subdirectories.

    def path(self, name: str) -> str:
        return self.held.get(name) or f"{self.directory}/{name}"


class Difference:
    """What differs between the index and one root, or a whole tree. If `thorough`, it trusts no directory's stamp."""

    def __init__(self, db: sqlite3.Connection, places: dict[bytes, Root], *, thorough: bool) -> None:
        self._db, self._is_thorough = db, thorough
        self.boxes: list[Box] = []
        self.gone: list[tuple[int, bytes]] = []  # Files, each by its box and name.
        self.place_stamps: dict[bytes, cache.Stamp] = {}
        known = dict(db.execute("SELECT session, stamp FROM places"))
        for session, place in places.items():
            stamp = _place_stamp(place)
            if thorough or not cache.holds(known.get(session), stamp):
                db.execute("INSERT OR IGNORE INTO places VALUES (?, NULL)", (session,))
                self.place_stamps[session] = stamp
                self._compare_place(session, place)
        self.gone_places = known.keys() - places.keys() if len(places) > 1 else set()
        for session in self.gone_places:
            for (key,) in db.execute("SELECT box FROM boxes WHERE session = ?", (session,)):
                self._note_gone(Box(session, "", key))

    def _note_gone(self, box: Box) -> None:
        self.gone += self._db.execute("SELECT box, name FROM files WHERE box = ?", (box.key,))
        self.boxes.append(box)

    def _compare_place(self, session: bytes, place: Root) -> None:
        rows = self._db.execute("SELECT handle, name, box, stamp FROM boxes WHERE session = ?", (session,))
        known = {(handle, name): (key, stamp) for handle, name, key, stamp in rows}
        for handle in layout.handles(place.path):
            mailbox_dir = layout.mailbox(place.path, handle)
            for name, part in boxes.PATHS.items():
                key, stamp = known.get((handle, name), (0, None))
                if not key and not self._is_thorough and _is_empty(f"{mailbox_dir}/{part}"):
                    continue  # As most are, since each session has a mailbox for everyone.
                box = Box(session, f"{mailbox_dir}/{part}", key)
                try:
                    self._compare_box(box, stamp, mailbox_dir, name)
                except (AmqError, OSError) as error:
                    place.ctx.warn(f"skipped {describe(error)}")
                    self.place_stamps[session] = None
                    continue
                if box.stale and not key:
                    added = self._db.execute("INSERT INTO boxes VALUES (NULL, ?, ?, ?, NULL)", (session, handle, name))
                    box.key = added.lastrowid or 0
                if box.key:
                    self.boxes.append(box)
                known.pop((handle, name), None)
        for key, _ in known.values():
            self._note_gone(Box(session, "", key))

    def _compare_box(self, box: Box, old_stamp: cache.Stamp, mailbox_dir: str, name: str) -> None:
        inodes: dict[str, int] = {}  # By file name.
        if name == "held":
            box.held = dict(boxes.files(mailbox_dir, name))
            if inodes := dict.fromkeys(box.held, 0):  # Held mail can leave without a trace in the other boxes.
                self.place_stamps[box.session] = None
        elif boxes.directory(mailbox_dir, name):
            box.stamp = cache.stamp([box.directory])
            if cache.holds(old_stamp, box.stamp) and not self._is_thorough:
                return self._recheck(box, _UNSTAMPED)
            with os.scandir(box.directory) as entries:
                inodes = {entry.name: entry.inode() & INODE_MASK for entry in entries}
        added = self._compare_known(box, inodes) if box.key else boxes.named_as_mail(inodes)
        box.stale += added

    def _compare_known(self, box: Box, inodes: dict[str, int]) -> list[str]:
        """Note which of a changed box's indexed files have gone or changed. Returns the names of its new mail."""
        # One string is much quicker to fetch than a row for each name.
        facts = "SELECT CAST(group_concat(name, '/') AS BLOB), sum(inode) FROM files WHERE box = ?"
        [(names, old_sum)] = self._db.execute(facts, (box.key,))
        known = os.fsdecode(names).split("/") if names else []
        unknown = inodes.keys() - known
        added = boxes.named_as_mail(unknown)
        if len(inodes) - len(unknown) < len(known):
            self.gone += [(box.key, os.fsencode(file)) for file in known if file not in inodes]
        # A file that was replaced has another inode, which the listing shows without a look at each file.
        has_only_grown = added and old_sum == sum(inodes.values()) - sum(inodes[file] for file in unknown)
        if has_only_grown and len(known) > _SAMPLE and not (self._is_thorough or box.held):
            self._recheck(box, _UNSTAMPED)
            # Another run of files each time, so that a write inside a file, too, is noticed sooner or later.
            start = max(0, time.time_ns() // 1000 % (len(known) + _SAMPLE) - _SAMPLE)
            self._recheck(box, _RUN, os.fsencode(known[start]), _SAMPLE)
        else:
            self._recheck(box, _EVERY)
        return added

    def _recheck(self, box: Box, which: str, *values: object) -> None:
        """Mark the indexed files that have changed, or that have no stamp, as stale."""
        stamps = dict(self._db.execute(f"SELECT name, stamp FROM files {which}", (box.key, *values)))
        if not stamps:
            return
        box.stale += [os.fsdecode(name) for name, kept in stamps.items() if kept is None]
        stamped = {name: kept for name, kept in stamps.items() if kept is not None}
        if not box.held:
            box.stale += map(os.fsdecode, _edited_in(box.directory, stamped, set()))
            return
        for name, kept in stamped.items():
            if _fingerprint(box.path(file := os.fsdecode(name))) not in (0, kept):
                box.stale.append(file)
