"""Staged bytes. They are transport, not evidence, and are found from the proposer and the request id alone."""

from __future__ import annotations

import hashlib
import os

import amq
from amq import layer
from amq.layers.effect import contract
from amq.layers.effect.errors import refusal
from amq.layers.effect.home import MAX_SIZE, NAME, Home


def folder(home: Home, session: str, handle: str) -> str:
    home.base.extension_dir(NAME, handle, create=False)  # Refuses what is not a handle.
    inside = os.path.join(session, "agents", handle, "extensions", NAME, "payloads")
    if os.path.realpath(path := f"{home.base.root}/{inside}") != f"{os.path.realpath(home.base.root)}/{inside}":
        raise refusal("payload_missing", f"{path} lies behind a symlink, which amq does not follow; remove the link")
    return path


def name(request_id: str) -> str:
    return hashlib.sha256(request_id.encode()).hexdigest()


def stage(home: Home, handle: str, request_id: str, data: bytes) -> bool:
    """Hold the home's lock. False if a payload is already there."""
    if os.path.lexists(path := f"{folder(home, home.queue.session, handle)}/{name(request_id)}"):
        return False
    layer.write_file(path, data)
    return True


def load(home: Home, session: str, handle: str, request: contract.Request) -> bytes:
    """The proposed bytes, verified."""
    path = f"{folder(home, session, handle)}/{name(request.client_request_id)}"
    if os.path.islink(path) or not os.path.isfile(path) or os.stat(path).st_nlink > 1:
        raise refusal("payload_missing")
    if (data := layer.read_file(path, MAX_SIZE) if os.stat(path).st_size <= MAX_SIZE else None) is None:
        raise refusal("payload_missing")
    verify(data, request)
    return data


def verify(data: bytes, request: contract.Request) -> None:
    contract.check_bytes(data, MAX_SIZE, request.expected_post_digest)
    if len(data) != request.content_size_bytes:
        raise contract.Invalid("invalid_content_size", "content_size_bytes is not the size of the content")


def discard(home: Home, session: str, handle: str, request_id: str) -> None:
    try:
        layer.remove_file(f"{folder(home, session, handle)}/{name(request_id)}")
    except amq.AmqError as error:
        home.warn(f"staged bytes remain until `amq effect gc`: {error}")
