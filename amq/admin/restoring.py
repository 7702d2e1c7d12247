"""Put the files of an archive back into its root."""

from __future__ import annotations

import os
from collections.abc import Container
from dataclasses import dataclass
from typing import IO

from amq.admin import archive, keeping, tarball
from amq.base import fs, message, text
from amq.base.errors import AmqError, NotFoundError, describe
from amq.base.message import Corrupt, Message
from amq.mail.attachments import STORE
from amq.queue import layout
from amq.queue.roots import Root
from amq.requests import store
from amq.requests.correspondence import Correspondence

_BATCH = 256  # Files restored for each flush of the drive.


@dataclass
class Restored:
    """Numbers of files."""

    restored: int = 0
    already_present: int = 0


def _header_of(path: str, content: IO[bytes]) -> Message | None:
    """None for a file that is no message, such as a receipt. The content is left at its start."""
    if not path.endswith(".md"):
        return None
    try:
        mail = message.parse(content.read(2 * message.MAX_HEADER), os.path.basename(path))
    except Corrupt:
        return None  # It is restored as it is, and whoever reads it is told.
    finally:
        content.seek(0)
    return Message(mail.header, b"", mail._name, 0)


def _handle_of(path: str) -> str:
    return path.split("/")[1]


def _check(root: Root, file: str) -> dict[str, Message]:
    """Raises AmqError unless all of the archive can be restored. Returns the requests in it, by path."""
    if not os.path.isfile(file):
        raise NotFoundError(f"{file} is not a file; archives are in {root.path}/{archive.HOME}")
    requests = {}
    for path, content in tarball.members(root.ctx, file, root.session, "Checking"):
        if (mail := _header_of(path, content)) and mail.is_request:
            requests[path] = mail
        target = f"{root.path}/{path}"
        # A receipt that has been written again since is as good as the old one.
        if fs.exists(target) and not path.endswith(".json") and not tarball.same_content(content, target):
            raise AmqError(f"{target} differs from its copy in the archive, so nothing was restored; move it away")
    return requests


def _seemingly_open(root: Root, requests: dict[str, Message]) -> set[tuple[str, str]]:
    """The handle and the id of each of these requests that its mailbox has no answer to."""
    histories = {handle: Correspondence(root, handle) for handle in set(map(_handle_of, requests))}
    unanswered = set()
    for path, mail in requests.items():
        history = histories[_handle_of(path)]
        try:
            if "/outbox/" in path:
                copies = [first.last for first in store.of_sent(history, mail)]
            else:
                copies = [store.StoredRequest(history, mail, history.me, root.path, as_recipient=True)]
            if any(copy.is_open for copy in copies):
                unanswered.add((history.me, mail.id))
        except (AmqError, OSError):
            continue  # Its recipient is out of reach, so nothing lists it as open either.
    return unanswered


def _replies_in(root: Root, file: str, unanswered: set[tuple[str, str]]) -> set[str]:
    """The paths of the archive's replies to these requests, and of their attachments."""
    paths = set()
    try:
        for path, content in tarball.members(root.ctx, file, root.session, "Looking for answers"):
            mail = _header_of(path, content)
            if mail and any((_handle_of(path), ref) in unanswered for ref in mail.refs):
                paths |= {path, *(f"{STORE}/{digest}" for digest in keeping.digests_of([mail]))}
    except (AmqError, OSError) as error:
        root.ctx.warn(f"the answer to a restored request may be in an archive that cannot be read: {describe(error)}")
        return set()
    return paths


def _restore_answers(root: Root, file: str, requests: dict[str, Message], counts: Restored) -> None:
    """1.0.0 and 1.1.0 could put a request into one archive, and its answer into a later one."""
    home = f"{root.path}/{archive.HOME}"
    if not fs.is_dir(home):
        return
    others = [
        f"{home}/{name}" for name in sorted(os.listdir(home)) if name.startswith("mail-") and name.endswith(".tar")
    ]
    others = [other for other in others if os.path.isfile(other) and not os.path.samefile(other, file)]
    if others and (unanswered := _seemingly_open(root, requests)):
        for other in others:
            if replies := _replies_in(root, other, unanswered):
                _put_back(root, other, counts, only=replies)


def restore(root: Root, file: str) -> Restored:
    """Nothing is written unless all of the archive can be, and nothing is replaced."""
    requests, counts = _check(root, file), Restored()
    try:
        _put_back(root, file, counts)
        _restore_answers(root, file, requests, counts)
    except (AmqError, OSError) as error:
        done = f"the restore stopped after {text.count(counts.restored, 'file')}, and can be run again"
        raise AmqError(f"{done}: {describe(error)}", "partial") from None
    return counts


def _put_back(root: Root, file: str, counts: Restored, only: Container[str] | None = None) -> None:
    directories = set()
    drafts: dict[str, str] = {}  # By the path that each is to have.

    def publish_drafts() -> None:
        fs.end_batch(root.path)  # Makes them durable.
        for target in list(drafts):
            fs.publish(drafts[target], target)
            fs.discard(drafts.pop(target))
            counts.restored += 1

    with fs.Lock(layout.make_box(root.path, STORE), patience=fs.LONG_PATIENCE, shared=True):
        try:
            for path, content in tarball.members(root.ctx, file, root.session, "Restoring"):
                if only is not None and path not in only:
                    continue
                directories.add(directory := layout.make_box(root.path, os.path.dirname(path)))
                if (target := f"{root.path}/{path}") in drafts or fs.exists(target):
                    counts.already_present += 1
                    continue
                drafts[target] = fs.draft_name(directory, "restored")
                fs.create(drafts[target], tarball.blocks(content), batch=True)
                if len(drafts) == _BATCH:
                    publish_drafts()
            publish_drafts()
        finally:
            for draft in drafts.values():
                fs.discard(draft)
    for directory in directories:
        fs.sync_dir(directory, batch=True)
    fs.end_batch(root.path)
