"""Mail from another host that is meant for amq: a cancel, which this end decides on, and news of a mark there."""

from __future__ import annotations

from amq.base import fs, message, text
from amq.base.errors import AmqError
from amq.mail.mailbox import boxes, holding, marks, tracking
from amq.queue import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.queue.roots import Root


def _file_of(cited: object) -> str:
    return f"{cited}.md" if isinstance(cited, str) and message.is_id(cited) and len(cited.encode()) <= 128 else ""


def _take_mark(root: Root, header: Json) -> bool:
    """Note it in the stand-in for its sender's mailbox, the only one that it can speak for."""
    mark, project = header["mark"], header["from_project"]
    # Not by the root's peers: a bridge runs for long, and may have been linked since it read them.
    base = (
        f"{root.base}/{layout.REMOTE}/{project}"
        if "/" not in project and "\0" not in project and project[0] != "."
        else ""
    )
    session = header.get("reply_to", "").partition("@")[2]
    name = isinstance(mark, dict) and _file_of(mark.get("id"))
    if not (name and base and layout.is_stand_in(base) and (not session or text.is_name(session))):
        return False
    mailbox_dir = layout.mailbox(f"{base}/{session}".rstrip("/"), header["from"])
    if not boxes.directory(mailbox_dir, "inbox"):
        return False
    with fs.Lock(f"{mailbox_dir}/inbox"):
        marks.add(mailbox_dir, name, marks.checked(mark))
    return True


def _take_cancel(mailbox_dir: str, header: Json) -> bool:
    """True if the recipient need not see the notice."""
    if not (name := _file_of(header["cancels"])):
        return False
    facts: marks.Mark = {"fate": "cancelled", "by": message.author(header)}
    if tracking.state(mailbox_dir, name) == "missing":  # The notice has overtaken it.
        holding.call_off(mailbox_dir, name, facts)
        return True
    try:
        original = boxes.fetch(mailbox_dir, name, ("new", "held", "cur", boxes.WITHDRAWN))[1].header
    except AmqError:
        return False  # Archived or dead, so its author cannot be checked.
    if message.author(original) != facts["by"]:
        return False
    is_withdrawn = holding.call_off(mailbox_dir, name, facts)[1]
    return is_withdrawn or bool(header.get("replaced_by") and not message.is_request(original))


def _is_cancelled(mailbox_dir: str, name: str, data: bytes) -> bool:
    mark = marks.read(mailbox_dir, name)
    if mark.get("fate") != "cancelled" or tracking.state(mailbox_dir, name) != "missing":
        return False
    if mark.get("by") == message.author(message.header_of(data)):
        return True
    fs.remove(marks.path_of(mailbox_dir, name))  # Nobody can cancel another's mail.
    return False


def _is_absorbed(root: Root, mailbox_dir: str, name: str, data: bytes) -> bool:
    header = message.header_of(data) if b'"cancels"' in data or b'"mark"' in data else {}
    if not header.get("from_project") or tracking.state(mailbox_dir, name) != "missing":
        return False
    return _take_mark(root, header) if "mark" in header else "cancels" in header and _take_cancel(mailbox_dir, header)


def absorb(root: Root, mailbox_dir: str, files: dict[str, bytes]) -> None:
    """Act on such mail, and put it, and mail that has been cancelled on its way, straight into `inbox/withdrawn`."""
    unseen = [name for name, data in files.items() if _is_absorbed(root, mailbox_dir, name, data)]
    unseen += [name for name, data in files.items() if _is_cancelled(mailbox_dir, name, data)]
    for name in unseen:
        fs.replace(f"{layout.make_box(mailbox_dir, boxes.WITHDRAWN)}/{name}", files[name])
