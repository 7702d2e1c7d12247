"""What only macOS has, built from what Linux has: kqueue, and F_FULLFSYNC."""

import fcntl
import os
import select
import sys

F_FULLFSYNC = 51
flushes = []  # The inode of each file or directory for which the drive was emptied.
_fcntl = fcntl.fcntl


class _Sys:
    def __init__(self):
        vars(self)["platform"] = "darwin"

    def __getattr__(self, name):
        return getattr(sys, name)

    def __setattr__(self, name, value):
        if name in vars(self):
            vars(self)[name] = value
        else:
            setattr(sys, name, value)


SYS = _Sys()


def _with_full_sync(fd, command, *rest):
    if command != F_FULLFSYNC:
        return _fcntl(fd, command, *rest)
    flushes.append(os.fstat(fd).st_ino)
    return os.fsync(fd)


class Event:
    def __init__(self, ident, *_):
        self.ident = ident


class Kqueue:
    """Reports a directory whose entries have changed, by its descriptor, and nothing of a file's content."""

    _ENTRIES = 0x40 | 0x80 | 0x100 | 0x200 | 0x400 | 0x800  # Moved from and to, created, deleted; and itself.

    def __init__(self):
        import ctypes

        self._libc, self._idents = ctypes.CDLL(None, use_errno=True), {}
        if (fd := self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)) < 0:
            raise OSError(ctypes.get_errno(), "no kqueue")
        self._fd = fd

    def control(self, changes, most, timeout=None):
        for change in changes or ():
            path = f"/proc/self/fd/{change.ident}".encode()
            self._idents[self._libc.inotify_add_watch(self._fd, path, self._ENTRIES)] = change.ident
        if not most:
            return []
        ready = select.poll()
        ready.register(self._fd, select.POLLIN)
        words = memoryview(os.read(self._fd, 1 << 16) if ready.poll(timeout * 1000) else b"").cast("i")
        at, watches = 0, set()
        while at < len(words):
            watches.add(words[at])
            at += 4 + words[at + 3] // 4
        return [Event(self._idents[watch]) for watch in watches & self._idents.keys()][:most]

    def fileno(self):
        return self._fd

    def close(self):
        os.close(self._fd)


def simulate(put):
    """`put` sets an attribute of a module."""
    put(fcntl, "fcntl", _with_full_sync)
    put(fcntl, "F_FULLFSYNC", F_FULLFSYNC)
    put(select, "kqueue", Kqueue)
    put(select, "kevent", Event)
    for name in ("FILTER_VNODE", "EV_ADD", "EV_CLEAR", "NOTE_WRITE", "NOTE_DELETE", "NOTE_RENAME"):
        put(select, f"KQ_{name}", 1)


class IgnoringCase:
    """Stands in for `os` where paths are looked up: a disk that finds a name in any letter case, and keeps its own."""

    def __getattr__(self, name):
        return getattr(os, name)

    @staticmethod
    def _on_disk(path):
        place = ""
        for name in filter(None, path.split("/")):
            names = os.listdir(place or "/") if os.path.isdir(place or "/") else []
            place += "/" + next((other for other in names if other.lower() == name.lower()), name)
        return place or "/"

    def access(self, path, mode):
        return os.access(self._on_disk(path), mode)

    def listdir(self, path):
        return os.listdir(self._on_disk(path))
