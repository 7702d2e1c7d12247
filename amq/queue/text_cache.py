"""The caches that hold what people and agents wrote, such as the search index.

They lie in the queue, so that deleting the queue deletes them too. Sandboxed agents can write there, so what is read
back is data that may be forged, like mail itself: it is never unmarshalled, and no link in its place is followed.
"""

from __future__ import annotations

import os
import time

from amq.base import cache, fs
from amq.base.errors import AmqError
from amq.queue import layout
from amq.queue.context import user_dir

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

FOLDER = "meta/cache"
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
    user_cache = user_dir("cache")
    for directory, prefixes in ((user_cache, ("index-",)), (f"{user_cache}/memos", ("decisions-", "glance-1-"))):
        if os.access(directory, os.R_OK) and os.path.isdir(directory):
            for name in os.listdir(directory):
                if name.startswith(prefixes):
                    fs.discard(f"{directory}/{name}")


def forget(base: str) -> None:
    """For whoever deletes mail. The index cannot drop single words, so it starts afresh."""
    if directory := _existing(base):
        for name in os.listdir(directory):
            fs.discard(f"{directory}/{name}")


def load(base: str, name: str, about: bytes) -> bytes | None:
    """What `save` has kept under this name, if it is sound and about the same thing."""
    try:
        directory = _existing(base)
        return cache.unpack(fs.read(f"{directory}/{name}", cache.LARGEST), about) if directory else None
    except OSError:
        return None  # The files have the same answer.


def save(base: str, name: str, about: bytes, value: bytes) -> None:
    try:
        fs.replace(f"{folder(base)}/{name}", cache.pack(value, about), sync=False)
    except (AmqError, OSError):
        pass  # A queue that cannot be written is only slower.


def remembered(base: str, name: str, files: Sequence[str], compute: Callable[[], bytes]) -> bytes:
    """What `compute` makes of these files. If that took long, it is not called again while they are unchanged."""
    stamp = cache.stamp(files)
    if not stamp:
        return compute()
    about = os.fsencode("\0".join(files))
    head = f"{stamp}\n".encode()
    kept = load(base, name, about)
    if kept is not None and kept.startswith(head):
        return kept[len(head) :]
    began = time.thread_time()
    value = compute()
    if time.thread_time() - began > _WORTH_KEEPING:
        save(base, name, about, head + value)
    return value
