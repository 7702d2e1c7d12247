"""Put one thread together from the mailboxes of a root."""

from __future__ import annotations

from amq.base import message
from amq.base.errors import AmqError, UsageError
from amq.mail.mailbox import boxes
from amq.queue import layout, tree
from amq.search import catalog

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.base.cache import TimeBudget
    from amq.base.message import Message
    from amq.queue.roots import Root
    from amq.search.catalog import FileScan
    from amq.search.index import Index


def collect(root: Root, name: str, agents: Sequence[str], *, body: bool, budget: TimeBudget | None) -> list[Message]:
    """The messages of a thread in order, from the mailboxes of `agents`, or else from all."""
    if not (name := name.strip()):
        raise UsageError("no thread was named; `amq threads` lists them")
    handles = [layout.check_handle(handle, "agent") for handle in agents]
    root.require()

    def load(source: Index | FileScan) -> dict[str, Message]:
        by_id: dict[str, Message] = {}
        for entry in source.entries(name):
            if entry.id not in by_id and (not handles or entry.handle in handles):
                copy = entry.load(root, body=body)
                if copy and copy.thread == name:
                    by_id[copy.id] = copy
        return by_id

    messages = catalog.query([root], load, budget)
    _add_withdrawn(root, name, handles or layout.handles(root.path), messages)
    return _in_causal_order(messages)


def likely_sessions(base: Root, name: str, budget: TimeBudget | None) -> list[str]:
    """The sessions that may have this thread or message. Without an index, that is all of them."""

    def sessions_with_it(index: Index) -> set[str]:
        return {entry.session for entry in (*index.entries(name), *index.entries(mention=message.id_of(name)))}

    indexed = catalog.from_index(tree.places(base, True), sessions_with_it, budget)
    return [session for session in layout.sessions(base.path) if indexed is None or session in indexed]


def _add_withdrawn(root: Root, thread: str, handles: Sequence[str], messages: dict[str, Message]) -> None:
    """Add the thread's withdrawn mail. Each gets the header key `withdrawn`, with the recipients who never saw it."""
    unseen_by: dict[str, set[str]] = {}
    for handle in handles:
        try:
            for path, mail in boxes.scan(layout.mailbox(root.path, handle), boxes.WITHDRAWN, root.ctx.warn):
                if mail.thread == thread:
                    messages[mail.id] = messages.get(mail.id) or message.load(path, mail._name)
                    unseen_by.setdefault(mail.id, set()).add(handle)
        except (AmqError, OSError):
            continue  # Reading the other boxes has reported a broken mailbox.
    for mail in messages.values():
        mail.header.pop("withdrawn", None)  # A sender must not be able to say so.
        unseen = unseen_by.get(mail.id, set())
        # The scan above misses mail that went to another root, and mail that has expired but not been moved yet.
        if not mail.header.keys().isdisjoint(("to_project", "to_session", "expires")):
            from amq.mail.mailbox import tracking

            unseen |= tracking.withdrawn_from(root, mail)
        if unseen:
            mail.header["withdrawn"] = sorted(unseen)


def _in_causal_order(messages: dict[str, Message]) -> list[Message]:
    """By time, except that a reply follows what it cites even if the clock stepped back."""
    import heapq

    waits_for = {id: {ref for ref in mail.refs if ref in messages and ref != id} for id, mail in messages.items()}
    replies_to: dict[str, list[str]] = {}
    for id, refs in waits_for.items():
        for ref in refs:
            replies_to.setdefault(ref, []).append(id)
    ready = sorted((message.order(messages[id]), id) for id, refs in waits_for.items() if not refs)
    ordered = []
    while ready:
        _, id = heapq.heappop(ready)
        ordered.append(messages[id])
        for reply in replies_to.get(id, ()):
            waits_for[reply].remove(id)
            if not waits_for[reply]:
                heapq.heappush(ready, (message.order(messages[reply]), reply))
    in_cycles = (messages[id] for id, refs in waits_for.items() if refs)
    return ordered + sorted(in_cycles, key=message.order)
