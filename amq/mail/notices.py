"""The mail that amq writes by itself, and its header keys. `message.mail_type` tells it from all other mail."""

from __future__ import annotations

from amq.base import message
from amq.mail.mailbox import marks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.mail.mailbox.marks import Mark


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
