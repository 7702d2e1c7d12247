"""Payloads: the proposed bytes, which wait in the proposer's own folder until they are applied.

A payload's path follows from the proposer and the request id, so no proposal can point the broker at another file.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Collection

import amq
from amq import layer
from amq.layers.effect import contract
from amq.layers.effect.config import NAME, EffectConfig
from amq.layers.effect.errors import refusal, warn
from amq.layers.effect.requests import EffectRequest
from amq.layers.effect.targets import MAX_SIZE


def _folder(config: EffectConfig, session: str, handle: str) -> str:
    config.base.extension_dir(NAME, handle, create=False)  # Refuses what is not a handle.
    inside = os.path.join(session, "agents", handle, "extensions", NAME, "payloads")
    path = f"{config.base.root}/{inside}"
    if os.path.realpath(path) != f"{os.path.realpath(config.base.root)}/{inside}":
        raise refusal("payload_missing", f"{path} lies behind a symlink, which amq does not follow; remove the link")
    return path


def _file_name(request_id: str) -> str:
    return hashlib.sha256(request_id.encode()).hexdigest()


def _path(config: EffectConfig, session: str, handle: str, request_id: str) -> str:
    return f"{_folder(config, session, handle)}/{_file_name(request_id)}"


def stage(config: EffectConfig, handle: str, request_id: str, data: bytes) -> bool:
    """Store a payload, unless one is there already (False). The caller holds `config.locked()`."""
    path = _path(config, config.queue.session, handle, request_id)
    if os.path.lexists(path):
        return False
    layer.write_file(path, data)
    return True


def load(config: EffectConfig, session: str, handle: str, request: contract.Request) -> bytes:
    """The proposed bytes, verified. A link counts as missing, since it could lead to any file."""
    path = _path(config, session, handle, request.client_request_id)
    if os.path.islink(path) or not os.path.isfile(path):
        raise refusal("payload_missing")
    info = os.stat(path)
    data = layer.read_file(path, MAX_SIZE) if info.st_nlink <= 1 and info.st_size <= MAX_SIZE else None
    if data is None:
        raise refusal("payload_missing")
    verify(data, request)
    return data


def verify(data: bytes, request: contract.Request) -> None:
    contract.check_bytes(data, MAX_SIZE, request.expected_post_digest)
    if len(data) != request.content_size_bytes:
        raise contract.Invalid("invalid_content_size", "content_size_bytes is not the size of the content")


def discard(config: EffectConfig, session: str, handle: str, request_id: str) -> None:
    try:
        layer.remove_file(_path(config, session, handle, request_id))
    except amq.AmqError as error:
        warn(f"staged bytes remain until `amq effect gc`: {error}")


def discard_all_but(config: EffectConfig, needed: list[EffectRequest], spared: Collection[str]) -> int:
    """Delete the other payloads, except in the `spared` sessions, and count them. Hold `config.locked()`."""
    kept = {(stored.session, stored.handle, _file_name(stored.id)) for stored in needed}
    removed = 0
    for session in ("", *config.base.sessions()):
        if session in spared:
            continue
        for handle in config.base.sibling(session).handles():
            try:
                folder = _folder(config, session, handle)
                if not os.path.isdir(folder):
                    continue
                for name in os.listdir(folder):
                    if (session, handle, name) not in kept:
                        layer.remove_file(f"{folder}/{name}")
                        removed += 1
            except amq.AmqError as error:
                warn(str(error))
    return removed
