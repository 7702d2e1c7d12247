"""Files that survive a crash, and locks. Hooks load this module, so it imports next to nothing."""

from __future__ import annotations

import errno
import os

from amq.base import file_lock, fs
from amq.base.errors import TimedOutError, describe, from_os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    _Path = str | os.PathLike[str]


opened_roots: set[str] = set()  # Of each `Queue` that this process has made.


def _make_dirs(path: str) -> None:
    """Never makes one of the `opened_roots`, so that a layer which runs on cannot bring a deleted one back."""
    around = [root for root in tuple(opened_roots) if f"{path}/".startswith(f"{root}/")]
    fs.make_dirs(path, inside=max(around, key=len, default=""))


def read_file(path: _Path, limit: int) -> bytes | None:
    """A regular file of at most `limit` bytes, or None if there is none. Follows no symlink and waits on no FIFO."""
    try:
        return fs.read(os.fspath(path), limit)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise from_os(error) from error


def write_file(path: _Path, data: bytes, mode: int = 0o600) -> None:
    """Replace a file, making its directory if need be. After any crash it is wholly old or wholly new."""
    try:
        path = os.path.abspath(path)
        _make_dirs(os.path.dirname(path))
        fs.replace(path, data, mode=mode)
    except OSError as error:
        raise from_os(error) from error


def append_file(path: _Path, data: bytes, *, keep: int | None = None) -> None:
    """Add to a file durably, after cutting it to `keep` bytes. A crash may leave a part. Hold a lock meanwhile."""
    try:
        fs.append(os.path.abspath(path), data, keep)
    except OSError as error:
        raise from_os(error) from error


def rename_file(path: _Path, name: str) -> None:
    """Give a file another name in its directory, durably."""
    try:
        directory = os.path.dirname(os.path.abspath(path))
        fs.move(os.fspath(path), f"{directory}/{name}")
        fs.sync_dir(directory)
    except OSError as error:
        raise from_os(error) from error


def remove_file(path: _Path) -> None:
    """Delete a file durably, if it is there."""
    try:
        path = os.path.abspath(path)
        if fs.exists(path):
            fs.remove(path)
            fs.sync_dir(os.path.dirname(path))
    except OSError as error:
        raise from_os(error) from error


def make_dir(path: _Path) -> None:
    """Make a directory, and those above it, durably and for this user alone. One that is there is left as it is."""
    try:
        _make_dirs(os.path.abspath(path))
    except OSError as error:
        raise from_os(error) from error


class _Locked:
    """Not written with `contextlib.contextmanager`, whose import a hook cannot afford."""

    def __init__(self, path: str, timeout: float, quick: bool) -> None:
        self._path, self._timeout, self._quick = path, timeout, quick

    def __enter__(self) -> None:
        try:
            _make_dirs(os.path.dirname(self._path))
            is_file = not fs.is_dir(self._path)
            if is_file and not self._quick:
                self._lock: fs.Lock = file_lock.FileLock(self._path, patience=self._timeout)
            else:
                self._lock = fs.Lock(self._path, patience=self._timeout, file=is_file)
        except OSError as error:
            if error.errno == errno.EBUSY:
                raise TimedOutError(describe(error), "lock_timeout") from None
            raise from_os(error) from error

    def __exit__(self, *_: object) -> None:
        self._lock.release()


def locked(path: _Path, timeout: float | None = None, *, quick: bool = False) -> AbstractContextManager[None]:
    """Exclude others who lock this directory, or this file, which is made if need be. A holder's death releases it.

    Raises TimedOutError, with the code `lock_timeout`. Without a timeout, it waits for as long as it takes.
    A file is locked by the filelock package, which is slow to import. `quick` takes the same lock without it, for
    hooks and for commands that agents run all the time.
    """
    return _Locked(os.path.abspath(path), float("inf") if timeout is None else timeout, quick)
