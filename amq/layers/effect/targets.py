"""targets.json: the files that proposals may change. A proposal names a target by its id, never by a path."""

from __future__ import annotations

import json
import os
import re
from types import MappingProxyType
from typing import NamedTuple

import amq
from amq import layer
from amq.layers.effect import contract, executor
from amq.layers.effect.config import EffectConfig, damaged, write_json
from amq.layers.effect.contract import Descriptor, Json
from amq.layers.effect.errors import as_usage_error, refusal

MAX_SIZE = 64 << 20
_BAD_CHARACTER = re.compile(r"[\\:\0-\x1f\x7f-\x9f\ud800-\udfff]")
_BAD_SEGMENT = re.compile(r"|\.|\.\.|\.git", re.IGNORECASE)  # The first choice is the empty one.


class TargetState(NamedTuple):
    """A target, with the digest of what its file holds now. If that is "", `reason_code` says why."""

    descriptor: Descriptor
    current_digest: str
    reason_code: str

    def to_json(self) -> Json:
        return vars(self.descriptor) | {"current_digest": self.current_digest, "reason_code": self.reason_code}


def _check_path(config: EffectConfig, path: str) -> None:
    has_bad_segment = any(_BAD_SEGMENT.fullmatch(segment) for segment in path.split("/"))
    if has_bad_segment or _BAD_CHARACTER.search(path) or len(path.encode()) > 4096:
        rule = "relative to the workspace and outside .git, with no \\, :, control character, . or .. segment"
        raise refusal("invalid_target_path", f"a target's path is {rule}; correct it")
    if f"{config.workspace}/{path}/".casefold().startswith(f"{os.path.realpath(config.base.root)}/".casefold()):
        raise refusal("invalid_target_path", f"{path} is inside the queue; choose a file outside it")


def registry(config: EffectConfig) -> executor.Registry:
    """All the targets. Their paths are checked at each reading, since anyone may have edited the file."""
    path = f"{config.directory}/targets.json"
    try:
        listed = json.loads(layer.read_file(path, 16 << 20) or '{"targets": []}')["targets"]
        by_id = {target.target_file_id: target for target in map(Descriptor.build, listed)}
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise damaged(path, error) from None
    for target in by_id.values():
        _check_path(config, target.canonical_relpath)
    return executor.Registry(config.workspace, MappingProxyType(by_id))


def require(config: EffectConfig, id: object) -> Descriptor:
    contract.check("target_file_id", id)
    target = registry(config).targets.get(str(id))
    if target is None:
        raise refusal("target_id_unknown")
    return target


def _state_of(config: EffectConfig, target: Descriptor) -> TargetState:
    try:
        content = executor.read_target(config.workspace, target)
    except executor.CheckFailed as failure:
        return TargetState(target, "", failure.code)
    return TargetState(target, contract.digest_of(content), "ok")


def states(config: EffectConfig) -> list[TargetState]:
    return [_state_of(config, target) for target in registry(config).targets.values()]


def _save(config: EffectConfig, targets: list[Descriptor]) -> None:
    write_json(f"{config.directory}/targets.json", {"targets": [target.as_dict() for target in targets]})


@as_usage_error()
def add(config: EffectConfig, me: str, id: str, path: str, max_size: int) -> TargetState:
    config.require_approver(me)
    contract.check("target_file_id", id)
    _check_path(config, path)
    new = Descriptor(id, path, max_size)
    if max_size > MAX_SIZE:
        raise amq.UsageError("--max-size is over the limit of 64 MiB; lower it", "invalid_file_descriptor")
    state = _state_of(config, new)
    if not state.current_digest:
        rule = f"a regular file below {config.workspace}, within --max-size, with no symlink on the way"
        raise refusal("invalid_target_path", f"{path} must be {rule} ({state.reason_code})")
    with config.locked():
        existing = list(registry(config).targets.values())
        for target in existing:
            if target.target_file_id == id or target.canonical_relpath == path:
                problem = f"{target.target_file_id} already names {target.canonical_relpath}; remove it first"
                raise refusal("target_exists", problem)
        _save(config, [*existing, new])
    return state


@as_usage_error()
def remove(config: EffectConfig, me: str, id: str) -> None:
    config.require_approver(me)
    with config.locked():
        removed = require(config, id)
        _save(config, [target for target in registry(config).targets.values() if target != removed])
