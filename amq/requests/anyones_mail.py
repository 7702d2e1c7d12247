"""Look at anyone's message in the tree, and at its files. It needs no handle, and marks nothing as read."""

from __future__ import annotations

from typing import TYPE_CHECKING

from amq.base.errors import NotFoundError
from amq.mail import attachments
from amq.mail.mailbox import boxes
from amq.requests import finding

if TYPE_CHECKING:
    from amq.base.message import Message
    from amq.mail.caller import Caller


def find(caller: Caller, id: str, session: str | None = None) -> tuple[str, Message]:
    """The path of a root that has the message's attachments, and the message. It is found as `status` finds it."""
    root = caller.fresh_root() if session is None else caller.root(session)
    copies = finding.copies_of(root, caller.me_if_known(), id, whole_tree=session is None)
    mail, roots = copies[0].message, [copies[0].mail.root.path, *(copy.root_path for copy in copies)]
    return attachments.root_with_files(mail, roots), mail


def own_or_anyones(caller: Caller, id: str) -> tuple[str, Message]:
    """As `find`, but mail in the caller's inbox comes first."""
    inbox = caller.inbox()
    try:
        _, mail = boxes.fetch(inbox.mailbox_dir, boxes.resolve(inbox.mailbox_dir, id), ("new", "held", "cur"))
    except NotFoundError:
        return find(caller, id)
    return inbox.root.path, mail
