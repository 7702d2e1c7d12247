"""Open the file of the search index, and see to it that nothing but amq has changed it.

SQLite has no checksums, and a damaged list of words would silently leave results out. So the last query to end writes
a seal beside the file, and the next to begin throws the index away unless the seal still fits. The seal of a small
index is its checksum. Reading all of a large one would cost more than the search, so its seal is its size and times.
"""

from __future__ import annotations

import os
import sqlite3

from amq.base import cache, fs

_LARGEST_CHECKSUMMED = 4 << 20  # Bytes.
_PATIENCE = 0.5  # Seconds.


class IndexFile:
    """One query's use of the index. Raises OSError if it cannot begin. Call `close` once the connection is closed.

    Each query has a shared lock on the folder. The file is read, other than by SQLite, only under the exclusive lock:
    closing any descriptor of a file drops the locks that SQLite holds on it for the process's other threads.
    """

    def __init__(self, path: str) -> None:
        self._path, self._folder, self._seal_path = path, os.path.dirname(path), f"{path}.seal"
        self.must_be_deleted = False
        if alone := fs.try_lock(self._folder):
            with alone:
                if fs.exists(self._seal_path) and not self._is_intact():
                    self._delete()
        self._in_use = fs.Lock(self._folder, patience=_PATIENCE, shared=True)
        fs.discard(self._seal_path)  # If this process is killed, the next finds no seal and trusts SQLite's journal.

    def _seal(self) -> bytes:
        info = os.lstat(self._path)
        if info.st_size > _LARGEST_CHECKSUMMED:
            return b"%d\n" % cache.fingerprint(info)
        return b"%d\n" % cache.checksum(fs.read(self._path, _LARGEST_CHECKSUMMED))

    def _is_intact(self) -> bool:
        try:
            return fs.read(self._seal_path, 100) == self._seal()
        except OSError:
            return False

    def _delete(self) -> None:
        for suffix in ("", "-wal", "-shm", ".seal"):
            fs.discard(self._path + suffix)

    def connect(self) -> sqlite3.Connection:
        """A sandboxed agent may have put anything at this path, such as a link to a database of the user's."""
        path = self._path
        if not fs.exists(path):
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600))
        if not os.path.isfile(path):
            raise PermissionError(path)
        # With `mode=rw`, a link that takes its place just now creates no file. SQLite then tells where it was led.
        escaped = "".join(f"%{byte:02x}" for byte in os.fsencode(path))
        db = sqlite3.connect(f"file:{escaped}?mode=rw", uri=True, timeout=_PATIENCE, isolation_level=None)
        db.text_factory = os.fsdecode
        [(_, _, opened)] = db.execute("PRAGMA database_list")
        db.text_factory = str
        if opened != path:
            db.close()
            raise PermissionError(path)
        db.execute("PRAGMA trusted_schema = OFF")
        return db

    def close(self) -> None:
        if self.must_be_deleted:
            self._delete()
        self._in_use.release()
        try:
            if alone := fs.try_lock(self._folder):  # Otherwise another query is running, and will write the seal.
                with alone:
                    fs.replace(self._seal_path, self._seal(), sync=False)
        except OSError:
            pass  # There is no index to seal, or no room for the seal.
