"""A file's owner, mode, flags and extended attributes: read them, and copy them to the file that replaces it."""

from __future__ import annotations

import errno
import fcntl
import os
import stat
import struct
import sys
from typing import NamedTuple

_ACL = "system.posix_acl_access"
_PRIVILEGES = "security.capability"
# The system sets these itself, from a file's content or from the program that wrote it.
_NOT_THE_FILES_OWN = ("security.ima", "security.evm", "com.apple.provenance")

# FS_IOC_GETFLAGS and FS_IOC_SETFLAGS. Their numbers have the size of a long in them, though they pass an int.
_GET_FLAGS, _SET_FLAGS = 0x8000_6601 | struct.calcsize("l") << 16, 0x4000_6602 | struct.calcsize("l") << 16
_CHATTR_FLAGS = 0x0280_C4FF  # Those that chattr(1) calls s, u, c, S, i, a, d, A, m, j, t, C and x.
_LOCKED = 0x30  # Immutable, or append-only.
_MACOS_OWN_FLAGS = 0x60  # UF_COMPRESSED and UF_TRACKED, which say how the system keeps the file.


class Metadata(NamedTuple):
    owner: int
    group: int
    mode: int
    flags: int
    attributes: dict[str, bytes]  # The extended ones, among which Linux keeps the ACL and the security label.

    def is_special(self) -> bool:
        """Whether new content would gain privileges, or the file is locked against change."""
        return bool(self.mode & (stat.S_ISUID | stat.S_ISGID) or _PRIVILEGES in self.attributes or self.flags & _LOCKED)


if sys.platform == "linux":
    from os import getxattr, listxattr, removexattr, setxattr

    def _all_flags(fd: int) -> int:
        try:
            return int(struct.unpack("I", fcntl.ioctl(fd, _GET_FLAGS, bytes(8))[:4])[0])
        except OSError as error:
            if error.errno in (errno.ENOTTY, errno.ENOTSUP, errno.EINVAL, errno.ENOSYS):  # This file system has none.
                return 0
            raise

    def _flags(fd: int) -> int:
        return _all_flags(fd) & _CHATTR_FLAGS

    def copy_flags(fd: int, wanted: Metadata) -> None:
        """Before any content is written, since some flags hold only for an empty file."""
        if _flags(fd) != wanted.flags:
            fcntl.ioctl(fd, _SET_FLAGS, struct.pack("I4x", _all_flags(fd) & ~_CHATTR_FLAGS | wanted.flags))

else:
    from amq.layers.effect.macos import getxattr, listxattr, refuse_an_acl, removexattr, setxattr

    def _flags(fd: int) -> int:
        return int(os.fstat(fd).st_flags) & ~_MACOS_OWN_FLAGS

    def copy_flags(fd: int, wanted: Metadata) -> None:
        """Python sets them only by path, so a file that has any is refused when `copy` compares."""


def _attributes(fd: int) -> dict[str, bytes]:
    try:
        names = listxattr(fd)
    except OSError as error:
        if error.errno == errno.ENOTSUP:
            return {}
        raise
    return {name: getxattr(fd, name) for name in names if name not in _NOT_THE_FILES_OWN}


def read(fd: int) -> Metadata:
    """Raises OSError if some of it cannot be read."""
    if sys.platform != "linux":
        refuse_an_acl(fd)
    info = os.fstat(fd)
    return Metadata(info.st_uid, info.st_gid, stat.S_IMODE(info.st_mode), _flags(fd), _attributes(fd))


def copy(fd: int, wanted: Metadata) -> None:
    """Give an open file this metadata. Raises OSError unless it then has exactly that."""
    if os.fstat(fd).st_gid != wanted.group:
        os.fchown(fd, -1, wanted.group)
    inherited = _attributes(fd)
    for name in inherited.keys() - wanted.attributes.keys():
        removexattr(fd, name)
    # The ACL and the mode come last, since they may take away the permission to set the others.
    for name in sorted(wanted.attributes, key=lambda name: name == _ACL):
        if inherited.get(name) != wanted.attributes[name]:
            setxattr(fd, name, wanted.attributes[name])
    os.fchmod(fd, wanted.mode)
    if read(fd) != wanted:
        raise OSError(errno.ENOTSUP, "the new file cannot have all that the old one has")
