"""Read-only views: a box, and a thread."""

from __future__ import annotations

from amq import clock, message
from amq.core.mailbox import boxes, holding
from amq.core.search import catalog
from amq.core.search.entries import Entry
from amq.core.tree import layout
from amq.errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from amq.codec import Json
    from amq.core.mailbox.inbox import Filter, Inbox
    from amq.core.tree.roots import Root
    from amq.message import Message

SHOWN_IF_SET = ("priority", "kind", "labels", "from_project")


def listing(inbox: Inbox, box: str, wanted: Filter, offset: int = 0, limit: int = 0) -> list[Json]:
    """The messages in `new` (with those that are held) or in `cur`, oldest first."""
    if box == "new":
        holding.recover(inbox)
    rows: dict[str, Json] = {}  # By a key that sorts as time, id and file name do.
    for place in ("new", "held") if box == "new" else (box,):
        for name, path, header in boxes.headers(
            inbox.mailbox_dir, place, inbox.warn, inbox.load if inbox.strict else None
        ):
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
                row |= {key: header[key] for key in SHOWN_IF_SET if header.get(key)}
    return [rows[key] for key in sorted(rows)[offset : offset + limit if limit else None]]


def thread(root: Root, name: str, agents: Sequence[str] = (), limit: int = 0, *, body: bool = False) -> list[Message]:
    """A conversation, from every mailbox of a root. `limit` keeps its end."""
    if not (name := name.strip()):
        raise UsageError("no thread was named; `amq threads` lists them")
    handles = [layout.check_handle(handle, "agent") for handle in agents]
    root.require()

    def load(entries: Iterable[Entry]) -> dict[str, Message]:
        found: dict[str, Message] = {}
        for entry in entries:
            if entry.id not in found and (not handles or entry.handle in handles):
                copy = entry.load(root, body=body)
                found |= {copy.id: copy} if copy and copy.thread == name else {}
        return found

    return causal_order(catalog.query(root, load, thread=name, cached=catalog.is_large(root)))[-limit:]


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
