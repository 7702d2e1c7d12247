"""Large mail and attachments cross as numbered objects of 8 MiB, so that a transfer can resume, in bounded memory."""

from __future__ import annotations

import asyncio
import hashlib
import math
import os
import stat
from collections.abc import Callable
from typing import Any

from nacl.exceptions import CryptoError

import amq
from amq import layer
from amq.layers.bridge import keys
from amq.layers.bridge.envelope import Mail, Refused
from amq.layers.bridge.server import ObjectLost, Server
from amq.layers.bridge.settings import BridgeSettings

PART = 8 << 20
MAX_MESSAGE = 10 << 20
_MAX_ATTACHMENT = 1 << 30
_ENCRYPTION_BYTES = 40  # A nonce and a tag.


def attachments(header: dict[str, Any]) -> dict[str, int]:
    """The size of each file that a message cites, by its SHA-256."""
    cited = {entry["sha256"]: entry["size"] for entry in amq.Message(header, b"", "", 0).attachments}
    if not all(0 <= size <= _MAX_ATTACHMENT for size in cited.values()):
        raise Refused("an attachment is over the limit of 1 GiB")
    return cited


def _count_parts(size: int) -> int:
    return max(1, math.ceil(size / PART))


def count(size: int, inline: bool, files: dict[str, int]) -> int:
    """How many objects a message of this size needs, with its attachments."""
    return (0 if inline else _count_parts(size)) + sum(map(_count_parts, files.values()))


def _read_kept_parts(path: str, most: int, take: Callable[[bytes], None]) -> int:
    """Pass `take` the whole parts that an earlier download left in a file, up to `most`, and count them."""
    kept = 0
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            while kept < most and len(part := file.read(PART) or b"") == PART:
                take(part)
                kept += 1
    except OSError:  # Usually there was no earlier try. What cannot be read is downloaded again.
        if not kept:
            layer.write_file(path, b"")
    return kept


class Transfer:
    """The objects of one message, in order: its own parts unless it is inline, then those of each attachment."""

    def __init__(self, server: Server, ours: BridgeSettings, theirs: bytes, mail: Mail) -> None:
        self._server, self._box, self._mail = server, keys.box(ours.key, theirs), mail
        self._their_address, self._our_address = keys.address(theirs), ours.address
        # The same on each try, and at both ends. It is keyed, so that the server cannot test a guess at the mail.
        identity = ascii((mail.session, mail.handle, mail.id, mail.sha256)).encode()
        self.name = hashlib.blake2b(identity, key=self._box.shared_key(), digest_size=16).hexdigest()
        self._parts_begun = 0

    def _next_object(self) -> str:
        name = f"{self.name}-{self._parts_begun}"
        self._parts_begun += 1
        return name

    def _first_objects(self, count: int) -> list[str]:
        return [f"{self.name}-{number}" for number in range(count)]

    async def _put(self, part: bytes) -> None:
        await self._server.put(self._their_address, self._next_object(), self._box.encrypt(part))

    async def upload(self, data: bytes, files: dict[str, int]) -> None:
        try:
            await self._upload(data, files)
        except (Refused, amq.AmqError) as error:
            if isinstance(error, Refused) or error.code == "server_full":  # Or its parts would keep others' mail out.
                await self._server.delete(self._their_address, self._first_objects(self._parts_begun))
            raise

    async def _upload(self, data: bytes, files: dict[str, int]) -> None:
        if not self._mail.inline:
            for start in range(0, len(data), PART):
                await self._put(data[start : start + PART])
        for path, size in files.items():
            try:
                await self._upload_file(path, size)
            except FileNotFoundError:
                raise Refused("an attachment was deleted before it could leave") from None
            except OSError as error:
                raise amq.AmqError(f"cannot read {path}: {error.strerror}; check it and its disk", "io_error") from None

    async def _upload_file(self, path: str, size: int) -> None:
        """An attachment's file is named by its digest, which is checked as it is read."""
        digest = hashlib.sha256()
        info = os.lstat(path)
        if stat.S_ISREG(info.st_mode) and info.st_size == size:
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                for _ in range(_count_parts(size)):
                    part = file.read(PART)
                    digest.update(part)
                    await self._put(part)
        if digest.hexdigest() != os.path.basename(path):
            raise Refused("an attachment was altered before it could leave")

    async def _get(self, bytes_left: int) -> bytes:
        name = self._next_object()
        try:
            return self._box.decrypt(await self._server.get(name, min(PART, bytes_left) + _ENCRYPTION_BYTES))
        except (ObjectLost, CryptoError):
            await self._server.delete(self._our_address, [name])  # Or the sender would take it for stored.
            raise amq.AmqError("the server lost or damaged a part of it", "object_lost") from None

    async def download(self, size: int, sha256: str, path: str = "") -> bytes:
        """Fetch the next message or attachment. With `path`, complete that file, and otherwise return the bytes."""
        digest, parts = hashlib.sha256(), []
        kept = await asyncio.to_thread(_read_kept_parts, path, _count_parts(size) - 1, digest.update) if path else 0
        self._parts_begun += kept
        for start in range(kept * PART, size or 1, PART):
            part = await self._get(size - start)
            digest.update(part)
            if path:
                await asyncio.to_thread(layer.append_file, path, part, keep=start)
            else:
                parts.append(part)
        if digest.hexdigest() != sha256:  # Whole parts were swapped, or left from a try with a damaged file.
            await self.delete()
            raise amq.AmqError("its parts on the server do not match its digest", "object_damaged")
        return b"".join(parts)

    async def delete(self) -> None:
        """Delete the message's objects from our own store."""
        count = min(self._mail.objects, 10_000)  # The sender may have named any number.
        await self._server.delete(self._our_address, self._first_objects(count))
