"""Find what crashes leave behind. Layers' directories are never entered."""

from __future__ import annotations

import os
import time

from amq.base import fs
from amq.base.errors import AmqError
from amq.mail.mailbox import boxes, dlq
from amq.queue import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator


def _older(paths: Iterable[str], seconds: float) -> list[str]:
    old = []
    for path in paths:
        try:
            if os.lstat(path).st_mtime < time.time() - seconds:
                old.append(path)
        except FileNotFoundError:
            pass  # Its writer has just finished with it.
    return sorted(old)


def _drafts(top: str) -> Iterator[str]:
    """Unfinished writes below a directory. The `.wake` files of Go AMQ's waker are its own business."""
    for directory, subdirectories, names in os.walk(top):
        subdirectories[:] = [
            name for name in subdirectories if not name.startswith(".wake") and (directory, name) != (top, "extensions")
        ]
        staging = directory in (f"{top}/inbox/tmp", f"{top}/dlq/tmp")
        for name in names:
            if not name.startswith(".wake") and (staging or (name[0] == "." and ".tmp-" in name)):
                yield f"{directory}/{name}"


def _staged_retries(mailbox_dir: str) -> set[str]:
    """The copies that a `dlq retry` which was cut short has staged. Only with its copy can a second retry finish it."""
    try:
        letters = dlq.letters(mailbox_dir, lambda _: None)  # `amq dlq list` warns of those that cannot be read.
        unfinished = [letter for letter in letters if letter.state in ("pending", "indeterminate")]
        tmp = boxes.directory(mailbox_dir, "inbox/tmp") if unfinished else ""
        staged = [f"{tmp}/{name}" for name in os.listdir(tmp)] if tmp else []
    except (AmqError, OSError):
        return set()  # `amq doctor` reports the mailbox, and no retry works until it is mended.
    names = [letter.fields["original_file"][:48] for letter in unfinished]  # A draft's name has that much at least.
    return {path for path in staged if any(name in os.path.basename(path) for name in names)}


def temporary(root: str, older_than: float) -> list[str]:
    tops = [layout.mailbox(root, handle) for handle in layout.handles(root)]
    needed = {path for mailbox_dir in tops for path in _staged_retries(mailbox_dir)}
    tops += [top for name in ("attachments", "archive") if fs.is_dir(top := f"{root}/meta/{name}")]
    return _older((path for top in tops for path in _drafts(top) if path not in needed), older_than)


def quarantined(root: str, older_than: float = float("-inf")) -> list[str]:
    """Files that Go AMQ's waker has set aside."""
    paths = []
    for handle in layout.handles(root):
        mailbox_dir = layout.mailbox(root, handle)
        names = (name for name in os.listdir(mailbox_dir) if name.startswith(".wake") and ".quarantined." in name)
        paths += [f"{mailbox_dir}/{name}" for name in names]
    return _older((path for path in paths if not fs.is_dir(path)), older_than)


def launch_journal(root: str) -> list[str]:
    path = f"{root}/meta/launch/journal.json"
    return [path] if fs.is_dir(f"{root}/meta") and fs.is_dir(f"{root}/meta/launch") and fs.exists(path) else []
