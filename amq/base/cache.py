"""The one rule for caches: every answer is the one that the files would give without a cache.

- A cache keeps a `stamp` of the files that it was made from, and is used only while that `holds`.
- It keeps facts about files, and never a conclusion drawn from the clock, which may be wrong. If it leaves out what
  has expired, it keeps the time of expiry, and is used only while that time `has_passed`.
- It is stored with a checksum, so that a damaged one is a miss.

Two changes may show late, since finding them at once would mean reading everything: a write inside an old message
(`amq.search.stale`) and, on the page, whatever befalls a session that is asleep (`amq.queue.change_tracker`).

The user's cache folder outlives a deleted queue, so a `Memo` there holds only names and times. What people wrote is
cached inside the queue, by `amq.queue.text_cache`.
"""

from __future__ import annotations

import marshal
import os
import sys
import time

from amq.base import fs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Any, TypeAlias

    Stamp: TypeAlias = int | None  # None says that nothing can be known, and matches no stamp.

LARGEST = 1 << 28  # Bytes.
# File systems count time in ticks, some in whole seconds. These are the longest that we allow for, in nanoseconds.
_TICK, _COARSE_TICK = 50_000_000, 2 * 10**9
_MEMO_FORMAT = f"3-{sys.version_info.minor}"  # `marshal` may change with each Python.
_UNUSED_DAYS = 60


def is_settled(changed_ns: int, now_ns: int) -> bool:
    """Whether a file's time is of a past tick, so that the next change would give it another."""
    return now_ns - changed_ns > (_TICK if changed_ns % 10**9 else _COARSE_TICK)


def stamp(paths: Iterable[str], *, dir_fd: int | None = None, read_at: int = 0) -> Stamp:
    """A number that changes when any of these files or directories does. None if one changed too lately to tell.

    A missing file counts as 0. Take the stamp before reading the files, or pass the time when that began as `read_at`.
    """
    now, total = read_at or time.time_ns(), 0
    for path in paths:
        try:
            changed = os.lstat(path, dir_fd=dir_fd).st_ctime_ns  # Unlike the mtime, no program can set it back.
        except FileNotFoundError:
            continue
        except OSError:
            return None
        if now - changed <= _COARSE_TICK and not is_settled(changed, now):  # The first test only saves a call.
            return None
        total += changed
    return total


def stamps_below(directory: str, names: Sequence[str], parts: Sequence[str]) -> dict[str, Stamp]:
    """For each of these subdirectories, the stamp of the same parts of it, such as "/inbox/new"."""
    try:
        fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)  # Short paths are quicker to look up.
    except OSError:
        return dict.fromkeys(names)
    try:
        now = time.time_ns()
        return {name: stamp([name + part for part in parts], dir_fd=fd, read_at=now) for name in names}
    finally:
        os.close(fd)


def fingerprint(info: os.stat_result) -> int:
    """Tells one file, and one state of it, from another. Two changes within one tick may look alike."""
    return hash((info.st_ino, info.st_mtime_ns, info.st_ctime_ns, info.st_size))


def is_finished(info: os.stat_result, now_ns: int) -> bool:
    """Whether a file was written long enough ago that its writer will not add to it."""
    return abs(now_ns - info.st_mtime_ns) > _COARSE_TICK


def holds(kept: Stamp, current: Stamp) -> bool:
    """Whether an answer that was made under the stamp `kept` is still that of the files."""
    return current is not None and kept == current


def has_passed(moment_ns: int) -> bool:
    return moment_ns < time.time_ns()


def all_hold(stamps: dict[str, int], deadline_ns: int) -> bool:
    """Whether each of these files still has its stamp, and the deadline has still passed."""
    for path, kept in stamps.items():
        try:
            current = os.lstat(path).st_ctime_ns
        except FileNotFoundError:
            current = 0
        except OSError:
            return False
        if current != kept:
            return False
    return not deadline_ns or has_passed(deadline_ns)


def checksum(value: bytes, about: bytes = b"") -> int:
    """It finds accidents, and not forgeries."""
    import zlib  # Not at the top, since a small queue has no cache to check.

    return zlib.crc32(value, zlib.crc32(about))


def pack(value: bytes, about: bytes = b"") -> bytes:
    """A value as it is stored. `about` is not stored, but `unpack` must be given the same."""
    return checksum(value, about).to_bytes(4) + value


def unpack(stored: bytes, about: bytes = b"") -> bytes | None:
    """None if it is damaged, or is about something else."""
    value = stored[4:]
    return value if stored[:4] == checksum(value, about).to_bytes(4) else None


class Memo:
    """One value of plain types about one directory, in the user's cache folder. Its reader checks that it holds."""

    def __init__(self, user_cache: str, kind: str, about: str) -> None:
        self._folder, self._kind, self._about = f"{user_cache}/memos", kind, about

    def _path(self) -> str:
        info = os.stat(self._about)
        return f"{self._folder}/{self._kind}-{_MEMO_FORMAT}-{info.st_dev:x}-{info.st_ino:x}"

    def load(self) -> Any:
        """None if there is no sound one."""
        try:
            if os.stat(self._folder).st_uid != os.geteuid():
                return None  # `marshal` is not safe on what another user wrote.
            value = unpack(fs.read(self._path(), LARGEST), os.fsencode(self._about))
        except OSError:
            return None
        return marshal.loads(value) if value else None

    def can_be_saved(self) -> bool:
        try:
            fs.make_dirs(self._folder)
            info = os.stat(self._folder)
            if info.st_uid != os.geteuid():
                return False
            if info.st_mode & 0o077:
                os.chmod(self._folder, 0o700)
            self._delete_unused()
        except OSError:
            return False
        return os.access(self._folder, os.W_OK)

    def _delete_unused(self) -> None:
        """Delete the memos that have long been unused: at most once a day, since there may be thousands."""
        swept, now = f"{self._folder}.swept", time.time()  # An empty file, whose time is that of the last sweep.
        if fs.exists(swept) and abs(now - os.lstat(swept).st_mtime) < 86_400:
            return
        for name in os.listdir(self._folder):
            if os.lstat(f"{self._folder}/{name}").st_mtime < now - _UNUSED_DAYS * 86_400:
                fs.discard(f"{self._folder}/{name}")
        fs.replace(swept, b"", sync=False)

    def save(self, value: Any) -> None:
        try:
            if self.can_be_saved():
                fs.replace(self._path(), pack(marshal.dumps(value), os.fsencode(self._about)), sync=False)
        except OSError:
            pass  # Without the memo, the next call is only slower.


class TimeBudget:
    """How long a cache may take to catch up, for a caller who wants an answer from the newest mail at once."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.ran_out = False
        # The time of the newest mail that the answer may lack, as `clock.sortable` writes it.
        self.newest_unread = ""

    @property
    def is_complete(self) -> bool:
        """Whether the answer is that of all the mail. It may be so even if the time ran out."""
        return not self.newest_unread
