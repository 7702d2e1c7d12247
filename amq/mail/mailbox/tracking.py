"""Where a message is now: for `status`, and for whatever must not deliver it twice."""

from __future__ import annotations

import os

from amq.base import fs, text
from amq.base.address import BASE
from amq.base.errors import AmqError
from amq.base.message import has_expired, id_of
from amq.mail.mailbox import boxes, marks, receipts
from amq.queue import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Sequence
    from typing import Literal

    from amq.base.message import Message
    from amq.queue.roots import Root

    DeliveryState = Literal["queued", "held", "done", "dead", "missing"]

ARCHIVED = "inbox/archived"  # The names of the mail that has gone into archives, one a line.


def _archived(mailbox_dir: str, names: set[str]) -> set[str]:
    """Those of the names that have gone into archives."""
    path = f"{mailbox_dir}/{ARCHIVED}"
    if not (names and fs.exists(path)):
        return set()
    archived, rest = set(), b""
    for chunk in fs.chunks(path):
        lines, _, rest = (rest + chunk).rpartition(b"\n")
        archived |= names.intersection(os.fsdecode(lines).split("\n"))
    return archived


def is_abandoned(entry: boxes.Held) -> bool:
    """Whether its lease has run out, or the reader that held it has died."""
    if entry.directory.endswith(boxes.LEASED):
        return entry.expired()
    return not fs.is_locked(entry.directory, shared=True)  # So that one onlooker does not take another for the reader.


def _state_under_another_name(mailbox_dir: str, name: str, *, has_died: bool) -> DeliveryState | None:
    """If it `has_died`, the read mail is passed over: had it been retried and read, it would have a receipt."""
    if boxes.actual_name(mailbox_dir, name, ("new",)):
        return "queued"
    if (file := boxes.actual_name(mailbox_dir, name, ("held",))) and (entries := boxes.held(mailbox_dir, file)):
        return "queued" if is_abandoned(entries[0]) else "held"
    finished = (boxes.WITHDRAWN,) if has_died else ("cur", boxes.WITHDRAWN)
    return "done" if boxes.actual_name(mailbox_dir, name, finished) else None


def _state_before_removal(mailbox_dir: str, name: str) -> DeliveryState:
    """Mail that had died in a mailbox stays dead when that is removed, or its request would be open again."""
    receipt = os.path.basename(receipts.path_of(mailbox_dir, id_of(name), "dlq"))
    return "dead" if marks.kept_file(mailbox_dir, receipt) else "missing"


def states_in(mailbox_dir: str, names: Sequence[str]) -> dict[str, DeliveryState]:
    """Each is `queued`, `held`, `done` (read or withdrawn) or `dead`; `missing` if the mailbox has no trace of it."""
    if not boxes.directory(mailbox_dir, "new"):
        return {name: _state_before_removal(mailbox_dir, name) for name in names}
    layout.real_dir(f"{mailbox_dir}/receipts")
    states: dict[str, DeliveryState] = dict.fromkeys(names, "missing")
    left = set(names)

    def settle(state: DeliveryState, located: Collection[str]) -> None:
        states.update(dict.fromkeys(located, state))
        left.difference_update(located)

    def with_receipt(stage: str) -> list[str]:
        return [name for name in left if fs.exists(receipts.path_of(mailbox_dir, id_of(name), stage))]

    def look_in_new_and_cur() -> None:
        settle("queued", [name for name in left if fs.exists(f"{mailbox_dir}/inbox/new/{name}")])
        if left and (cur := boxes.directory(mailbox_dir, "cur")):
            settle("done", [name for name in left if fs.exists(f"{cur}/{name}")])

    look_in_new_and_cur()  # Finding a file needs no lock, so a reader that is stuck with it seldom holds senders up.
    if not left:
        return states
    # Mail moves backwards only under this lock, and we look in the order in which it moves forwards.
    with fs.Lock(f"{mailbox_dir}/inbox"):
        # `cur` can come before `held`, which costs a listing, because nothing leaves `held` without the lock.
        look_in_new_and_cur()
        if left:
            held = boxes.held(mailbox_dir, names[0] if len(names) == 1 else "")
            for entry in [entry for entry in held if entry.name in left]:
                settle("queued" if is_abandoned(entry) else "held", [entry.name])
        settle("done", with_receipt("drained"))
        settle("done", [name for name in left if boxes.is_withdrawn(mailbox_dir, name)])
        settle("done", _archived(mailbox_dir, left))
        for name in list(left):
            is_dead = fs.exists(receipts.path_of(mailbox_dir, id_of(name), "dlq"))
            if there := _state_under_another_name(mailbox_dir, name, has_died=is_dead):
                settle(there, [name])
            elif is_dead:
                settle("dead", [name])
        if left:  # A dead letter may lack its receipt. `amq dlq list` warns of those that cannot be read.
            from amq.mail.mailbox import dlq

            letters = dlq.letters(mailbox_dir, lambda _: None)
            settle("dead", left & {letter.fields["original_file"] for letter in letters if letter.state != "delivered"})
    return states | {name: _state_before_removal(mailbox_dir, name) for name in left}


def state(mailbox_dir: str, name: str) -> DeliveryState:
    return states_in(mailbox_dir, [name])[name]


def sent_state(place: str, handle: str, name: str) -> DeliveryState:
    """As `state`, for mail that is known to have been sent. What has left a stand-in waits on the far host."""
    there = state(layout.mailbox(place, handle), name)
    return "queued" if there == "missing" and layout.is_stand_in(place) else there


def delivery_root(root: Root, sent: Message, handle: str = "") -> str:
    """The root in which one of this root's messages went to this recipient, or else to its first."""
    header = sent.header
    project, session = header.get("to_project", ""), header.get("to_session", "")
    if isinstance(by_handle := header.get("to_sessions"), dict):
        session = by_handle.get(handle, session)
    if session == BASE and not project:
        return root.as_its_files_show().base
    if not (header.get("reply_to") or project or session):
        return root.path
    if not (isinstance(project, str) and isinstance(session, str)) or (session and not text.is_name(session)):
        raise AmqError(f"message {sent.id} has an unusable to_project or to_session; use `amq trace`")
    if project and project not in root.peers:
        raise AmqError(f'peer project "{project}" is not configured', "unknown_peer")
    if project or session:
        return os.path.join(root.peers[project] if project else root.base, session).rstrip("/")
    # Go AMQ does not record the target, so look wherever it could be.
    bases = list(root.peers.values()) if header.get("from_project") else [root.base]
    for base in bases:
        for place in (base, *(f"{base}/{name}" for name in layout.sessions(base))):
            if state(layout.mailbox(place, sent.to[0]), sent._name) != "missing":
                return place
    return root.path


def delivery_roots(root: Root, sent: Message) -> dict[str, str]:
    """As `delivery_root`, for each recipient."""
    if "to_sessions" in sent.header:
        return {handle: delivery_root(root, sent, handle) for handle in sent.to}
    return dict.fromkeys(sent.to, delivery_root(root, sent))


def is_unseen(mailbox_dir: str, sent: Message) -> bool:
    """Whether it is withdrawn, or has expired unread and will be as soon as a reader looks."""
    is_stale = has_expired(sent.header) and fs.exists(f"{mailbox_dir}/inbox/new/{sent._name}")
    return is_stale or boxes.is_withdrawn(mailbox_dir, sent._name)


def withdrawn_from(root: Root, sent: Message) -> set[str]:
    """Of a message that was sent from this root or to it, the recipients who will never be shown it."""
    try:
        is_ours = fs.exists(f"{layout.mailbox(root.path, sent.sender)}/outbox/sent/{sent._name}")
        places = delivery_roots(root, sent) if is_ours or "to_sessions" in sent.header else {}
        return {handle for handle in sent.to if is_unseen(layout.mailbox(places.get(handle, root.path), handle), sent)}
    except (AmqError, OSError):
        return set()  # Where that cannot be told, the message is shown as if it stood.


def sent_message(root: Root, me: str, message_id: str) -> Message:
    root.require()
    mailbox_dir = layout.mailbox(root.path, me)
    name = boxes.resolve(mailbox_dir, message_id, ("sent",))
    if not boxes.locate(mailbox_dir, name, ("sent",)):
        raise boxes.not_found(mailbox_dir, name, as_sender=True)
    return boxes.fetch(mailbox_dir, name, ("sent",))[1]


def states(root: Root, sent: Message) -> dict[str, DeliveryState]:
    return {handle: sent_state(place, handle, f"{sent.id}.md") for handle, place in delivery_roots(root, sent).items()}
