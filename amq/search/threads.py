"""Put one thread together from the mailboxes of a root, or of a whole tree."""

from __future__ import annotations

from amq.base import message
from amq.base.address import Address
from amq.base.errors import AmqError, Step, UsageError
from amq.mail.mailbox import boxes
from amq.queue import layout
from amq.search import catalog
from amq.search.entries import Entry, columns, set_address_keys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.base.cache import TimeBudget
    from amq.base.message import Message
    from amq.queue.roots import Root
    from amq.search.catalog import FileScan
    from amq.search.index import Index
    from amq.search.parties import Party


def copies_with_id(source: Index | FileScan, id: str) -> list[Entry]:
    """The copies of the message that has this id, whole or short, in its header or as the name of its file."""
    name = f"{id.removesuffix('.md')}.md"
    candidates = list(source.entries(mention=message.id_of(name)))
    id_by_name = {entry.name: entry.id for entry in candidates} | {f"{entry.id}.md": entry.id for entry in candidates}
    if name not in id_by_name and len(message.id_of(name)) >= boxes.SHORT:
        name = boxes.pick(name, (f"{entry.id}.md" for entry in candidates)) or boxes.pick(name, id_by_name)
    return [entry for entry in candidates if entry.id == id_by_name.get(name)]


def conversation(source: Index | FileScan, thread: str, session: str) -> list[Entry]:
    """The copies of the conversation that one session has in a thread, newest first."""
    entries = list(source.entries(thread))
    sessions = source.conversations.sessions(thread, session)
    return [entry for entry in entries if entry.session in sessions]


def collect(
    viewer: Root, places: Sequence[Root], name: str, agents: Sequence[Party], *, body: bool, budget: TimeBudget | None
) -> list[Message]:
    """In order, all the mail of a thread, or the conversation of the message with that id.

    It is taken from the mailboxes of `agents`, or else from all.
    """
    if not (name := name.strip()):
        step = Step("`amq threads` lists them", "give id a thread's name, or the id of any message in it")
        raise UsageError("no thread was named", remedy=[step])
    by_session = {place.session: place for place in places}

    def copies_in(source: Index | FileScan) -> list[Entry]:
        if entries := list(source.entries(name)):
            return entries
        members = copies_with_id(source, name)
        return conversation(source, members[0].thread, members[0].session) if members else []

    def is_wanted(handle: str, session: str) -> bool:
        return not agents or any(agent.is_at(Address(handle, session=session)) for agent in agents)

    entries = [entry for entry in catalog.query(places, copies_in, budget) if entry.session in by_session]
    thread = entries[0].thread if entries else name
    by_root: dict[str, dict[str, Message]] = {entry.session: {} for entry in entries} or {viewer.session: {}}
    loaded = set()
    # A recipient's copy comes first, since it shows where that recipient is even if the header does not.
    for entry in sorted(entries, key=lambda entry: entry.box == "sent"):
        if entry.id not in loaded and is_wanted(entry.handle, entry.session):
            mail = entry.load_for(viewer, by_session[entry.session], body=body)
            if mail and mail.thread == thread:
                loaded.add(mail.id)
                by_root[entry.session][mail.id] = mail
    messages: dict[str, Message] = {}
    for session, in_root in by_root.items():
        place = by_session[session]
        handles = [handle for handle in layout.handles(place.path) if is_wanted(handle, session)]
        _add_withdrawn(viewer, place, thread, handles, in_root)
        messages |= {id: mail for id, mail in in_root.items() if id not in messages or "withdrawn" in mail.header}
    return _in_causal_order(messages)


def _add_withdrawn(viewer: Root, root: Root, thread: str, handles: Sequence[str], messages: dict[str, Message]) -> None:
    """Add the thread's withdrawn mail. Each gets the header key `withdrawn`, with the recipients who never saw it."""
    unseen_by: dict[str, set[str]] = {}
    for handle in handles:
        try:
            for path, mail in boxes.scan(layout.mailbox(root.path, handle), boxes.WITHDRAWN, root.ctx.warn):
                if mail.thread != thread:
                    continue
                if mail.id not in messages:
                    entry = Entry((*columns(mail.header), root.session, handle, boxes.WITHDRAWN, mail._name))
                    messages[mail.id] = boxes.load_to_show(path, mail._name)
                    set_address_keys(messages[mail.id], entry.address_keys(viewer))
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
