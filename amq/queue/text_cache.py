"""The caches that hold what people and agents wrote: the search index, and the decisions in force.

They lie in the queue, so that deleting the queue deletes them too. Sandboxed agents can write there, so what is read
back is data that may be forged, like mail itself: it is never unmarshalled, and no link in its place is followed.
"""

from __future__ import annotations

import os
import time
import zlib

from amq.base import fs
from amq.base.errors import AmqError
from amq.queue import layout, memo, roots

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

FOLDER = "meta/cache"
_LARGEST = 1 << 28
_WORTH_KEEPING = 0.005  # Seconds of work.


def _existing(base: str) -> str:
    """The folder, or "" if there is none."""
    return f"{base}/{FOLDER}" if fs.is_dir(f"{base}/meta") and fs.is_dir(f"{base}/{FOLDER}") else ""


def folder(base: str) -> str:
    """The folder, made if need be. Raises OSError or AmqError where there can be none."""
    # What another user left here, as under sudo, the queue's owner could neither update nor delete.
    if os.stat(base).st_uid != os.geteuid() or not layout.is_initialized(base):
        raise PermissionError(base)
    if not _existing(base):
        layout.make_box(base, FOLDER)
        _delete_copies_outside_queues()
    return f"{base}/{FOLDER}"


def _delete_copies_outside_queues() -> None:
    """Up to 1.1.0 these caches were in the user's folder, where they outlived the mail."""
    cache = roots.user_dir("cache")
    for directory, prefixes in ((cache, ("index-",)), (f"{cache}/memos", ("decisions-", "glance-1-"))):
        if os.access(directory, os.R_OK) and os.path.isdir(directory):
            for name in os.listdir(directory):
                if name.startswith(prefixes):
                    fs.discard(f"{directory}/{name}")


def forget(base: str) -> None:
    """For whoever deletes mail. The index cannot drop single words, so it starts afresh."""
    if directory := _existing(base):
        for name in os.listdir(directory):
            fs.discard(f"{directory}/{name}")


def remembered(base: str, name: str, files: Sequence[str], work_out: Callable[[], bytes]) -> bytes:
    """What `work_out` makes of these files. It is not asked again while they are unchanged."""
    stamp = memo.stamp(files)

    def proof(value: bytes) -> bytes:
        return f"{stamp} {zlib.crc32(value, zlib.crc32(os.fsencode(' '.join(files))))}".encode()

    try:
        kept = fs.read(f"{directory}/{name}", _LARGEST) if stamp and (directory := _existing(base)) else b""
    except OSError:
        kept = b""  # The files have the same answer.
    head, _, value = kept.partition(b"\n")
    if head == proof(value):
        return value
    began, value = time.thread_time(), work_out()
    if stamp and time.thread_time() - began > _WORTH_KEEPING:
        try:
            fs.replace(f"{folder(base)}/{name}", proof(value) + b"\n" + value, sync=False)
        except (AmqError, OSError):
            pass  # A queue that cannot be written is only slower.
    return value
