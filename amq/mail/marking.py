"""Mark mail that one has received, and let an asker on another host know."""

from __future__ import annotations

from amq.base import fs
from amq.mail.mailbox import marks
from amq.queue import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.message import Message
    from amq.mail.mailbox.marks import Mark
    from amq.queue.roots import Root


def tell_far_asker(root: Root, me: str, request: Message, mark: Mark) -> None:
    """An asker on this machine reads the mark itself. To one on another host it is sent as mail."""
    project = request.header.get("reply_project")
    if not (project and project in root.peers and layout.is_stand_in(root.peers[project])):
        return
    from amq.mail import notices
    from amq.mail.draft import Draft
    from amq.mail.send import composing, routing

    news = f"is {mark.get('fate', 'not answered yet')}" + (f" to {mark['to']}" if "to" in mark else "")
    draft = Draft(thread="amq/marks", kind="status", priority="low", fyi=True)
    draft.with_body(f"{request.id} {news}.".encode())
    draft.more = notices.MarkNotice(request.id, mark).header_keys()
    sent = composing.send(routing.for_reply(root, me, request.header), draft)
    fs.discard(f"{layout.mailbox(root.path, me)}/outbox/sent/{sent.id}.md")  # The agent did not write it.


def mark(root: Root, me: str, request: Message, facts: Mark) -> None:
    """Add to the mark on a request that `me` has received."""
    mailbox_dir = layout.mailbox(root.path, me)
    with fs.Lock(f"{mailbox_dir}/inbox"):
        added = marks.add(mailbox_dir, request._name, facts)
    if "fate" in facts or "unheeded" in facts:
        tell_far_asker(root, me, request, added)
