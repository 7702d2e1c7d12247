"""Which of a message's attachments is its patch."""

from __future__ import annotations

from amq.base.errors import AmqError, NotFoundError
from amq.mail import attachments
from amq.mail.mailbox import attachment_names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.base.message import Message

NAME = "changes.patch"


def entry_of(mail: Message) -> Json | None:
    """The patch's entry among the attachments, or None if the message has no patch.

    It is the file that a reader gets as changes.patch. A header whose digest points to another file has no patch, or
    else a sender could show one change and have another approved.
    """
    facts = mail.context.get("git")
    if not isinstance(facts, dict):
        return None
    for entry in mail.attachments:
        if attachment_names.safe(entry["name"], entry["sha256"]).casefold() == NAME:
            return entry if (entry["name"], entry["sha256"]) == (NAME, facts.get("digest")) else None
    return None


def path_of(root: str, mail: Message) -> str:
    """Where the patch's checked bytes are, in a root that has the message."""
    entry = entry_of(mail)
    if entry is None:
        raise NotFoundError(f"{mail.id} has no patch")
    try:
        return attachments.verified(root, entry)[1]
    except AmqError as error:
        raise AmqError(f"the patch of {mail.id} cannot be read: {error}", "bad_attachment") from None
