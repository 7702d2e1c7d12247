"""Replace one registered file, by one rename, without following a link. It knows nothing of approvals."""

from __future__ import annotations

import errno
import os
import secrets
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Literal, NamedTuple

from amq.layers.effect import metadata
from amq.layers.effect.contract import Descriptor, Effect, Json, digest_of, is_utf8

_SUPPORTED = {os.open, os.stat, os.link, os.rename, os.unlink} <= os.supports_dir_fd and hasattr(os, "O_NOFOLLOW")
Outcome = Literal["not_attempted", "target_unchanged", "replacement_may_have_occurred", "replacement_verified"]
_OPEN_ERRORS = {errno.ELOOP: "containment_violation", errno.ENOENT: "target_missing", errno.ENOTDIR: "target_missing"}


@dataclass(kw_only=True)
class ApplyResult:
    """What became of a replacement. It is kept as evidence, so it has no content, absolute path or OS error text."""

    outcome: Outcome = "not_attempted"
    reason_code: str = "ok"
    target_file_id: str
    canonical_relpath: str
    effect_digest: str
    expected_pre_digest: str
    expected_post_digest: str
    content_size_bytes: int
    observed_pre_digest: str = ""
    observed_post_digest: str = ""
    platform_profile: str = "posix"
    backup_retained: bool = False

    def to_json(self) -> Json:
        return asdict(self)


class Registry(NamedTuple):
    """The files that may be changed, by their ids. Their paths are relative to the workspace."""

    workspace: str
    targets: Mapping[str, Descriptor]


class CheckFailed(Exception):
    """A step cannot go on. `code` becomes the result's reason."""

    def __init__(self, code: str) -> None:
        self.code = code


def _require(holds: bool, code: str) -> None:
    if not holds:
        raise CheckFailed(code)


@contextmanager
def _failing_as(code: str) -> Iterator[None]:
    try:
        yield
    except OSError:
        raise CheckFailed(code) from None


def _sync(fd: int) -> None:
    os.fsync(fd)
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError):  # Not every file system can flush the drive's cache.
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)


def _open_inside(stack: ExitStack, parent: int | None, name: str, *, is_directory: bool) -> int:
    """Open one directory or regular file, which must not be a symlink. The stack closes it."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY | (os.O_DIRECTORY if is_directory else 0)
    try:
        mode = os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode
        _require(not stat.S_ISLNK(mode), "containment_violation")
        _require(is_directory or stat.S_ISREG(mode), "target_not_regular_file")
        fd = os.open(name, flags, dir_fd=parent)
        stack.callback(os.close, fd)
        # Again, since another kind of file may have taken the name meanwhile.
        _require(is_directory or stat.S_ISREG(os.fstat(fd).st_mode), "target_not_regular_file")
    except OSError as error:
        raise CheckFailed(_OPEN_ERRORS.get(error.errno or 0, "target_read_failed")) from None
    return fd


def _open_target(stack: ExitStack, workspace: str, relpath: str) -> tuple[int, int]:
    """Descriptors of the file's directory and of the file. Each part of the path is opened from the one above it."""
    *directories, name = segments = [workspace, *relpath.split("/")]
    _require({"", ".", ".."}.isdisjoint(segments), "containment_violation")
    directory_fd = None
    for directory in directories:
        directory_fd = _open_inside(stack, directory_fd, directory, is_directory=True)
    assert directory_fd is not None
    return directory_fd, _open_inside(stack, directory_fd, name, is_directory=False)


def _read(fd: int, maximum: int) -> bytes:
    """Up to one byte more than `maximum`, so that the caller can tell that the file is too long."""
    data = bytearray()
    while len(data) <= maximum and (chunk := os.read(fd, min(1 << 20, maximum + 1 - len(data)))):
        data += chunk
    return bytes(data)


def read_target(workspace: str, target: Descriptor) -> bytes:
    """What the file holds now. Raises CheckFailed."""
    with ExitStack() as stack, _failing_as("target_read_failed"):
        _, fd = _open_target(stack, workspace, target.canonical_relpath)
        data = _read(fd, target.maximum_size_bytes)
    _require(len(data) <= target.maximum_size_bytes, "pre_size_exceeded")
    return data


def _fingerprint(info: os.stat_result) -> tuple[int, ...]:
    """It changes whenever the file is written to or replaced."""
    return info.st_dev, info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns


class _Replacement:
    """The steps of one replacement, in their order. Each writes what it learns into the result."""

    def __init__(self, stack: ExitStack, workspace: str, target: Descriptor, result: ApplyResult) -> None:
        self._stack = stack
        self._workspace = workspace
        self._target = target
        self._result = result
        self._name = target.canonical_relpath.rpartition("/")[2]
        self._temp = f".amq-tmp-{secrets.token_hex(16)}.tmp"
        self._backup = f".amq-bak-{secrets.token_hex(16)}.bak"
        self._scratch_files: list[str] = []

    def check_old_file(self) -> None:
        self._dir, self._old_fd = _open_target(self._stack, self._workspace, self._target.canonical_relpath)
        with _failing_as("metadata_precondition_failed"):
            self._before = os.fstat(self._old_fd)
            self._metadata = metadata.read(self._old_fd)
        # A rename would part the file from its other hard links, and would take another user's file from them.
        is_only_ours = self._before.st_nlink == 1 and self._before.st_uid == os.geteuid()
        _require(is_only_ours and not self._metadata.is_special(), "metadata_precondition_failed")
        with _failing_as("target_read_failed"):
            old = _read(self._old_fd, self._target.maximum_size_bytes)
            _require(len(old) <= self._target.maximum_size_bytes, "pre_size_exceeded")
            _require(len(old) == self._before.st_size == os.fstat(self._old_fd).st_size, "target_observation_unstable")
        self._result.observed_pre_digest = digest_of(old)
        _require(self._result.observed_pre_digest == self._result.expected_pre_digest, "pre_digest_mismatch")

    def write_new_file(self, proposed: bytes) -> None:
        """Beside the old one, under a temporary name."""
        with _failing_as("temp_creation_failed"):
            fd = os.open(self._temp, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self._dir)
        self._scratch_files.append(self._temp)
        self._stack.callback(os.close, fd)
        with _failing_as("temp_file_failure"):
            metadata.copy_flags(fd, self._metadata)
        with _failing_as("temp_write_failed"):
            rest = memoryview(proposed)
            while rest:
                rest = rest[os.write(fd, rest) :]
            _sync(fd)
        with _failing_as("temp_file_failure"):
            metadata.copy(fd, self._metadata)
            _sync(fd)

    def back_up_old_file(self) -> None:
        """By a hard link, after a last check that nobody has changed it."""
        with _failing_as("target_observation_unstable"):
            now = os.stat(self._name, dir_fd=self._dir, follow_symlinks=False)
        _require(_fingerprint(now) == _fingerprint(self._before), "target_observation_unstable")
        with _failing_as("temp_creation_failed"):
            os.link(self._name, self._backup, src_dir_fd=self._dir, dst_dir_fd=self._dir, follow_symlinks=False)
        self._scratch_files.append(self._backup)

    def swap(self) -> None:
        self._result.outcome = "replacement_may_have_occurred"
        with _failing_as("replacement_outcome_unknown"):
            try:
                os.rename(self._temp, self._name, src_dir_fd=self._dir, dst_dir_fd=self._dir)
            except OSError as error:
                if error.errno == errno.EIO:  # POSIX says that a rename which fails in any other way changes nothing.
                    raise
                self._result.outcome = "target_unchanged"
                raise CheckFailed("replacement_refused") from None
            self._scratch_files.remove(self._temp)
            _sync(self._dir)

    def verify(self) -> None:
        """Open the path anew, and check that it leads to the proposed content with the old file's metadata."""
        try:
            _, fd = _open_target(self._stack, self._workspace, self._target.canonical_relpath)
        except CheckFailed as failure:
            codes = {
                "target_not_regular_file": "post_not_regular_file",
                "target_read_failed": "post_verification_failed",
            }
            raise CheckFailed(codes.get(failure.code, "post_containment_lost")) from None
        with _failing_as("post_verification_failed"):
            new = _read(fd, self._target.maximum_size_bytes)
            _require(len(new) <= self._target.maximum_size_bytes, "post_size_mismatch")
            self._result.observed_post_digest = digest_of(new)
            _require(self._result.observed_post_digest == self._result.expected_post_digest, "post_digest_mismatch")
            _require(os.fstat(fd).st_size == self._result.content_size_bytes, "post_size_mismatch")
            _require(metadata.read(fd) == self._metadata, "metadata_preservation_failed")
            # What another program wrote since the last check is in the old file, which must then stay as the backup.
            old = os.fstat(self._old_fd)
            is_untouched = (old.st_size, old.st_mtime_ns) == (self._before.st_size, self._before.st_mtime_ns)
            _require(is_untouched, "post_verification_failed")
        self._result.outcome = "replacement_verified"

    def remove_scratch_files(self) -> None:
        """If the outcome is in doubt, they stay for a person to look at."""
        if self._result.outcome != "replacement_may_have_occurred":
            for name in list(self._scratch_files):
                with suppress(OSError):  # The outcome stands all the same, and the result says if the backup remains.
                    os.unlink(name, dir_fd=self._dir)
                    self._scratch_files.remove(name)
        self._result.backup_retained = self._backup in self._scratch_files


def _checked_target(registry: Registry, effect: Effect, proposed: bytes) -> Descriptor:
    """The effect's target, once the effect, the registry and the bytes are found to agree."""
    _require(_SUPPORTED, "platform_unsupported")
    target = registry.targets.get(effect.target_file_id)
    if target is None:
        raise CheckFailed("target_id_unknown")
    _require(target.canonical_relpath == effect.canonical_relpath, "effect_registry_mismatch")
    _require(effect.expected_pre_digest != effect.expected_post_digest and is_utf8(proposed), "invalid_executor_input")
    _require(len(proposed) <= target.maximum_size_bytes, "proposed_size_exceeded")
    _require(digest_of(proposed) == effect.expected_post_digest, "proposed_content_mismatch")
    _require(len(proposed) == effect.content_size_bytes, "proposed_size_mismatch")
    return target


def replace(registry: Registry, effect: Effect, proposed: bytes) -> ApplyResult:
    """Carry an effect out. A failure is not raised: the result tells of it."""
    result = ApplyResult(
        target_file_id=effect.target_file_id,
        canonical_relpath=effect.canonical_relpath,
        effect_digest=effect.digest(),
        expected_pre_digest=effect.expected_pre_digest,
        expected_post_digest=effect.expected_post_digest,
        content_size_bytes=effect.content_size_bytes,
    )
    try:
        target = _checked_target(registry, effect, proposed)
    except CheckFailed as failure:
        result.reason_code = failure.code
        return result
    with suppress(OSError), ExitStack() as stack:  # Only `close` can raise that, after the outcome is known.
        replacement = _Replacement(stack, registry.workspace, target, result)
        try:
            replacement.check_old_file()
            replacement.write_new_file(proposed)
            replacement.back_up_old_file()
            replacement.swap()
            replacement.verify()
        except CheckFailed as failure:
            result.reason_code = failure.code
        finally:
            replacement.remove_scratch_files()
    return result
