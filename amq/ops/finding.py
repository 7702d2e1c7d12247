"""Look at mail without marking it as read."""

from __future__ import annotations

from amq.base import text
from amq.base.errors import AmqError
from amq.base.message import id_of, order
from amq.mail.mailbox import boxes
from amq.mail.mailbox.inbox import Filter as Filter
from amq.mail.mailbox.inbox import Inbox
from amq.queue import layout, tree
from amq.search import catalog, listing
from amq.search.listing import SHOWN_IF_SET as SHOWN_IF_SET

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.mail.caller import Caller
    from amq.queue.roots import Root
    from amq.search.index import Index
    from amq.search.time_budget import TimeBudget


def inbox_to_look_at(caller: Caller, session: str | None) -> Inbox:
    given = (caller.given_me or "").strip()
    me = given if text.is_name(given) else caller.me()  # Old mailboxes may start with a dash.
    return Inbox(caller.own_root(session, look=True), me, strict=caller.strict)


def list_mail(inbox: Inbox, wanted: Filter, *, read: bool, offset: int = 0, limit: int = 0) -> list[Json]:
    """Oldest first. The rows are plain, because there may be a hundred thousand."""
    return listing.listing(inbox, "cur" if read else "new", wanted, offset, limit)


def thread(
    root: Root,
    name: str,
    agents: Sequence[str] = (),
    limit: int = 0,
    *,
    body: bool = True,
    budget: TimeBudget | None = None,
) -> list[Message]:
    """By its name or any message in it, from every mailbox of a root or those of `agents`. `limit` keeps its end."""
    found = listing.thread(root, name, agents, limit, body=body, budget=budget)
    if not found and (member := in_any_mailbox(root, name)):
        return listing.thread(root, member.thread, agents, limit, body=body, budget=budget)
    return found


def _likely_sessions(base: Root, name: str, budget: TimeBudget | None) -> list[str]:
    def those_with_it(mail: Index) -> set[str]:
        return {entry.session for entry in (*mail.entries(name), *mail.entries(mention=id_of(name)))}

    having = catalog.from_index(tree.places(base, True), those_with_it, budget=budget)
    return [session for session in layout.sessions(base.path) if having is None or session in having]


def thread_in_any_session(
    caller: Caller, name: str, agents: Sequence[str], limit: int, *, body: bool, budget: TimeBudget | None = None
) -> list[Message]:
    """Of several sessions that have it, the one where it was last active."""
    from amq.mail import locating

    found = thread(caller.root(), name, agents, limit, body=body, budget=budget)
    if found or not (base := locating.free_root(caller)):
        return found
    each = {
        session: thread(base.in_session(session), name, agents, limit, body=body, budget=budget)
        for session in _likely_sessions(base, name.strip(), budget)
    }
    latest = sorted((order(messages[-1]), session) for session, messages in each.items() if messages)
    if latest[1:]:
        others = ", ".join(session for _, session in latest[:-1])
        caller.ctx.warn(f"this is from session {latest[-1][1]}; {others} also has that thread, which --root would show")
    return each[latest[-1][1]] if latest else []


def in_any_mailbox(root: Root, id: str) -> Message | None:
    for handle in layout.handles(root.path):
        try:
            mailbox_dir = layout.mailbox(root.path, handle)
            if boxes.locate(mailbox_dir, name := boxes.resolve(mailbox_dir, id, boxes.ALL), boxes.ALL):
                return boxes.fetch(mailbox_dir, name, boxes.ALL)[1]
        except (AmqError, OSError):
            continue
    return None
