"""What an emitter sends: a frame of JSON. The same frames go to a local chain and over a signer's socket."""

from __future__ import annotations

import json
import socket
from datetime import UTC, datetime
from typing import Any

import amq

Json = dict[str, Any]
MAX_FRAME = 1 << 20


def stamp(moment: datetime | None = None) -> str:
    return (moment or datetime.now(UTC)).astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def invalid(problem: str) -> amq.AmqError:
    return amq.UsageError(problem, "invalid_event")


def encode(frame: Json) -> bytes:
    try:
        data = json.dumps(frame, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise invalid(f"the event is not plain JSON ({error}); correct it") from None
    if len(data) > MAX_FRAME:
        raise invalid("the event is over the limit of 1 MiB; record a digest of the input or output instead")
    return len(data).to_bytes(4, "big") + data


def _exactly(connection: socket.socket, size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        if not (chunk := connection.recv(size - len(data))):
            raise ConnectionError("the other side hung up")
        data += chunk
    return bytes(data)


def receive(connection: socket.socket) -> Json:
    """Raises OSError, or ValueError for what is not a frame."""
    if (size := int.from_bytes(_exactly(connection, 4), "big")) > MAX_FRAME:
        raise ValueError("the frame is over the limit of 1 MiB")
    try:
        frame = json.loads(_exactly(connection, size).decode())
    except RecursionError:
        frame = None
    if not isinstance(frame, dict):
        raise ValueError("a frame is one JSON object")
    return frame
