"""The mail that amq writes by itself, and its header keys. `message.mail_type` tells it from all other mail."""

from __future__ import annotations

from amq.base import message
from amq.base.errors import AmqError, describe
from amq.mail.draft import Draft
from amq.mail.mailbox import marks
from amq.mail.send import composing, routing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.address import Address
    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.mail.mailbox.marks import Mark
    from amq.queue.roots import Root


class CancelNotice:
    """Tells a recipient to stop work on the message with the id `about`."""

    def __init__(self, about: str, replaced_by: str | None = None) -> None:
        self.about = about
        self.replaced_by = replaced_by

    def header_keys(self) -> Json:
        return {"cancels": self.about, "replaced_by": self.replaced_by}


class MarkNotice:
    """Tells an asker on another host, who cannot read it, of the mark on its request with the id `about`."""

    def __init__(self, about: str, mark: Mark) -> None:
        self.about = about
        self.mark = mark

    def header_keys(self) -> Json:
        return {"mark": self.mark | {"id": self.about}}


def tell_to_stop(root: Root, me: str, recipient: Address, original: Message, copy_id: str, mark: Mark) -> None:
    """Send a `CancelNotice`, once, to a recipient who may be working on its copy of a message. `mark` says why."""
    what = f"was passed on to {mark.get('to')}" if mark["fate"] == "forwarded" else "is cancelled"
    words = f"{copy_id} {what}. Stop any work on it; it needs no answer."
    if reason := mark.get("reason"):
        words += f"\n\n{reason}"
    draft = Draft(
        subject=f"Cancelled: {original.subject or copy_id}"[:200],
        thread=original.thread,
        kind="status",
        priority="urgent",
        key=f"cancel {copy_id} {recipient.handle}",
    ).with_body(words.encode())
    draft.more = CancelNotice(copy_id, mark.get("replaced_by")).header_keys()
    draft.only_relays = not (original.by_person and copy_id == original.id)  # Or it quotes an agent's subject or id.
    try:
        composing.send(routing.locate(routing.Route(root, me, [recipient])), draft)
    except (AmqError, OSError) as error:
        cause = describe(error).removeprefix("nothing was sent: ")  # True of the notice, but not of the whole command.
        raise AmqError(f"the notice to stop work was not sent: {cause}", getattr(error, "code", "io_error")) from None


def parse(header: Json) -> CancelNotice | MarkNotice | None:
    """None for other mail, and for a notice that does not name a message."""
    if message.mail_type(header) != "notice":
        return None
    if "mark" in header:
        mark = header["mark"]
        is_usable = isinstance(mark, dict) and _is_id(mark.get("id"))
        return MarkNotice(mark["id"], marks.checked(mark)) if is_usable else None
    return CancelNotice(header["cancels"], header.get("replaced_by")) if _is_id(header["cancels"]) else None


def _is_id(value: object) -> bool:
    return isinstance(value, str) and message.is_id(value)
