"""Look at mail without marking it as read."""

from __future__ import annotations

from amq import text
from amq.core.mailbox import boxes
from amq.core.mailbox.inbox import Filter as Filter
from amq.core.mailbox.inbox import Inbox
from amq.core.search import listing
from amq.core.search.listing import SHOWN_IF_SET as SHOWN_IF_SET
from amq.core.tree import layout
from amq.errors import AmqError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.codec import Json
    from amq.core.tree.roots import Root
    from amq.message import Message
    from amq.ops.caller import Caller


def inbox_to_look_at(caller: Caller, session: str | None) -> Inbox:
    given = (caller.given_me or "").strip()
    me = given if text.is_name(given) else caller.me()  # Old mailboxes may start with a dash.
    return Inbox(caller.own_root(session, look=True), me, strict=caller.strict)


def list_mail(inbox: Inbox, wanted: Filter, *, read: bool, offset: int = 0, limit: int = 0) -> list[Json]:
    """Oldest first. The rows are plain, because there may be a hundred thousand."""
    return listing.listing(inbox, "cur" if read else "new", wanted, offset, limit)


def thread(root: Root, name: str, agents: Sequence[str] = (), limit: int = 0, *, body: bool = True) -> list[Message]:
    """A conversation, from every mailbox of a root or those of `agents`. `limit` keeps its end."""
    found = listing.thread(root, name, agents, limit, body=body)
    if not found and (mistaken := in_any_mailbox(root, name)):
        root.ctx.warn(f"{name.strip()} is a message, not a thread; its thread is {mistaken.thread}")
    return found


def in_any_mailbox(root: Root, id: str) -> Message | None:
    for handle in layout.handles(root.path):
        try:
            mailbox_dir = layout.mailbox(root.path, handle)
            if boxes.locate(mailbox_dir, name := boxes.resolve(mailbox_dir, id, boxes.ALL), boxes.ALL):
                return boxes.fetch(mailbox_dir, name, boxes.ALL)[1]
        except (AmqError, OSError):
            continue
    return None
