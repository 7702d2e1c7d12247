"""Keep an approval from reaching further than its approver could.

Whoever can write to the queue can call itself an approver, or edit the store and the workspace. So an approval is also
noted in the user's state folder, which a sandbox cannot write, and a process that can write there heeds no other.
"""

from __future__ import annotations

import errno
import os
import sys
from contextlib import suppress
from pathlib import Path

import amq
from amq import layer
from amq.layers.effect import contract
from amq.layers.effect.errors import refusal
from amq.layers.effect.requests import Record

_KEPT_OUT = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR)


def _path(workspace: str, record: Record) -> str:
    # Not by XDG_STATE_HOME, which a project's host settings can set.
    folder = "Library/Application Support" if sys.platform == "darwin" else ".local/state"
    approved = os.fsencode(f"{workspace}\0{record.effect.digest()}\0{record.id}")
    return os.path.expanduser(f"~/{folder}/amq/approvals/{contract.digest_of(approved).rpartition(':')[2]}")


def _can_write(path: str) -> bool:
    """Some sandboxes show only when a write is tried."""
    try:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        Path(path).touch(0o600)
    except OSError as error:
        if error.errno in _KEPT_OUT:
            return False
        # A full disk must not pass for a sandbox.
        raise refusal("store_unavailable", f"cannot write {path} ({error.strerror}); mend that first") from None
    return True


def note(workspace: str, record: Record) -> None:
    """In a sandbox this leaves no note, and the approval is then good only there."""
    _can_write(_path(workspace, record))


def require(workspace: str, record: Record) -> None:
    path = _path(workspace, record)
    if not os.path.exists(path) and _can_write(f"{os.path.dirname(path)}/.writable"):
        raise refusal("approved_in_sandbox")


def forget(workspace: str, record: Record) -> None:
    """Once it is used, or whoever can edit the store could use it again."""
    with suppress(amq.AmqError):  # A sandbox may apply the person's approval, but cannot remove its note.
        layer.remove_file(_path(workspace, record))
