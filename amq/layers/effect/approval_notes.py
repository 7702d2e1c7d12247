"""Keep an agent in a sandbox from approving a change that a process outside the sandbox then applies.

Whoever can write to the queue can call itself an approver, or edit the database and the workspace. So an approval is
also noted in the user's state folder, which a sandbox cannot write. A process that can write there is outside any
sandbox, and applies only the approvals that have such a note.
"""

from __future__ import annotations

import errno
import os
from contextlib import suppress
from pathlib import Path

import amq
from amq import layer
from amq.layers.effect import contract
from amq.layers.effect.errors import refusal
from amq.layers.effect.requests import EffectRequest

_SANDBOX_ERRORS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR)


def _path(workspace: str, stored: EffectRequest) -> str:
    approved = os.fsencode(f"{workspace}\0{stored.effect.digest()}\0{stored.id}")
    return layer.state_path("approvals", contract.digest_of(approved).rpartition(":")[2])


def _try_to_create(path: str) -> bool:
    """False in a sandbox. Some sandboxes cannot be detected in any other way than by a write that fails."""
    try:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        Path(path).touch(0o600)
    except OSError as error:
        if error.errno in _SANDBOX_ERRORS:
            return False
        # A full disk must not pass for a sandbox.
        raise refusal("store_unavailable", f"cannot write {path} ({error.strerror}); mend that first") from None
    return True


def write(workspace: str, stored: EffectRequest) -> None:
    """In a sandbox this leaves no note, and the approval is then good only there."""
    _try_to_create(_path(workspace, stored))


def require(workspace: str, stored: EffectRequest) -> None:
    path = _path(workspace, stored)
    if not os.path.exists(path) and _try_to_create(f"{os.path.dirname(path)}/.writable"):
        raise refusal("approved_in_sandbox")


def remove(workspace: str, stored: EffectRequest) -> None:
    """Call this once the approval is used. Otherwise whoever can edit the database could use it again."""
    with suppress(amq.AmqError):  # A sandbox may apply the person's approval, but cannot remove its note.
        layer.remove_file(_path(workspace, stored))
