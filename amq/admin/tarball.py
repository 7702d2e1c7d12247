"""The archive file: a plain tar of paths relative to a root, after a first member that counts and digests them."""

from __future__ import annotations

import errno
import hashlib
import os
import re
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

from amq.base import codec, fs
from amq.base.errors import AmqError
from amq.queue.context import Context

INDEX = "amq-archive.json"
_MEMBER = re.compile(
    r"meta/attachments/[0-9a-f]{64}"
    r"|agents/[a-z0-9_-]+/(?:inbox/cur|inbox/withdrawn|outbox/sent)/[^./\0][^/\0]*\.md"
    r"|agents/[a-z0-9_-]+/(?:receipts|inbox/attempts)/[^./\0][^/\0]*\.json"
)


def _header(name: str, size: int, modified: float) -> bytes:
    info = tarfile.TarInfo(name)
    info.size, info.mtime, info.mode = size, int(modified), 0o600
    return info.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")


def _member_digest(path: str, content: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256(path.encode(errors="surrogateescape") + b"\0")
    for chunk in content:
        digest.update(chunk)
    return digest.digest()


def pack(root: str, session: str, paths: Sequence[str]) -> Iterator[bytes]:
    """The bytes of an archive of these files, piece by piece."""
    digest = hashlib.sha256()
    for path in paths:
        digest.update(_member_digest(path, fs.chunks(f"{root}/{path}")))
    index = codec.dumps({"version": 1, "session": session, "files": len(paths), "sha256": digest.hexdigest()}) + b"\n"
    yield _header(INDEX, len(index), 0) + index + bytes(-len(index) % 512)
    for path in paths:
        info = os.lstat(f"{root}/{path}")
        yield _header(path, info.st_size, info.st_mtime)
        yield from fs.chunks(f"{root}/{path}")
        yield bytes(-info.st_size % 512)
    yield bytes(1024)  # Two empty blocks end a tar file.


def blocks(content: IO[bytes]) -> Iterator[bytes]:
    while block := content.read(fs.CHUNK):
        yield block


def same_content(content: IO[bytes], path: str) -> bool:
    return all(content.read(len(chunk)) == chunk for chunk in fs.chunks(path)) and not content.read(1)


def members(ctx: Context, file: str, session: str, doing: str) -> Iterator[tuple[str, IO[bytes]]]:
    """Each path with its content. Raises AmqError, at the latest after the last, unless the archive is whole."""

    def refuse(problem: object) -> AmqError:
        return AmqError(
            f"{file} is not a usable amq archive: {problem}; check the path, or use another copy", "bad_archive"
        )

    try:
        with tarfile.open(file, encoding="utf-8") as tar:
            first = tar.next()
            head = tar.extractfile(first) if first and first.name == INDEX and first.isreg() else None
            index = codec.loads(head.read(4096)) if head else None
            if not (isinstance(index, dict) and index.get("version") == 1 and type(index.get("files")) is int):
                raise refuse(f"it does not start with {INDEX}, version 1")
            if index.get("session") != session:
                where = f"session {index['session']}" if index.get("session") else "a base root"
                raise AmqError(f"{file} holds the mail of {where}; name that with --root", "bad_archive")
            count, digest = 0, hashlib.sha256()
            for info in ctx.track(iter(tar.next, None), doing, index["files"], lambda _: 1):
                tar.members.clear()  # type: ignore[attr-defined]  # Or memory grows with the archive.
                content = tar.extractfile(info) if info.isreg() and _MEMBER.fullmatch(info.name) else None
                if content is None:
                    raise refuse(f'"{info.name}" is not mail')
                count += 1
                digest.update(_member_digest(info.name, blocks(content)))  # Fails if the file is cut short here.
                content.seek(0)
                yield info.name, content
            if count != index["files"]:
                raise refuse(f"it has {count:,} of its {index['files']:,} files")
            has_no_digest = index.keys() == {"version", "session", "files"}  # As 1.0.0 wrote them.
            if not has_no_digest and index.get("sha256") != digest.hexdigest():
                raise refuse("it has been altered since it was made")
    except AmqError:
        raise
    except Exception as error:  # tarfile passes on what its decompressors and a wild size raise.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise refuse("it is damaged, cut short, or not a tar file") from None
