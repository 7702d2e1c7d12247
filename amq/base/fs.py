"""Every write, sync, rename and lock in a queue. Tests inject faults here, and nowhere else."""

from __future__ import annotations

import errno
import os
import stat
import sys
import time
from _weakref import ref  # `weakref` has the same class, and costs a millisecond to import.

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

CHUNK = 1 << 20
PATIENCE = 10.0  # Seconds to wait for a lock that is normally held for milliseconds.
LONG_PATIENCE = 60.0  # For one that is held while attachments are copied.
_NO_LINKS = (errno.EPERM, errno.EXDEV, errno.EMLINK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)


class TooLarge(OSError):
    """A file is longer than its reader allows."""


def mode_of(path: str) -> int:
    """The mode of the entry itself, not of what it points to; 0 if there is none."""
    try:
        return os.lstat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return 0


def exists(path: str) -> bool:
    return mode_of(path) != 0


def is_dir(path: str) -> bool:
    """True for a real directory, false for a symlink to one."""
    return stat.S_ISDIR(mode_of(path))


def open_regular(path: str, *, follow: bool = False) -> tuple[int, int]:
    """A descriptor and the size. Never waits on a FIFO, and follows a symlink only when told to."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY | (0 if follow else os.O_NOFOLLOW))
    except OSError as error:
        if error.errno == errno.ELOOP and not follow:
            raise OSError(errno.ELOOP, "is a symlink, which amq does not follow", path) from None
        raise
    info = os.fstat(fd)
    if not stat.S_ISREG(info.st_mode):
        os.close(fd)
        raise OSError(errno.EINVAL, "is not a regular file", path)
    return fd, info.st_size


def open_through_no_link(path: str) -> int:
    """A descriptor of the regular file at this absolute path, no part of which may be a symlink."""
    *folders, name = path.split("/")[1:]
    # A folder above the user's own may allow passing through, but not listing. Linux can open it for that alone.
    passing = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
    above = os.open("/", passing)
    try:
        for folder in folders:
            below = os.open(folder, passing, dir_fd=above)
            os.close(above)
            above = below
        fd = os.open(name, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY | os.O_NOFOLLOW, dir_fd=above)
    finally:
        os.close(above)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise OSError(errno.EINVAL, "is not a regular file", path)
    return fd


def read(path: str, limit: int, *, follow: bool = False, first: int = 0) -> bytes:
    """A regular file of at most `limit` bytes, or just its `first` bytes."""
    fd, size = open_regular(path, follow=follow)
    try:
        if size > limit:
            raise TooLarge(errno.EFBIG, f"is larger than the limit of {limit:,} bytes", path)
        size = min(size, first or size)
        data = os.read(fd, size)
        while len(data) < size and (more := os.read(fd, size - len(data))):
            data += more
        return data
    finally:
        os.close(fd)


def beginnings(directory: int, names: Iterable[str], first: int, limit: int) -> list[bytes]:
    """The `first` bytes of many files that were listed as regular; b"" for one that fails or is over `limit`."""
    contents = []
    flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY
    open_, read_, close = os.open, os.read, os.close  # Looked up once, for a loop over many thousands of files.
    for name in names:
        try:
            fd = open_(name, flags, dir_fd=directory)
            try:
                data = read_(fd, first)
                contents.append(data if len(data) < first or os.fstat(fd).st_size <= limit else b"")
            finally:
                close(fd)
        except OSError:
            contents.append(b"")
    return contents


def chunks(path: str, *, start: int = 0, follow: bool = False) -> Iterator[bytes]:
    fd, _ = open_regular(path, follow=follow)
    try:
        while chunk := os.pread(fd, CHUNK, start):
            start += len(chunk)
            yield chunk
    finally:
        os.close(fd)


def same_bytes(one: str, other: str) -> bool:
    if not (stat.S_ISREG(mode_of(one)) and stat.S_ISREG(mode_of(other))):
        return False
    if os.lstat(one).st_size != os.lstat(other).st_size:
        return False
    return all(a == b for a, b in zip(chunks(one), chunks(other), strict=False))


def _sync(fd: int, batch: bool = False) -> None:
    """Write a file through to the disk. With `batch`, on macOS only as far as the drive's cache."""
    if sys.platform == "darwin" and not batch:
        # There fsync stops at the drive's cache. Emptying that is slow, and not every file system can.
        import fcntl

        try:
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):
                raise
    os.fsync(fd)


def sync_dir(path: str, *, batch: bool = False) -> None:
    """Make the names in a directory survive a power cut. With `batch`, that holds after `end_batch`."""
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        _sync(fd, batch)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some shared folders cannot sync one.
            raise OSError(error.errno, error.strerror, path) from None
    finally:
        os.close(fd)


def end_batch(directory: str) -> None:
    """Make safe what was synced with `batch` on this directory's drive. Any sync without `batch` does so too."""
    if sys.platform == "darwin":
        sync_dir(directory)


def give_to_owner(path: str, fd: int | None = None) -> None:
    """If root has made this in another user's directory, make it that user's, who could not use it otherwise."""
    if os.geteuid() == 0 and (parent := os.stat(os.path.dirname(path) or ".")).st_uid:
        try:
            if fd is None:
                os.lchown(path, parent.st_uid, parent.st_gid)
            elif not os.fstat(fd).st_size:  # A file with content was there before.
                os.fchown(fd, parent.st_uid, parent.st_gid)
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.EINVAL, errno.ENOTSUP):  # A mount that fixes the owners.
                raise


_awaiting_a_write: dict[str, Callable[[], None]] = {}  # By directory.


def before_next_write(directory: str, action: Callable[[], None]) -> None:
    """Run an action once, just before this process next changes anything below a directory."""
    _awaiting_a_write[f"{directory}/"] = action


def _about_to_write(path: str) -> None:
    for directory in list(_awaiting_a_write):
        if path.startswith(directory) and (action := _awaiting_a_write.pop(directory, None)):
            action()


def draft_name(directory: str, name: str) -> str:
    """A hidden path, unlike any other, at which a file can be written before it gets its real name."""
    name = name if len(name) <= 100 and name.isascii() else name[:48]  # Within 255 bytes, whatever the name.
    return f"{directory}/.{name}.tmp-{time.time_ns()}-{os.getpid()}-{os.urandom(6).hex()}"


def _write_all(fd: int, data: bytes) -> None:
    done = os.write(fd, data)
    while done < len(data):
        done += os.write(fd, memoryview(data)[done:])


def create(
    path: str, data: bytes | Iterable[bytes], *, sync: bool = True, batch: bool = False, mode: int = 0o600
) -> None:
    """Write a new file, whole. A failure leaves nothing behind."""
    _about_to_write(path)
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        try:
            give_to_owner(path, fd)
            if isinstance(data, bytes):
                _write_all(fd, data)
            else:
                for chunk in data:
                    _write_all(fd, chunk)
            if sync:
                _sync(fd, batch)
        finally:
            os.close(fd)
    except BaseException as error:
        discard(path)
        if isinstance(error, OSError) and not error.filename:
            error.filename = os.path.dirname(path)
        raise


def replace(
    path: str, data: bytes | Iterable[bytes], *, sync: bool = True, batch: bool = False, mode: int = 0o600
) -> None:
    """Swap in new content: readers see the old file or the new one. With `sync`, so does a power cut.

    With `batch`, the caller syncs the directory, once for many files.
    """
    directory, _, name = path.rpartition("/")
    draft = draft_name(directory, name)
    create(draft, data, sync=sync, batch=batch, mode=mode)
    try:
        os.rename(draft, path)
    except BaseException:
        discard(draft)
        raise
    if sync and not batch:
        sync_dir(directory)


def append(path: str, data: bytes, keep: int | None = None, *, sync: bool = True) -> None:
    """Add to a file, durably with `sync`, after cutting it to `keep` bytes. A failure may leave a part."""
    _about_to_write(path)
    fd = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
    try:
        give_to_owner(path, fd)
        if keep is not None:
            os.ftruncate(fd, keep)
        _write_all(fd, data)
        if sync:
            _sync(fd, batch=True)
    except OSError as error:
        error.filename = path
        raise
    finally:
        os.close(fd)
    if sync:
        sync_dir(os.path.dirname(path))  # Whoever created the file may have died before doing so.


def link(source: str, target: str) -> bool:
    """Give a file a second name, never replacing one. False where hard links do not work."""
    _about_to_write(target)
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno in _NO_LINKS:
            return False
        error.filename = target
        raise
    return True


def publish(draft: str, final: str) -> None:
    """Make a finished file visible. Raises FileExistsError instead of replacing a namesake."""
    if not link(draft, final):
        if exists(final):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), final)
        os.rename(draft, final)


def move(source: str, target: str) -> None:
    """Rename. It replaces a namesake, so the caller must own the target name."""
    _about_to_write(target)
    try:
        os.rename(source, target)
    except PermissionError as error:
        if os.access(os.path.dirname(source), os.W_OK):
            error.filename = target
        raise


def remove(path: str) -> None:
    _about_to_write(path)
    try:
        os.unlink(path)
    except FileNotFoundError:
        pass  # It is gone, which is all that was wanted.


def touch(path: str) -> None:
    """Give a file or a directory the present time, if that is possible, so that caches look at it again."""
    try:
        os.utime(path)
    except OSError:
        pass  # One who may not write there cannot change what the caches say of it, either.


def discard(path: str) -> None:
    """Remove a leftover if that is possible. `amq cleanup` takes the rest."""
    try:
        os.unlink(path)
    except OSError:
        pass


def discard_dir(path: str) -> None:
    """Remove a directory if it is there, and empty."""
    try:
        os.rmdir(path)
    except OSError:
        pass


def make_dir(path: str, *, batch: bool = False) -> None:
    """Create one directory, durably. Raises FileExistsError if the name is taken."""
    _about_to_write(path)
    os.mkdir(path, 0o700)
    try:
        give_to_owner(path)
        sync_dir(os.path.dirname(path), batch=batch)
    except OSError:
        discard_dir(path)  # Or the next caller would find it and take it for durable.
        raise


def make_dirs(path: str, *, batch: bool = False, inside: str = "") -> list[str]:
    """Create a private directory and its parents, durably. Returns those that were missing.

    `inside` is one of those parents, such as a queue's root. If it is missing too, that is a FileNotFoundError: a
    process that outlives a deleted queue must not bring it back.
    """
    if os.path.isdir(path):
        return []
    if path == inside:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    made = make_dirs(os.path.dirname(path), batch=True, inside=inside)
    try:
        make_dir(path, batch=batch)
    except FileExistsError:
        if not os.path.isdir(path):
            raise NotADirectoryError(errno.ENOTDIR, "is in the way of a directory", path) from None
        return made
    return [*made, path]


# An interrupt can come between taking a lock and the `with` that guards it. The `Lock` is then dropped unreleased,
# and its entry here closes the descriptor. `__del__` would run for every lock, and swallow interrupts.
_unreleased: dict[int, object] = {}
_gave_up: dict[tuple[str, float], float] = {}  # By path and patience, when the last wait ended in vain.


class Lock:
    """An exclusive `flock`, which the kernel releases when its holder dies.

    It is taken on a directory, which works on a full disk too, or with `file` on a lock file that stays.
    If someone else has it, raises OSError after `patience` seconds, or without `wait` BlockingIOError at once.
    """

    def __init__(
        self, path: str, *, wait: bool = True, patience: float = PATIENCE, file: bool = False, shared: bool = False
    ) -> None:
        import fcntl

        flags = os.O_RDWR | os.O_CREAT | os.O_NONBLOCK if file else os.O_RDONLY | os.O_DIRECTORY
        self._fd = fd = os.open(path, flags | os.O_NOFOLLOW, 0o600)
        _unreleased[fd] = ref(self, lambda _: os.close(fd))
        self._how = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB
        try:
            if file:
                if not stat.S_ISREG(os.fstat(fd).st_mode):
                    raise OSError(errno.EINVAL, "is not a regular file", path)
                give_to_owner(path, fd)
            if wait:
                self._await(path, patience)
            else:
                self._take()
        except BaseException:
            self._close()
            raise

    def _take(self) -> None:
        """Raises BlockingIOError if someone else has it."""
        import fcntl

        fcntl.flock(self._fd, self._how)

    def _await(self, path: str, patience: float) -> None:
        """`flock` has no timeout, so this asks again and again."""
        started, pause = time.monotonic(), 0.0001
        # One call may want the lock many times, and its waits must not add up.
        has_waited = started < _gave_up.get((path, patience), float("-inf")) + 1
        deadline = started + (min(patience, 0.05) if has_waited else patience)
        while True:
            try:
                self._take()
                _gave_up.pop((path, patience), None)
                return
            except BlockingIOError:
                if (now := time.monotonic()) >= deadline:
                    _gave_up[path, patience] = now
                    raise OSError(errno.EBUSY, "another process keeps it locked", path) from None
            time.sleep(pause * (0.5 + os.urandom(1)[0] / 256))  # Unevenly, so that no waiter starves.
            pause = min(pause * 1.5, 0.005)

    def _close(self) -> None:
        del _unreleased[self._fd]
        os.close(self._fd)

    def release(self) -> None:
        import fcntl

        fcntl.flock(self._fd, fcntl.LOCK_UN)  # A child forked meanwhile shares the descriptor.
        self._close()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.release()


def try_lock(path: str, *, file: bool = False, shared: bool = False) -> Lock | None:
    """The lock, or None if someone else has it."""
    try:
        return Lock(path, wait=False, file=file, shared=shared)
    except BlockingIOError:
        return None


def is_locked(path: str, *, file: bool = False, shared: bool = False) -> bool:
    """Whether someone has the lock now. With `shared`, only an exclusive holder counts.

    To find out, it takes the lock for an instant. Raises OSError if the path cannot be opened.
    """
    lock = try_lock(path, file=file, shared=shared)
    if lock:
        lock.release()
    return not lock
