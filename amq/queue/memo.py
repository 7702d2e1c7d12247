"""What was worked out from a queue's files, kept in the user's cache so that the next call need not do it again.

A memo proves nothing by itself. Whoever loads one checks it against the files, by their stamps or their names.
Memos outlive a deleted queue, so they hold names and times, and nothing that anyone wrote: that goes in `text_cache`.
"""

from __future__ import annotations

import marshal
import os
import sys
import time

from amq.base import fs
from amq.queue import roots

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

_VERSION = f"2-{sys.version_info.minor}"  # `marshal` may change with each Python.
_LARGEST = 1 << 28
_UNUSED_DAYS = 60
_swept: set[str] = set()


def is_settled(changed_ns: int, now_ns: int) -> bool:
    """Whether a later change would get another time. File systems count in ticks, some in whole seconds."""
    return now_ns - changed_ns > (50_000_000 if changed_ns % 10**9 else 2 * 10**9)


def stamp(paths: Iterable[str], below: int | None = None) -> int | None:
    """A number that changes with any of these files or directories. None if one changed too lately to be sure.

    It is made of their ctimes, which no program can set back. `below` is a directory that the paths start from.
    """
    now, total = time.time_ns(), 0
    for path in paths:
        try:
            changed = os.lstat(path, dir_fd=below).st_ctime_ns
        except FileNotFoundError:
            continue
        except OSError:
            return None
        if now - changed <= 2 * 10**9 and not is_settled(changed, now):
            return None
        total += changed
    return total


def _private_directory(directory: str) -> None:
    """Make it, for this user alone, and clear out the files that have long gone unwritten."""
    fs.make_dirs(directory)
    if (info := os.stat(directory)).st_uid != os.geteuid():
        raise PermissionError(directory)
    if info.st_mode & 0o077:
        os.chmod(directory, 0o700)
    if directory in _swept:
        return
    for name in os.listdir(directory):
        if os.lstat(f"{directory}/{name}").st_mtime < time.time() - _UNUSED_DAYS * 86_400:
            fs.discard(f"{directory}/{name}")
    _swept.add(directory)


class Memo:
    """One value of plain types about one directory. It is never synced, and a failure to keep it is no error."""

    def __init__(self, kind: str, about: str) -> None:
        self._kind, self._about = kind, about
        self._directory = f"{roots.user_dir('cache')}/memos"

    def _path(self) -> str:
        info = os.stat(self._about)
        return f"{self._directory}/{self._kind}-{_VERSION}-{info.st_dev:x}-{info.st_ino:x}"

    def load(self) -> Any:
        """None if there is none."""
        try:
            if os.stat(self._directory).st_uid != os.geteuid():
                return None
            about, value = marshal.loads(fs.read(self._path(), _LARGEST))
        except (OSError, EOFError, ValueError, TypeError, MemoryError):
            return None
        return value if about == self._about else None

    def can_be_kept(self) -> bool:
        try:
            _private_directory(self._directory)
        except OSError:
            return False
        return os.access(self._directory, os.W_OK)

    def keep(self, value: Any) -> None:
        try:
            if self.can_be_kept():
                fs.replace(self._path(), marshal.dumps((self._about, value)), sync=False)
        except OSError:
            pass
