"""Read-only views: a box, and a thread."""

from __future__ import annotations

from amq.base import clock, message
from amq.base.errors import AmqError, UsageError
from amq.mail.mailbox import boxes, holding
from amq.queue import layout
from amq.search import catalog

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.mail.mailbox.inbox import Filter, Inbox
    from amq.queue.roots import Root
    from amq.search.catalog import Files
    from amq.search.index import Index
    from amq.search.time_budget import TimeBudget

SHOWN_IF_SET = ("priority", "kind", "labels", "from_project", "forwarded_by")


def listing(inbox: Inbox, box: str, wanted: Filter, offset: int = 0, limit: int = 0) -> list[Json]:
    """The messages in `new` (with those that are held) or in `cur`, oldest first."""
    if box == "new":
        holding.recover(inbox)
    rows: dict[str, Json] = {}  # By a key that sorts as time, id and file name do.
    for place in ("new", "held") if box == "new" else (box,):
        for name, path, header in boxes.headers(
            inbox.mailbox_dir, place, inbox.warn, inbox.load if inbox.strict else None
        ):
            if "expires" in header and place == "new" and message.has_expired(header):
                holding.withdraw_expired(inbox, name)
                continue
            if wanted.is_set and not wanted.matches(header):
                continue
            created = header["created"]
            row = rows[f"{clock.sortable(created)}{header['id']}\0{name}"] = {
                "id": header["id"],
                "from": header["from"],
                "subject": header.get("subject", ""),
                "thread": header["thread"],
                "created": created,
                "box": place,
                "path": path,
            }
            if not header.keys().isdisjoint(SHOWN_IF_SET):
                row |= message.summary(header, (), SHOWN_IF_SET)
    return [rows[key] for key in sorted(rows)[offset : offset + limit if limit else None]]


def thread(
    root: Root,
    name: str,
    agents: Sequence[str] = (),
    limit: int = 0,
    *,
    body: bool = False,
    budget: TimeBudget | None = None,
) -> list[Message]:
    """A conversation, from every mailbox of a root. `limit` keeps its end."""
    if not (name := name.strip()):
        raise UsageError("no thread was named; `amq threads` lists them")
    handles = [layout.check_handle(handle, "agent") for handle in agents]
    root.require()

    def load(mail: Index | Files) -> dict[str, Message]:
        found: dict[str, Message] = {}
        for entry in mail.entries(name):
            if entry.id not in found and (not handles or entry.handle in handles):
                copy = entry.load(root, body=body)
                found |= {copy.id: copy} if copy and copy.thread == name else {}
        return found

    messages = catalog.query([root], load, budget=budget)
    _add_withdrawn(root, name, handles or layout.handles(root.path), messages)
    return causal_order(messages)[-limit:]


def _add_withdrawn(root: Root, thread: str, handles: Sequence[str], messages: dict[str, Message]) -> None:
    """Give each message that was withdrawn the key `withdrawn`, with the recipients who never saw it."""
    unseen_by: dict[str, set[str]] = {}
    for handle in handles:
        try:
            for path, found in boxes.scan(layout.mailbox(root.path, handle), boxes.WITHDRAWN, root.ctx.warn):
                if found.thread == thread:
                    messages[found.id] = messages.get(found.id) or message.load(path, found._name)
                    unseen_by.setdefault(found.id, set()).add(handle)
        except (AmqError, OSError):
            continue  # Reading the other boxes has reported a broken mailbox.
    for found in messages.values():
        found.header.pop("withdrawn", None)  # A sender must not be able to say so.
        unseen = unseen_by.get(found.id, set())
        if not found.header.keys().isdisjoint(("to_project", "to_session", "expires")):
            from amq.mail.mailbox import tracking

            unseen |= tracking.withdrawn_from(root, found)
        if unseen:
            found.header["withdrawn"] = sorted(unseen)


def causal_order(messages: dict[str, Message]) -> list[Message]:
    """By time, except that an answer follows what it cites even if the clock stepped back."""
    import heapq

    blockers = {key: {ref for ref in item.refs if ref in messages and ref != key} for key, item in messages.items()}
    answers: dict[str, list[str]] = {}
    for key, refs in blockers.items():
        for ref in refs:
            answers.setdefault(ref, []).append(key)
    ready = sorted((message.order(messages[key]), key) for key, refs in blockers.items() if not refs)
    ordered = []
    while ready:
        _, key = heapq.heappop(ready)
        ordered.append(messages[key])
        for answer in answers.get(key, ()):
            blockers[answer].remove(key)
            if not blockers[answer]:
                heapq.heappush(ready, (message.order(messages[answer]), answer))
    in_cycles = (messages[key] for key, refs in blockers.items() if refs)
    return ordered + sorted(in_cycles, key=message.order)
