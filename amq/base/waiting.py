"""Wait for files. Events only make it quick; a rescan each second makes it sure."""

from __future__ import annotations

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import TypeVar

    T = TypeVar("T")

RESCAN = 1.0
POLL = 0.25  # Where there are no events.


def until(
    check: Callable[[], T | None],
    directories: Sequence[str],
    timeout: float | None,
    *,
    events: bool = True,
    interval: float = RESCAN,
    due: Callable[[], float] | None = None,
) -> T | None:
    """The first true result of `check`, or None after `timeout` seconds (None is for ever).

    `due` gives the seconds until something will change without any file event.
    """
    if (result := check()) or timeout == 0:
        return result or None
    deadline = float("inf") if timeout is None else time.monotonic() + timeout
    watcher = watch(directories) if events else None
    try:
        # The check runs again once the watch is in place, and once more at the deadline.
        while not (result := check()):
            left = deadline - time.monotonic()
            if left <= 0:
                return None
            pause = min(left, interval, due() if due else left)
            if watcher:
                watcher.wait(pause)
            else:
                time.sleep(min(pause, POLL))
        return result
    finally:
        if watcher:
            watcher.close()


def watch(directories: Sequence[str]) -> _Inotify | _Kqueue | None:
    try:
        return _Inotify(directories) if sys.platform == "linux" else _Kqueue(directories)
    except (OSError, ImportError, AttributeError):
        return None  # Out of watches, a missing directory, or a system without either.


class _Inotify:
    # IN_CLOSE_WRITE, IN_MOVED_TO, IN_CREATE (a hard link gives only this), IN_DELETE_SELF, IN_MOVE_SELF.
    _EVENTS = 0x8 | 0x80 | 0x100 | 0x400 | 0x800
    # Closing an instance blocks for a kernel grace period, longer than a delivery takes, so they are reused.
    # A user usually has only 128 for all programs together, so few are kept.
    _KEPT = 2
    _idle: list[int] = []  # noqa: RUF012
    os.register_at_fork(after_in_child=_idle.clear)

    def __init__(self, directories: Sequence[str]) -> None:
        import ctypes
        import select

        self._libc = ctypes.CDLL(None)
        try:
            self._fd = self._idle.pop()
        except IndexError:
            self._fd = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._fd < 0:
            raise OSError("no inotify instance")
        self._watches: dict[int, str] = {}
        if not all(map(self.add, directories)):
            self.close()
            raise OSError("no inotify watch")
        self._poll = select.poll()
        self._poll.register(self._fd, select.POLLIN)

    def add(self, directory: str) -> bool:
        if (number := int(self._libc.inotify_add_watch(self._fd, os.fsencode(directory), self._EVENTS))) >= 0:
            self._watches[number] = directory
        return number >= 0

    def fileno(self) -> int:
        return self._fd

    def wait(self, seconds: float) -> set[str]:
        """The directories that have changed."""
        data = os.read(self._fd, 1 << 16) if self._poll.poll(max(0.0, seconds) * 1000) else b""
        # An event is four integers (watch, mask, cookie, length), then a name that is padded to that length.
        words, at, numbers = memoryview(data).cast("i"), 0, set()
        while at < len(words):
            numbers.add(words[at])
            at += 4 + words[at + 3] // 4
        overflowed = -1 in numbers
        return set(self._watches.values()) if overflowed else {self._watches.get(n, "") for n in numbers} - {""}

    def close(self) -> None:
        for watch in self._watches:
            self._libc.inotify_rm_watch(self._fd, watch)
        if len(self._idle) < self._KEPT:
            self._idle.append(self._fd)
        else:
            os.close(self._fd)


def _keep_descriptors_free(in_use: int) -> None:
    """Each watch takes one, and macOS starts with 256. Raises the limit, or ValueError if half would not stay free."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and 2 * in_use > soft:
        resource.setrlimit(resource.RLIMIT_NOFILE, (2 * in_use, hard))


class _Kqueue:
    def __init__(self, directories: Sequence[str]) -> None:
        import select
        from typing import Any

        self._bsd: Any = select  # These names exist only on macOS and the BSDs.
        self._queue = self._bsd.kqueue()
        self._watches: dict[int, str] = {}
        if not all(map(self.add, directories)):
            self.close()
            raise OSError("no kqueue watch")

    def add(self, directory: str) -> bool:
        bsd = self._bsd
        notes = bsd.KQ_NOTE_WRITE | bsd.KQ_NOTE_DELETE | bsd.KQ_NOTE_RENAME
        try:
            fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        except OSError:
            return False
        try:
            _keep_descriptors_free(fd)
            self._queue.control([bsd.kevent(fd, bsd.KQ_FILTER_VNODE, bsd.KQ_EV_ADD | bsd.KQ_EV_CLEAR, notes)], 0)
        except (OSError, ValueError):
            os.close(fd)
            return False
        self._watches[fd] = directory
        return True

    def fileno(self) -> int:
        return int(self._queue.fileno())

    def wait(self, seconds: float) -> set[str]:
        events = self._queue.control(None, len(self._watches) or 1, max(0.0, seconds))
        return {self._watches[event.ident] for event in events}

    def close(self) -> None:
        for fd in self._watches:
            os.close(fd)
        self._queue.close()
