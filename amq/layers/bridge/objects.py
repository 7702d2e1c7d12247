"""Large mail and attachments cross as numbered objects of 8 MiB, so a broken transfer resumes and memory is level."""

from __future__ import annotations

import asyncio
import hashlib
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
from amq.layers.bridge.settings import Settings

PART = 8 << 20
MAX_MESSAGE = 10 << 20
_MAX_ATTACHMENT = 1 << 30
_BOXING = 40  # A nonce and a tag.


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


def _resume(path: str, most: int, take: Callable[[bytes], None]) -> int:
    """How many whole parts the file has. It is made if there is none."""
    kept = 0
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            while kept < most and len(part := file.read(PART) or b"") == PART:
                take(part)
                kept += 1
    except OSError:
        if not kept:
            layer.write_file(path, b"")
    return kept


class Transfer:
    """The objects of one message, in order: its own parts unless it is inline, then those of each attachment."""

    def __init__(self, server: Server, ours: Settings, theirs: bytes, mail: Mail) -> None:
        self._server, self._box, self._mail = server, keys.box(ours.key, theirs), mail
        self._to, self._me = keys.address(theirs), ours.address
        # The same on each try, and at both ends. It is keyed, so that the server cannot test a guess at the mail.
        self.stem = hashlib.blake2b(ascii(mail[:4]).encode(), key=self._box.shared_key(), digest_size=16).hexdigest()
        self._next = 0

    def _name(self) -> str:
        self._next += 1
        return f"{self.stem}-{self._next - 1}"

    async def _put(self, part: bytes) -> None:
        await self._server.put(self._to, self._name(), self._box.encrypt(part))

    async def upload(self, data: bytes, files: dict[str, int]) -> None:
        try:
            await self._upload(data, files)
        except (Refused, amq.AmqError) as error:
            if isinstance(error, Refused) or error.code == "server_full":  # Or its parts would keep others' mail out.
                await self._server.delete(self._to, [f"{self.stem}-{number}" for number in range(self._next)])
            raise

    async def _upload(self, data: bytes, files: dict[str, int]) -> None:
        for start in () if self._mail.inline else range(0, len(data), PART):
            await self._put(data[start : start + PART])
        for path, size in files.items():
            try:
                await self._upload_file(path, size)
            except FileNotFoundError:
                raise Refused("an attachment was deleted before it could leave") from None
            except OSError as error:
                raise amq.AmqError(f"cannot read {path}: {error.strerror}; check it and its disk", "io_error") from None

    async def _upload_file(self, path: str, size: int) -> None:
        """The file is named by its digest."""
        digest = hashlib.sha256()
        if stat.S_ISREG((info := os.lstat(path)).st_mode) and info.st_size == size:
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                for _ in range(_parts(size)):
                    digest.update(part := file.read(PART))
                    await self._put(part)
        if digest.hexdigest() != os.path.basename(path):
            raise Refused("an attachment was altered before it could leave")

    async def _get(self, size: int) -> bytes:
        try:
            return self._box.decrypt(await self._server.get(name := self._name(), min(PART, size) + _BOXING))
        except (ObjectLost, CryptoError):
            await self._server.delete(self._me, [name])  # Or the sender would take it for stored.
            raise amq.AmqError("the server lost or damaged a part of it", "object_lost") from None

    async def download(self, size: int, sha256: str, path: str = "") -> bytes:
        """Into a file, after the whole parts that an earlier try has left there; without a `path`, into memory."""
        digest, parts = hashlib.sha256(), []
        kept = await asyncio.to_thread(_resume, path, _parts(size) - 1, digest.update) if path else 0
        self._next += kept
        for start in range(kept * PART, size or 1, PART):
            digest.update(part := await self._get(size - start))
            if path:
                await asyncio.to_thread(layer.append_file, path, part, keep=start)
            else:
                parts.append(part)
        if digest.hexdigest() != sha256:  # Whole parts were swapped, or left from a try with a damaged file.
            await self.delete()
            raise amq.AmqError("its parts on the server do not match its digest", "object_damaged")
        return b"".join(parts)

    async def delete(self) -> None:
        await self._server.delete(
            self._me, [f"{self.stem}-{number}" for number in range(min(self._mail.objects, 10_000))]
        )
