"""Deliver mail that was composed elsewhere, byte for byte."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from amq.base import fs, message
from amq.base.errors import NotFoundError, UsageError
from amq.base.message import id_of
from amq.mail.mailbox import boxes, delivery, receipts
from amq.mail.send import absorbing
from amq.queue import layout
from amq.queue.roots import Root


def file_name(message_id: str) -> str:
    """For an id from outside. The name of its receipt must fit in 255 bytes too."""
    plain = message_id.isprintable() and message_id == message_id.strip()
    if not (plain and message.is_id(message_id) and len(message_id.encode()) <= 128):
        raise UsageError(f'"{message_id[:128]}" cannot be the id of a message')
    return f"{message_id}.md"


def deliver(root: Root, handle: str, mail: Mapping[str, bytes], attachments: Sequence[str]) -> list[str]:
    """Returns the ids that other mail has taken. Those are left out, as is mail that is already there."""
    files = {file_name(message_id): data for message_id, data in mail.items()}
    if any(len(data) > message.MAX_SIZE for data in files.values()):
        raise message.too_large()
    if layout.missing_dirs(root.path, handle):
        raise NotFoundError(f'"{handle}" has no complete mailbox in {root.path}; check the handle')
    mailbox_dir = layout.mailbox(root.path, handle)
    taken: list[str] = []

    def admit() -> list[str]:
        found = {name for name in files if fs.exists(f"{mailbox_dir}/inbox/new/{name}")}
        found |= files.keys() & {entry.name for entry in boxes.held(mailbox_dir)}
        for name in files.keys() - found:
            traces = (
                f"{mailbox_dir}/inbox/cur/{name}",
                f"{mailbox_dir}/{boxes.WITHDRAWN}/{name}",
                *(receipts.path_of(mailbox_dir, id_of(name), s) for s in message.RECEIPT_STAGES),
            )
            if any(os.access(path, os.F_OK, follow_symlinks=False) for path in traces):
                found.add(name)
        taken.extend(id_of(name) for name in found if _content(mailbox_dir, name) != files[name])
        return [name for name in files if name not in found]

    with ExitStack() as stack:
        if attachments:
            from amq.mail.attachments import Parcel

            parcel = stack.enter_context(Parcel(root.ctx, root.path, attachments))
            parcel.stage()
            parcel.commit()
        absorbing.absorb(root, mailbox_dir, files)
        delivery.put_many(f"{mailbox_dir}/inbox", files, admit)
    return taken


def _content(mailbox_dir: str, name: str) -> bytes | None:
    # A reader may take it, and then lease it, while we look.
    for box in ("new", "held", "held", "cur", boxes.WITHDRAWN):
        try:
            if found := boxes.locate(mailbox_dir, name, (box,)):
                return fs.read(found[1], message.MAX_SIZE)
        except (FileNotFoundError, fs.TooLarge):
            continue
    return None
