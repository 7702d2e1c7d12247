"""Find the patch that a message carries."""

from __future__ import annotations

from amq.base import message
from amq.base.errors import AmqError
from amq.mail import attachments

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.message import Message


def path_of(root: str, mail: Message) -> str:
    """Where the patch's checked bytes are, in a root that has the files of a message with `patch_facts`."""
    try:
        return attachments.verified(root, mail.attachments[0])[1]
    except AmqError as error:
        raise AmqError(f"the patch of {message.short(mail.id)} cannot be read: {error}", "bad_attachment") from None
