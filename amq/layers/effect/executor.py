"""Replace one registered file, by one rename, without following a link. It knows nothing of approvals."""

from __future__ import annotations

import errno
import os
import secrets
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from amq.layers.effect import metadata
from amq.layers.effect.contract import Descriptor, Effect, Json, digest_of, is_utf8

_SUPPORTED = {os.open, os.stat, os.link, os.rename, os.unlink} <= os.supports_dir_fd and hasattr(os, "O_NOFOLLOW")


class Registry(NamedTuple):
    workspace: str
    targets: Mapping[str, Descriptor]


class Stop(Exception):
    def __init__(self, code: str) -> None:
        self.code = code


def _require(holds: object, code: str) -> None:
    if not holds:
        raise Stop(code)


@contextmanager
def _failing_as(code: str) -> Iterator[None]:
    try:
        yield
    except OSError:
        raise Stop(code) from None


def _sync(fd: int) -> None:
    os.fsync(fd)
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError):  # Not every file system can flush the drive's cache.
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)


def _resolve(stack: ExitStack, workspace: str, relpath: str) -> tuple[int, int]:
    """Descriptors of the file's directory and of the file."""
    parent, fd = -1, None
    segments = [workspace, *relpath.split("/")]
    _require(not {"", ".", ".."} & set(segments), "containment_violation")
    for left, name in zip(range(len(segments) - 1, -1, -1), segments, strict=True):
        try:
            mode = os.stat(name, dir_fd=fd, follow_symlinks=False).st_mode
            _require(not stat.S_ISLNK(mode), "containment_violation")
            _require(left or stat.S_ISREG(mode), "target_not_regular_file")
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY | (os.O_DIRECTORY if left else 0)
            parent, fd = fd or parent, os.open(name, flags, dir_fd=fd)
            stack.callback(os.close, fd)
            _require(left or stat.S_ISREG(os.fstat(fd).st_mode), "target_not_regular_file")
        except OSError as error:
            codes = {errno.ELOOP: "containment_violation"} | dict.fromkeys(
                (errno.ENOENT, errno.ENOTDIR), "target_missing"
            )
            raise Stop(codes.get(error.errno or 0, "target_read_failed")) from None
    assert fd is not None
    return parent, fd


def _read(fd: int, maximum: int) -> bytes:
    data = bytearray()
    while len(data) <= maximum and (chunk := os.read(fd, min(1 << 20, maximum + 1 - len(data)))):
        data += chunk
    return bytes(data)


def current(workspace: str, target: Descriptor) -> bytes:
    """What the file holds now. Raises Stop."""
    with ExitStack() as stack, _failing_as("target_read_failed"):
        data = _read(_resolve(stack, workspace, target.canonical_relpath)[1], target.maximum_size_bytes)
    _require(len(data) <= target.maximum_size_bytes, "pre_size_exceeded")
    return data


def _identity(info: os.stat_result) -> tuple[int, ...]:
    return info.st_dev, info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns


class _Replacement:
    def __init__(self, stack: ExitStack, workspace: str, target: Descriptor, effect: Effect, result: Json) -> None:
        self._stack, self._workspace, self._target, self._effect, self._result = (
            stack,
            workspace,
            target,
            effect,
            result,
        )
        self._name = target.canonical_relpath.rpartition("/")[2]
        self._temp, self._backup = (f".amq-{kind}-{secrets.token_hex(16)}.{kind}" for kind in ("tmp", "bak"))
        self._made: list[str] = []

    def observe(self) -> None:
        self._dir, fd = _resolve(self._stack, self._workspace, self._target.canonical_relpath)
        with _failing_as("metadata_precondition_failed"):
            self._old_fd = fd
            self._before, self._metadata = os.fstat(fd), metadata.of(fd)
        plain = self._before.st_nlink == 1 and not self._metadata.is_special() and self._before.st_uid == os.geteuid()
        _require(plain, "metadata_precondition_failed")
        with _failing_as("target_read_failed"):
            old = _read(fd, self._target.maximum_size_bytes)
            _require(len(old) <= self._target.maximum_size_bytes, "pre_size_exceeded")
            _require(len(old) == self._before.st_size == os.fstat(fd).st_size, "target_observation_unstable")
        self._result["observed_pre_digest"] = digest_of(old)
        _require(digest_of(old) == self._effect.expected_pre_digest, "pre_digest_mismatch")

    def stage(self, proposed: bytes) -> None:
        with _failing_as("temp_creation_failed"):
            fd = os.open(self._temp, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self._dir)
        self._made.append(self._temp)
        self._stack.callback(os.close, fd)
        with _failing_as("temp_file_failure"):
            metadata.give_flags(fd, self._metadata)
        with _failing_as("temp_write_failed"):
            rest = memoryview(proposed)
            while rest:
                rest = rest[os.write(fd, rest) :]
            _sync(fd)
        with _failing_as("temp_file_failure"):
            metadata.give(fd, self._metadata)
            _sync(fd)
        with _failing_as("target_observation_unstable"):
            now = os.stat(self._name, dir_fd=self._dir, follow_symlinks=False)
        _require(_identity(now) == _identity(self._before), "target_observation_unstable")
        with _failing_as("temp_creation_failed"):
            os.link(self._name, self._backup, src_dir_fd=self._dir, dst_dir_fd=self._dir, follow_symlinks=False)
        self._made.append(self._backup)

    def swap(self) -> None:
        self._result["outcome"] = "replacement_may_have_occurred"
        with _failing_as("replacement_outcome_unknown"):
            try:
                os.rename(self._temp, self._name, src_dir_fd=self._dir, dst_dir_fd=self._dir)
            except OSError as error:
                if error.errno == errno.EIO:
                    raise
                self._result["outcome"] = "target_unchanged"
                raise Stop("replacement_refused") from None
            self._made.remove(self._temp)
            _sync(self._dir)

    def verify(self) -> None:
        try:
            _, fd = _resolve(self._stack, self._workspace, self._target.canonical_relpath)
        except Stop as stop:
            codes = {
                "target_not_regular_file": "post_not_regular_file",
                "target_read_failed": "post_verification_failed",
            }
            raise Stop(codes.get(stop.code, "post_containment_lost")) from None
        with _failing_as("post_verification_failed"):
            new = _read(fd, self._target.maximum_size_bytes)
            _require(len(new) <= self._target.maximum_size_bytes, "post_size_mismatch")
            self._result["observed_post_digest"] = digest_of(new)
            _require(digest_of(new) == self._effect.expected_post_digest, "post_digest_mismatch")
            _require(os.fstat(fd).st_size == self._effect.content_size_bytes, "post_size_mismatch")
            _require(metadata.of(fd) == self._metadata, "metadata_preservation_failed")
            # What another program wrote since the last check is in the old file, which must then stay as the backup.
            old = os.fstat(self._old_fd)
            is_untouched = (old.st_size, old.st_mtime_ns) == (self._before.st_size, self._before.st_mtime_ns)
            _require(is_untouched, "post_verification_failed")
        self._result["outcome"] = "replacement_verified"

    def tidy(self) -> None:
        """In doubt, everything stays for a person to look at."""
        for name in [] if self._result["outcome"] == "replacement_may_have_occurred" else list(self._made):
            with suppress(OSError):
                os.unlink(name, dir_fd=self._dir)
                self._made.remove(name)
        self._result["backup_retained"] = self._backup in self._made


def _admit(registry: Registry, effect: Effect, proposed: bytes) -> Descriptor:
    _require(_SUPPORTED, "platform_unsupported")
    if (target := registry.targets.get(effect.target_file_id)) is None:
        raise Stop("target_id_unknown")
    _require(target.canonical_relpath == effect.canonical_relpath, "effect_registry_mismatch")
    _require(effect.expected_pre_digest != effect.expected_post_digest and is_utf8(proposed), "invalid_executor_input")
    _require(len(proposed) <= target.maximum_size_bytes, "proposed_size_exceeded")
    _require(digest_of(proposed) == effect.expected_post_digest, "proposed_content_mismatch")
    _require(len(proposed) == effect.content_size_bytes, "proposed_size_mismatch")
    return target


def replace(registry: Registry, effect: Effect, proposed: bytes) -> Json:
    """The result, which has no content, absolute path, temporary name or OS error text."""
    known = ("target_file_id", "canonical_relpath", "effect_digest", "expected_pre_digest", "expected_post_digest")
    result: Json = {"outcome": "not_attempted", "reason_code": "ok"}
    result |= {key: effect.projection()[key] for key in (*known, "content_size_bytes")}
    result |= {"observed_pre_digest": "", "observed_post_digest": "", "platform_profile": "posix"}
    result["backup_retained"] = False
    try:
        with suppress(OSError), ExitStack() as stack:  # Only `close` can raise that, after the outcome is known.
            job = _Replacement(stack, registry.workspace, _admit(registry, effect, proposed), effect, result)
            try:
                job.observe()
                job.stage(proposed)
                job.swap()
                job.verify()
            except Stop as stop:
                result["reason_code"] = stop.code
            finally:
                job.tidy()
    except Stop as stop:
        result["reason_code"] = stop.code
    return result
