"""Extended attributes and ACLs on macOS, for which Python has no functions. These take descriptors."""

from __future__ import annotations

import ctypes
import errno
import os

_libc = ctypes.CDLL(None, use_errno=True)
_ACL_TYPE_EXTENDED = 0x100


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def listxattr(fd: int) -> list[str]:
    names = ctypes.create_string_buffer(_checked(_libc.flistxattr(fd, None, ctypes.c_size_t(0), 0)))
    size = _checked(_libc.flistxattr(fd, names, ctypes.c_size_t(len(names)), 0))
    return os.fsdecode(names.raw[:size]).split("\0")[:-1]


def getxattr(fd: int, name: str) -> bytes:
    key = os.fsencode(name)
    value = ctypes.create_string_buffer(_checked(_libc.fgetxattr(fd, key, None, ctypes.c_size_t(0), 0, 0)))
    size = _checked(_libc.fgetxattr(fd, key, value, ctypes.c_size_t(len(value)), 0, 0))
    return value.raw[:size]


def setxattr(fd: int, name: str, value: bytes) -> None:
    _checked(_libc.fsetxattr(fd, os.fsencode(name), value, ctypes.c_size_t(len(value)), 0, 0))


def removexattr(fd: int, name: str) -> None:
    _checked(_libc.fremovexattr(fd, os.fsencode(name), 0))


def refuse_an_acl(fd: int) -> None:
    """amq does not copy one, so it replaces no file that has or would inherit one."""
    _libc.acl_get_fd_np.restype = ctypes.c_void_p
    if acl := _libc.acl_get_fd_np(fd, _ACL_TYPE_EXTENDED):
        _libc.acl_free(ctypes.c_void_p(acl))
        raise OSError(errno.ENOTSUP, "it has an ACL")
