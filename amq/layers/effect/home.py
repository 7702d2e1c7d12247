"""The layer's directory: who approves, and which files may be changed."""

from __future__ import annotations

import json
import logging
import os
import re
from contextlib import AbstractContextManager
from types import MappingProxyType

import amq
from amq import layer
from amq.layers.effect import contract, executor
from amq.layers.effect.contract import Descriptor, Json
from amq.layers.effect.database import Database
from amq.layers.effect.errors import as_usage_error, refusal

NAME = "effect"
MAX_SIZE = 64 << 20
_OWNS = ["extensions/effect/**", "agents/*/extensions/effect/**"]
_BAD_PATH = re.compile(r"[\\:\0-\x1f\x7f-\x9f\ud800-\udfff]|(^|/)(\.{0,2}|\.git)(/|\Z)", re.IGNORECASE)


def is_set_up(queue: layer.Queue) -> bool:
    return os.path.lexists(f"{queue.base}/extensions/{NAME}/config.json")


def _write(path: str, value: Json) -> None:
    layer.write_file(path, json.dumps({"schema_version": 1} | value, indent=2).encode() + b"\n")


def init(queue: layer.Queue, me: str, approvers: list[str], broker: str = "", workspace: str = "") -> Json:
    """Set the layer up. Later, an approver may run it again to change the approvers."""
    base, approvers = queue.sibling(""), sorted(set(approvers))
    for handle in (*approvers, broker or "effect-broker"):
        base.extension_dir(NAME, handle, create=False)  # Refuses what is not a handle.
    if not approvers or (broker or "effect-broker") in approvers:
        raise amq.UsageError("name at least one --approver, other than the broker")
    if workspace and not os.path.isdir(workspace):
        raise refusal("invalid_target_path", f"the workspace {workspace} is not a directory; check the path")
    with layer.locked(path := base.extension_dir(NAME), 30):
        if created := not is_set_up(base):
            # Relative by default, so that a copy of the project never writes to the original.
            default = os.path.relpath(os.path.realpath(base.project_dir), os.path.realpath(base.root))
            config: Json = {"broker": broker or "effect-broker", "workspace": workspace or default}
            base.write_manifest(NAME, amq.__version__, _OWNS)
            Database(f"{path}/state.sqlite", create=True).close()
        else:
            config = (old := Home(base)).config
            if broker not in ("", old.broker) or (workspace and os.path.realpath(workspace) != old.workspace):
                raise amq.UsageError(f"the broker and workspace are fixed; to start anew, move {path} away")
            if approvers != old.approvers:
                old.require_approver(me)
        if approvers != config.get("approvers"):
            _write(f"{path}/config.json", config | {"approvers": approvers})
    new = Home(base)
    return {"created": created, "approvers": new.approvers, "broker": new.broker, "workspace": new.workspace}


class Home:
    def __init__(self, queue: layer.Queue) -> None:
        self.queue, self.base = queue, queue.sibling("")
        self.path = self.base.extension_dir(NAME, create=False)
        if (data := layer.read_file(f"{self.path}/config.json", 1 << 20)) is None:
            raise refusal("effect_not_initialized")
        self.config_digest = contract.digest_of(data)
        try:
            self.config: Json = json.loads(data)
            self.approvers: list[str] = self.config["approvers"]
            self.broker: str = self.config["broker"]
            self.workspace = os.path.realpath(
                os.path.join(self.base.root, os.path.expanduser(self.config["workspace"]))
            )
            if not isinstance(self.approvers, list) or not all(type(h) is str for h in (self.broker, *self.approvers)):
                raise ValueError("approvers and broker must be handles")
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise self._damaged("config.json", error) from None

    def _damaged(self, name: str, error: Exception) -> amq.AmqError:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        return refusal("store_unavailable", f"{self.path}/{name} is damaged ({cause}); correct or restore it")

    def warn(self, problem: str) -> None:
        logging.getLogger("amq").warning("%s", problem)

    def locked(self) -> AbstractContextManager[None]:
        """Orders staging, intake, answers and gc."""
        return layer.locked(self.path, 30)

    def require_approver(self, me: str) -> None:
        if me not in self.approvers:
            raise refusal("not_approver", f"only an approver may do that, named by --me: {', '.join(self.approvers)}")

    def _check_path(self, path: str) -> None:
        if _BAD_PATH.search(path) or len(path.encode()) > 4096:
            rule = "relative to the workspace and outside .git, with no \\, :, control character, . or .. segment"
            raise refusal("invalid_target_path", f"a target's path is {rule}; correct it")
        if f"{self.workspace}/{path}/".casefold().startswith(f"{os.path.realpath(self.base.root)}/".casefold()):
            raise refusal("invalid_target_path", f"{path} is inside the queue; choose a file outside it")

    def registry(self) -> executor.Registry:
        try:
            listed = json.loads(layer.read_file(f"{self.path}/targets.json", 16 << 20) or '{"targets": []}')["targets"]
            targets = {target.target_file_id: target for target in map(Descriptor.build, listed)}
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise self._damaged("targets.json", error) from None
        for target in targets.values():
            self._check_path(target.canonical_relpath)
        return executor.Registry(self.workspace, MappingProxyType(targets))

    def target(self, id: object) -> Descriptor:
        contract.check("target_file_id", id)
        if not (found := self.registry().targets.get(str(id))):
            raise refusal("target_id_unknown")
        return found

    def _save(self, targets: list[Descriptor]) -> None:
        _write(f"{self.path}/targets.json", {"targets": [target.as_dict() for target in targets]})

    @as_usage_error()
    def add_target(self, me: str, id: str, path: str, max_size: int = 1 << 20) -> Json:
        self.require_approver(me)
        contract.check("target_file_id", id)
        self._check_path(path)
        new = Descriptor(id, path, max_size)
        if max_size > MAX_SIZE:
            raise amq.UsageError("--max-size is over the limit of 64 MiB; lower it", "invalid_file_descriptor")
        if not (shown := self._describe(new))["current_digest"]:
            problem = (
                f"{path} must be a regular file below {self.workspace}, within --max-size, with no symlink on the way"
            )
            raise refusal("invalid_target_path", f"{problem} ({shown['reason_code']})")
        with self.locked():
            targets = list(self.registry().targets.values())
            if old := next((t for t in targets if t.target_file_id == id or t.canonical_relpath == path), None):
                raise refusal(
                    "target_exists", f"{old.target_file_id} already names {old.canonical_relpath}; remove it first"
                )
            self._save([*targets, new])
        return shown

    @as_usage_error()
    def remove_target(self, me: str, id: str) -> None:
        self.require_approver(me)
        with self.locked():
            gone = self.target(id)
            self._save([target for target in self.registry().targets.values() if target != gone])

    def _describe(self, target: Descriptor) -> Json:
        shown = {key: value for key, value in target.as_dict().items() if key != "schema"}
        try:
            digest = contract.digest_of(executor.current(self.workspace, target))
        except executor.Stop as stop:
            return shown | {"current_digest": "", "reason_code": stop.code}
        return shown | {"current_digest": digest, "reason_code": "ok"}

    def targets(self) -> list[Json]:
        return [self._describe(target) for target in self.registry().targets.values()]
