"""Locks on files, for the commands that set things up. The quick commands take an `fs.Lock`, and never load this."""

from __future__ import annotations

from amq.base import fs


class FileLock(fs.Lock):
    """An exclusive lock on a file, taken by the filelock package. Importing that is too slow for the quick commands.

    filelock is given the open file, and not its path. Then it takes the same `flock` as `fs.Lock`, so that the two
    exclude each other, and it cannot delete the file or fall back to a marker that other versions of amq would ignore.
    """

    def __init__(self, path: str, *, patience: float = fs.PATIENCE) -> None:
        import filelock  # noqa: F401  # Now, so that the time which this takes does not count as waiting.

        super().__init__(path, patience=patience, file=True)

    def _take(self) -> None:
        import filelock

        if not filelock.lock_descriptor(self._fd, blocking=False):
            raise BlockingIOError

    def release(self) -> None:
        import filelock

        filelock.unlock_descriptor(self._fd)
        self._close()


def settings_lock(base: str) -> FileLock:
    """Held while a queue's roster or its `.amqrc` is read, changed and written."""
    fs.make_dirs(f"{base}/meta")
    return FileLock(f"{base}/meta/settings.lock")
