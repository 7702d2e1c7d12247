"""What was worked out from a queue's files, kept in the user's cache so that the next call need not do it again.

A memo proves nothing by itself. Whoever loads one checks it against the files, by their stamps or their names.
"""

from __future__ import annotations

import marshal
import os
import sys
import time

from amq import fs
from amq.core.tree import roots

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence
    from typing import Any, TypeVar

    T = TypeVar("T")

_VERSION = f"1-{sys.version_info.minor}"  # `marshal` may change with each Python.
_LARGEST = 1 << 28
_UNUSED_DAYS = 60
_WORTH_KEEPING = 0.005  # Seconds of work.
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


def private_directory(directory: str, prefix: str) -> None:
    """Make it, for this user alone, and clear out the files with that prefix that have long gone unwritten."""
    fs.make_dirs(directory)
    if (info := os.stat(directory)).st_uid != os.geteuid():
        raise PermissionError(directory)
    if info.st_mode & 0o077:
        os.chmod(directory, 0o700)
    for name in () if directory in _swept else os.listdir(directory):
        if name.startswith(prefix) and os.lstat(f"{directory}/{name}").st_mtime < time.time() - _UNUSED_DAYS * 86_400:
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
            private_directory(os.path.dirname(self._directory), "index-")
            private_directory(self._directory, "")
        except OSError:
            return False
        return os.access(self._directory, os.W_OK)

    def keep(self, value: Any) -> None:
        try:
            if self.can_be_kept():
                fs.replace(self._path(), marshal.dumps((self._about, value)), sync=False)
        except OSError:
            pass


def remembered(kind: str, about: str, files: Sequence[str], work_out: Callable[[], T]) -> T:
    """What `work_out` makes of these files, which it is not asked again while they are unchanged."""
    memo, proof = Memo(kind, about), (stamp(files), list(files))
    kept: tuple[object, T] | None = memo.load()
    if kept and kept[0] == proof:
        return kept[1]
    began, value = time.thread_time(), work_out()
    if proof[0] and time.thread_time() - began > _WORTH_KEEPING:
        memo.keep((proof, value))
    return value
