"""Large mail and attachments cross as numbered objects of 8 MiB, so a broken transfer resumes and memory is level."""

from __future__ import annotations

import asyncio
import hashlib
import itertools
import os
import stat
from collections.abc import Iterator
from typing import Any

import amq
from amq import layer
from amq.layers.bridge.envelope import Mail, Refused
from amq.layers.bridge.server import ObjectLost, Server

PART = 8 << 20
MAX_MESSAGE = 10 << 20
_MAX_ATTACHMENT = 1 << 30


def attachments(header: dict[str, Any]) -> dict[str, int]:
    """The size of each file that a message cites, by its SHA-256."""
    cited = {entry["sha256"]: entry["size"] for entry in amq.Message(header, b"", "", 0).attachments}
    if not all(0 <= size <= _MAX_ATTACHMENT for size in cited.values()):
        raise Refused("an attachment is over the limit of 1 GiB")
    return cited


def _parts(size: int) -> int:
    return max(1, -(-size // PART))


def count(size: int, inline: bool, files: dict[str, int]) -> int:
    """How many objects a message of this size needs, with its attachments."""
    return (0 if inline else _parts(size)) + sum(map(_parts, files.values()))


def names(sender: str, mail: Mail) -> Iterator[str]:
    """First the parts of the message, unless it is inline, then those of each attachment."""
    mailbox = hashlib.sha256(ascii(mail[:4]).encode()).hexdigest()[:32]
    return (f"{sender}-{mailbox}-{number}" for number in itertools.count())


async def upload(server: Server, to: str, labels: Iterator[str], data: bytes) -> None:
    for start in range(0, len(data), PART):
        await server.put(to, next(labels), data[start : start + PART])


async def upload_file(server: Server, to: str, labels: Iterator[str], path: str, size: int) -> None:
    """The file is named by its digest."""
    digest = hashlib.sha256()
    try:
        if not stat.S_ISREG((info := os.lstat(path)).st_mode) or info.st_size != size:
            raise Refused("an attachment was altered before it could leave")
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            for _ in range(_parts(size)):
                digest.update(part := file.read(PART))
                await server.put(to, next(labels), part)
    except FileNotFoundError:
        raise Refused("an attachment was deleted before it could leave") from None
    except OSError as error:
        raise amq.AmqError(f"cannot read {path}: {error.strerror}; check the file and its disk", "io_error") from None
    if digest.hexdigest() != os.path.basename(path):
        raise Refused("an attachment was altered before it could leave")


async def _part(server: Server, label: str, size: int) -> bytes:
    try:
        return await server.get(label, min(PART, size))
    except ObjectLost:
        await server.delete([label])  # Or the sender would take it for stored.
        raise amq.AmqError("the server lost a part of it", "object_lost") from None


async def download(server: Server, labels: Iterator[str], size: int, sha256: str, path: str = "") -> bytes:
    """Into a new file, or without a `path` into memory. The digest was signed; the objects' own were not."""
    digest, parts, used = hashlib.sha256(), [], []
    if path:
        layer.write_file(path, b"")
    for start in range(0, size or 1, PART):
        used.append(next(labels))
        digest.update(part := await _part(server, used[-1], size - start))
        if path:
            await asyncio.to_thread(layer.append_file, path, part)
        else:
            parts.append(part)
    if digest.hexdigest() != sha256:
        await server.delete(used)
        raise amq.AmqError("it was altered on the server", "object_lost")
    return b"".join(parts)
