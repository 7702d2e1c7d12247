"""Read-only views: a box, and a thread."""

from __future__ import annotations

from amq import message
from amq.core import boxes, holding, layout
from amq.errors import AmqError, UsageError, describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.codec import Json
    from amq.core.inbox import Filter, Inbox
    from amq.core.roots import Root
    from amq.message import Message


def listing(inbox: Inbox, box: str, wanted: Filter, offset: int = 0, limit: int = 0) -> list[Json]:
    """The messages in `new` (with those that are held) or in `cur`, oldest first."""
    if box == "new":
        holding.recover(inbox)
    rows = {}
    for place in ("new", "held") if box == "new" else (box,):
        for path, found in boxes.scan(inbox.agent, place, inbox.warn, inbox.load):
            if not wanted or wanted(found):
                row = boxes.summary(
                    found.header,
                    ("id", "from", "subject", "thread", "created"),
                    ("priority", "kind", "labels"),
                )
                rows[found._instant, found.id, found._name] = row | {"box": place, "path": path}
    return [rows[key] for key in sorted(rows)[offset : offset + limit if limit else None]]


def thread(root: Root, name: str, agents: Sequence[str] = (), limit: int = 0, *, body: bool = False) -> list[Message]:
    """A conversation, from every mailbox of a root. `limit` keeps its end."""
    if not (name := name.strip()):
        raise UsageError("no thread was named; pass --id THREAD (`amq list --json` shows the threads)")
    handles = [layout.check_handle(handle, "--agents") for handle in agents]
    root.require()
    found: dict[str, Message] = {}
    for handle in handles or layout.handles(root.path):
        agent = layout.mailbox(root.path, handle)
        for box in ("new", "held", "cur", "sent"):
            try:
                for _, item in boxes.scan(agent, box, root.ctx.warn, body=body):
                    if item.thread == name:
                        found.setdefault(item.id, item)
            except (AmqError, OSError) as error:
                root.ctx.warn(f"skipped {describe(error)}")
    return causal_order(found)[-limit:]


def causal_order(messages: dict[str, Message]) -> list[Message]:
    """By time, except that an answer follows what it cites even if the clock stepped back."""
    import heapq

    blockers = {key: {ref for ref in item.refs if ref in messages and ref != key} for key, item in messages.items()}
    answers: dict[str, list[str]] = {}
    for key, refs in blockers.items():
        for ref in refs:
            answers.setdefault(ref, []).append(key)
    ready = sorted(message.order(messages[key]) for key, refs in blockers.items() if not refs)
    ordered = []
    while ready:
        _, key = heapq.heappop(ready)
        ordered.append(messages[key])
        for answer in answers.get(key, ()):
            blockers[answer].remove(key)
            if not blockers[answer]:
                heapq.heappush(ready, message.order(messages[answer]))
    in_cycles = (messages[key] for key, refs in blockers.items() if refs)
    return ordered + sorted(in_cycles, key=message.order)
