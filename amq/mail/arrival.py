"""Deliver mail that was composed on another host, byte for byte. A layer that carries mail calls this.

On one machine, a sender cancels mail by writing into its recipient's mailbox, and reads there what has become of a
request. Between hosts both travel as mail: see `amq.mail.notices`. Such notices are meant for amq, so they are acted
on here, and their reader is spared them.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from amq.base import fs, message, text
from amq.base.address import Address
from amq.base.errors import AmqError, NotFoundError, UsageError
from amq.base.message import id_of
from amq.mail import delivery, notices
from amq.mail.mailbox import boxes, holding, marks, receipts, tracking
from amq.mail.resident import in_others_names
from amq.queue import layout

if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.mail.mailbox.marks import Mark
    from amq.queue.roots import Root

_MAX_ID = 128  # Bytes. The name of a receipt contains the id, and must fit in 255.


def file_name(message_id: str) -> str:
    """The name of the file for an id that comes from outside. Raises UsageError if it cannot have one."""
    is_plain = message_id.isprintable() and message_id == message_id.strip()
    if not (is_plain and message.is_id(message_id) and len(message_id.encode()) <= _MAX_ID):
        raise UsageError(f'"{message_id[:_MAX_ID]}" cannot be the id of a message')
    return f"{message_id}.md"


def deliver(root: Root, handle: str, mail: Mapping[str, bytes], attachments: Sequence[str]) -> list[str]:
    """Deliver each message, given by its id, unless the mailbox has had that id before.

    Returns the ids that were left out because a different message has them.
    """
    files = {file_name(message_id): data for message_id, data in mail.items()}
    if any(len(data) > message.MAX_SIZE for data in files.values()):
        raise message.too_large()
    if layout.missing_dirs(root.path, handle):
        raise NotFoundError(f'"{handle}" has no complete mailbox in {root.path}; check the handle')
    mailbox_dir = layout.mailbox(root.path, handle)
    clashes: list[str] = []

    def not_yet_delivered() -> list[str]:
        known = _known_names(mailbox_dir, set(files))
        clashes.extend(id_of(name) for name in known if _content(mailbox_dir, name) != files[name])
        return [name for name in files if name not in known]

    with ExitStack() as stack:
        if attachments:
            from amq.mail.attachments import Parcel

            parcel = stack.enter_context(Parcel(root.ctx, root.path, attachments))
            parcel.stage()
            parcel.commit()
        _withdraw_what_needs_no_reader(root, mailbox_dir, files)
        delivery.put_many(f"{mailbox_dir}/inbox", files, not_yet_delivered)
    return clashes


def _known_names(mailbox_dir: str, names: set[str]) -> set[str]:
    """Those of the names that the mailbox has, or has a trace of. The caller has the mailbox lock."""
    known = {name for name in names if fs.exists(f"{mailbox_dir}/inbox/new/{name}")}
    known |= names & {entry.name for entry in boxes.held(mailbox_dir)}
    for name in names - known:
        traces = [f"{mailbox_dir}/inbox/cur/{name}", f"{mailbox_dir}/{boxes.WITHDRAWN}/{name}"]
        traces += [receipts.path_of(mailbox_dir, id_of(name), stage) for stage in message.RECEIPT_STAGES]
        if any(os.access(path, os.F_OK, follow_symlinks=False) for path in traces):
            known.add(name)
    return known


def _content(mailbox_dir: str, name: str) -> bytes | None:
    # `held` comes twice, because a reader may take the message, and then lease it, while we look.
    for box in ("new", "held", "held", "cur", boxes.WITHDRAWN):
        try:
            if located := boxes.locate(mailbox_dir, name, (box,)):
                _, path = located
                return fs.read(path, message.MAX_SIZE)
        except (FileNotFoundError, fs.TooLarge):
            continue  # It has moved on to the next box, or is too large to be the same message.
    return None


def _withdraw_what_needs_no_reader(root: Root, mailbox_dir: str, files: dict[str, bytes]) -> None:
    """Act on the notices. They go straight into `inbox/withdrawn`, as does mail that was cancelled on its way."""
    names = [name for name, data in files.items() if _apply_notice(root, mailbox_dir, name, data)]
    names += [name for name, data in files.items() if _was_cancelled_on_its_way(mailbox_dir, name, data)]
    for name in names:
        fs.replace(f"{layout.make_box(mailbox_dir, boxes.WITHDRAWN)}/{name}", files[name])


def _apply_notice(root: Root, mailbox_dir: str, name: str, data: bytes) -> bool:
    """Act on a message if it is a new notice. True if its recipient then need not see it."""
    if not (b'"cancels"' in data or b'"mark"' in data):  # This saves parsing nearly all mail.
        return False
    header = message.header_of(data)
    if not header.get("from_project") or tracking.state(mailbox_dir, name) != "missing":
        return False
    notice = notices.parse(header)
    if notice is None or len(notice.about.encode()) > _MAX_ID:
        return False
    if isinstance(notice, notices.MarkNotice):
        return _copy_mark(root, header, notice)
    return _apply_cancel(root, mailbox_dir, header, notice)


def _copy_mark(root: Root, header: Json, notice: notices.MarkNotice) -> bool:
    """Copy a mark into the stand-in for its sender's mailbox, since a sender can speak only for its own mail."""
    project = header["from_project"]
    if "/" in project or "\0" in project or project.startswith("."):
        return False
    # The path is not taken from the root's peers: a long-running caller may have read them before this link was made.
    base = f"{root.base}/{layout.REMOTE}/{project}"
    session = Address.parse(header.get("reply_to", ""), project=project).session
    if not layout.is_stand_in(base) or (session and not text.is_name(session)):
        return False
    mailbox_dir = layout.mailbox(layout.root_in(base, session), header["from"])
    if not boxes.directory(mailbox_dir, "inbox"):
        return False
    with fs.Lock(f"{mailbox_dir}/inbox"):
        marks.add(mailbox_dir, f"{notice.about}.md", notice.mark)
    return True


def _apply_cancel(root: Root, mailbox_dir: str, header: Json, notice: notices.CancelNotice) -> bool:
    """Cancel the message that a notice names, if both have one author. True if its reader need not see the notice."""
    name, canceller = f"{notice.about}.md", message.author(header)
    mark: Mark = {"fate": "cancelled", "by": canceller}
    if tracking.state(mailbox_dir, name) == "missing":  # The notice has overtaken the message.
        holding.call_off(mailbox_dir, name, mark)
        return True
    try:
        _, original = boxes.fetch(mailbox_dir, name, boxes.RECEIVED_AND_WITHDRAWN)
    except AmqError:
        return False  # It is archived or dead, so its author cannot be checked. The recipient gets the notice.
    if message.author(original.header) != canceller:
        return False
    whole_mark, is_withdrawn = holding.call_off(mailbox_dir, name, mark)
    _cancel_copies(root, os.path.basename(mailbox_dir), original, whole_mark, mark)
    return is_withdrawn or bool(notice.replaced_by and not original.is_request)


def _copies_in_this_project(mark: Mark) -> list[marks.Copy]:
    copies = [marks.moved_to(mark), *marks.shared_with(mark)]
    return [copy for copy in copies if copy and not copy.recipient.project]


def _cancel_copies(root: Root, forwarder: str, original: Message, its_mark: Mark, cancel: Mark) -> None:
    """Follow a message wherever it was forwarded on this host. Its sender may not have known of that."""
    to_visit, visited = _copies_in_this_project(its_mark), set()
    while to_visit:
        copy = to_visit.pop()
        recipient = copy.recipient
        mailbox_dir = layout.mailbox(layout.root_in(root.base, recipient.session), recipient.handle)
        if copy.as_line() in visited or not boxes.directory(mailbox_dir, "new"):
            continue
        visited.add(copy.as_line())
        mark, is_withdrawn = holding.call_off(mailbox_dir, f"{copy.id}.md", cancel)
        to_visit += _copies_in_this_project(mark)
        if mark["fate"] == "cancelled" and not is_withdrawn:
            notices.tell_to_stop(in_others_names(root), forwarder, recipient, original, copy.id, mark)


def _was_cancelled_on_its_way(mailbox_dir: str, name: str, data: bytes) -> bool:
    mark = marks.read(mailbox_dir, name)
    if mark.get("fate") != "cancelled" or tracking.state(mailbox_dir, name) != "missing":
        return False
    if mark.get("by") == message.author(message.header_of(data)):
        return True
    fs.remove(marks.path_of(mailbox_dir, name))  # Nobody can cancel another's mail.
    return False
