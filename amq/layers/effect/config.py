"""The layer's directory and its config.json: who approves, the broker's handle, and the workspace."""

from __future__ import annotations

import json
import os
from contextlib import AbstractContextManager

import amq
from amq import layer
from amq.layers.effect import contract
from amq.layers.effect.contract import Json
from amq.layers.effect.database import Database
from amq.layers.effect.errors import refusal

NAME = "effect"
_DEFAULT_BROKER = "effect-broker"
_OWNS = ["extensions/effect/**", "agents/*/extensions/effect/**"]


def is_set_up(queue: layer.Queue) -> bool:
    return os.path.lexists(f"{queue.base}/extensions/{NAME}/config.json")


def write_json(path: str, value: Json) -> None:
    layer.write_file(path, json.dumps({"schema_version": 1} | value, indent=2).encode() + b"\n")


def damaged(path: str, error: Exception) -> amq.AmqError:
    cause = f"it lacks {error}" if isinstance(error, KeyError) else error
    return refusal("store_unavailable", f"{path} is damaged ({cause}); correct or restore it")


def _approver(handle: str, session: str | None) -> str:
    """As it is stored: a handle, `handle@session`, or `handle@/` for the base root alone."""
    return handle if session is None else f"{handle}@{session or '/'}"


class EffectConfig:
    """The layer as it is set up for a whole tree. `queue` is the caller's root, and `base` the tree's base root."""

    def __init__(self, queue: layer.Queue) -> None:
        self.queue = queue
        self.base = queue.sibling("")
        self.directory = self.base.extension_dir(NAME, create=False)
        path = f"{self.directory}/config.json"
        data = layer.read_file(path, 1 << 20)
        if data is None:
            raise refusal("effect_not_initialized")
        self.digest = contract.digest_of(data)
        try:
            self.stored: Json = json.loads(data)
            self.approvers: list[str] = self.stored["approvers"]
            self.broker: str = self.stored["broker"]
            workspace = os.path.expanduser(self.stored["workspace"])
            self.workspace = os.path.realpath(os.path.join(self.base.root, workspace))
            is_list = isinstance(self.approvers, list)
            if not is_list or not all(isinstance(handle, str) for handle in (self.broker, *self.approvers)):
                raise ValueError("approvers and broker must be handles")
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise damaged(path, error) from None

    def locked(self) -> AbstractContextManager[None]:
        """Hold this to stage bytes, take in proposals, answer one or collect garbage, so that those take turns."""
        return layer.locked(self.directory, 30)

    def is_approver(self, me: str) -> bool:
        """For an agent of the caller's root. An approver that is a plain handle may approve from any session."""
        return me in self.approvers or _approver(me, self.queue.session) in self.approvers

    def require_approver(self, me: str) -> None:
        if not self.is_approver(me):
            raise refusal("not_approver", f"only an approver may do that, named by --me: {', '.join(self.approvers)}")


def set_up(
    queue: layer.Queue, me: str, approvers: list[str], broker: str = "", workspace: str = ""
) -> tuple[EffectConfig, bool]:
    """Set the layer up, and say whether it is new. Later, an approver may call this again to change the approvers."""
    base = queue.sibling("")
    addresses = [layer.split_address(typed) for typed in approvers]
    for _, session in addresses:
        base.sibling(session or "")  # Refuses a session that does not exist.
    approvers = sorted({_approver(handle, session) for handle, session in addresses})
    new_broker = broker or _DEFAULT_BROKER
    base.extension_dir(NAME, new_broker, create=False)  # Refuses what is not a handle.
    if not approvers or any(handle == new_broker for handle, _ in addresses):
        raise amq.UsageError("name at least one --approver, other than the broker")
    if workspace and not os.path.isdir(workspace):
        raise refusal("invalid_target_path", f"the workspace {workspace} is not a directory; check the path")
    directory = base.extension_dir(NAME)
    with layer.locked(directory, 30):
        is_new = not is_set_up(base)
        if is_new:
            # Relative by default, so that a copy of the project never writes to the original.
            project = os.path.relpath(os.path.realpath(base.project_dir), os.path.realpath(base.root))
            stored: Json = {"broker": new_broker, "workspace": workspace or project}
            base.write_manifest(NAME, amq.__version__, _OWNS)
            Database(f"{directory}/state.sqlite", create=True).close()
        else:
            existing = EffectConfig(queue)
            stored = existing.stored
            if broker not in ("", existing.broker) or (workspace and os.path.realpath(workspace) != existing.workspace):
                raise amq.UsageError(f"the broker and workspace are fixed; to start anew, move {directory} away")
            if approvers != existing.approvers:
                existing.require_approver(me)
        if approvers != stored.get("approvers"):
            write_json(f"{directory}/config.json", stored | {"approvers": approvers})
    return EffectConfig(base), is_new
