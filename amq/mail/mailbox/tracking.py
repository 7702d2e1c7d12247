"""Where a message is now: for `status`, and for whatever must not deliver it twice."""

from __future__ import annotations

import os

from amq.base import fs, text
from amq.base.errors import AmqError
from amq.base.message import has_expired, id_of
from amq.mail.mailbox import boxes, dlq, receipts
from amq.queue import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Literal

    from amq.base.message import Message
    from amq.queue.roots import Root

    DeliveryState = Literal["queued", "held", "done", "dead", "missing"]

ARCHIVED = "inbox/archived"  # The names of the mail that has gone into archives, one a line.


def _archived(mailbox_dir: str, names: set[str]) -> set[str]:
    found, rest = set(), b""
    for chunk in fs.chunks(path) if names and fs.exists(path := f"{mailbox_dir}/{ARCHIVED}") else ():
        lines, _, rest = (rest + chunk).rpartition(b"\n")
        found |= names.intersection(os.fsdecode(lines).split("\n"))
    return found


def is_abandoned(entry: boxes.Held) -> bool:
    if entry.directory.endswith(boxes.LEASED):
        return entry.expired()
    try:
        with fs.Lock(entry.directory, wait=False):
            return True
    except BlockingIOError:
        return False


def states_in(mailbox_dir: str, names: Sequence[str]) -> dict[str, DeliveryState]:
    """Each is `queued`, `held`, `done` (read or withdrawn) or `dead`; `missing` if the mailbox has no trace of it."""
    if not boxes.directory(mailbox_dir, "new"):
        return dict.fromkeys(names, "missing")
    layout.real_dir(f"{mailbox_dir}/receipts")
    # Mail moves backwards only under this lock, and we look in the order in which it moves forwards.
    with fs.Lock(f"{mailbox_dir}/inbox"):
        found: dict[str, DeliveryState] = {
            name: "queued" for name in names if fs.exists(f"{mailbox_dir}/inbox/new/{name}")
        }
        left = set(names).difference(found)
        # `held` has to be listed, so it waits: nothing leaves it without the lock.
        cur = boxes.directory(mailbox_dir, "cur") if left else ""
        found |= {name: "done" for name in left if cur and fs.exists(f"{cur}/{name}")}
        left = left.difference(found)
        for entry in boxes.held(mailbox_dir, names[0] if len(names) == 1 else "") if left else ():
            if entry.name in left:
                found[entry.name] = "queued" if is_abandoned(entry) else "held"
        found |= {
            n: "done" for n in left.difference(found) if fs.exists(receipts.path_of(mailbox_dir, id_of(n), "drained"))
        }
        found |= {name: "done" for name in left.difference(found) if boxes.is_withdrawn(mailbox_dir, name)}
        found |= dict.fromkeys(_archived(mailbox_dir, left.difference(found)), "done")
        found |= {
            n: "dead" for n in left.difference(found) if fs.exists(receipts.path_of(mailbox_dir, id_of(n), "dlq"))
        }
        for letter in dlq.letters(mailbox_dir, lambda _: None) if (left := left.difference(found)) else ():
            if letter.fields["original_file"] in left and letter.state != "delivered":
                found[letter.fields["original_file"]] = "dead"
    return {name: found.get(name, "missing") for name in names}


def state(mailbox_dir: str, name: str) -> DeliveryState:
    return states_in(mailbox_dir, [name])[name]


def sent_state(place: str, handle: str, name: str) -> DeliveryState:
    """As `state`, for mail that is known to have been sent. What has left a stand-in waits on the far host."""
    found = state(layout.mailbox(place, handle), name)
    return "queued" if found == "missing" and layout.is_stand_in(place) else found


def delivery_root(root: Root, sent: Message) -> str:
    """The root that one of this root's messages went to."""
    header = sent.header
    project, session = header.get("to_project", ""), header.get("to_session", "")
    if not (header.get("reply_to") or project or session):
        return root.path
    if not (isinstance(project, str) and isinstance(session, str)) or (session and not text.is_name(session)):
        raise AmqError(f"message {sent.id} has an unusable to_project or to_session; use `amq trace`")
    if project and project not in root.peers:
        raise AmqError(f'peer project "{project}" is not configured', "unknown_peer")
    if project or session:
        return os.path.join(root.peers[project] if project else root.base, session).rstrip("/")
    # Go AMQ does not record the target, so look wherever it could be.
    for base in root.peers.values() if header.get("from_project") else [root.base]:
        for place in (base, *(f"{base}/{name}" for name in layout.sessions(base))):
            if state(layout.mailbox(place, sent.to[0]), sent._name) != "missing":
                return place
    return root.path


def is_unseen(mailbox_dir: str, sent: Message) -> bool:
    """Whether it is withdrawn, or has expired unread and will be as soon as a reader looks."""
    is_stale = has_expired(sent.header) and fs.exists(f"{mailbox_dir}/inbox/new/{sent._name}")
    return is_stale or boxes.is_withdrawn(mailbox_dir, sent._name)


def withdrawn_from(root: Root, found: Message) -> set[str]:
    """Of a message that was sent from this root or to it, the recipients who will never be shown it."""
    try:
        is_ours = fs.exists(f"{layout.mailbox(root.path, found.sender)}/outbox/sent/{found._name}")
        place = delivery_root(root, found) if is_ours else root.path
        return {handle for handle in found.to if is_unseen(layout.mailbox(place, handle), found)}
    except (AmqError, OSError):
        return set()


def sent_message(root: Root, me: str, message_id: str) -> Message:
    root.require()
    mailbox_dir = layout.mailbox(root.path, me)
    name = boxes.resolve(mailbox_dir, message_id, ("sent",))
    if not boxes.locate(mailbox_dir, name, ("sent",)):
        raise boxes.not_found(mailbox_dir, name, as_sender=True)
    return boxes.fetch(mailbox_dir, name, ("sent",))[1]


def states(root: Root, sent: Message) -> dict[str, DeliveryState]:
    place = delivery_root(root, sent)
    return {handle: sent_state(place, handle, sent._name) for handle in sent.to}
