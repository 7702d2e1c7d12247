"""Find a message for anyone in the tree, whoever sent it and from whichever session, and its replies however old."""

from __future__ import annotations

from amq.base import message
from amq.base.errors import AmqError, NotFoundError, Step, UsageError, describe
from amq.mail.mailbox import boxes, tracking
from amq.queue import layout, tree
from amq.requests import store
from amq.requests.correspondence import SENT
from amq.requests.reply_index import IndexedMail

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.base.message import Message
    from amq.queue.roots import Root
    from amq.requests.store import StoredRequest


class _Hit:
    """A message in the mailbox of `handle`, in the root `place`."""

    def __init__(self, place: Root, handle: str, mail: Message) -> None:
        self.place = place
        self.handle = handle
        self.mail = mail


def _look_in(place: Root, handle: str, id: str, in_boxes: Sequence[str]) -> _Hit | None:
    mailbox_dir = layout.mailbox(place.path, handle)
    name = boxes.resolve(mailbox_dir, id, in_boxes)
    if not boxes.locate(mailbox_dir, name, in_boxes):
        return None
    _, mail = boxes.fetch(mailbox_dir, name, in_boxes)
    return _Hit(place, handle, mail)


def _search(places: Sequence[Root], id: str, in_boxes: Sequence[str]) -> list[_Hit]:
    """Each mailbox that has the message in one of these boxes. Raises UsageError if the id fits several messages."""
    hits = []
    for place in places:
        for handle in layout.handles(place.path):
            try:
                if hit := _look_in(place, handle, id, in_boxes):
                    hits.append(hit)
            except UsageError:
                raise
            except (AmqError, OSError) as error:  # One damaged mailbox must not hide the mail in the others.
                place.ctx.warn(describe(error))
    meant = boxes.pick(boxes.file_name(id), (f"{hit.mail.id}.md" for hit in hits))
    return [hit for hit in hits if not meant or hit.mail.id == message.id_of(meant)]


def _as_received(place: Root, handle: str, mail: Message) -> StoredRequest:
    return store.of_received(place, handle, mail).follow_forwards()


def _as_sent(hit: _Hit, places: Sequence[Root]) -> list[StoredRequest]:
    """The replies to a forwarded copy do not come to its forwarder, so they are looked for where they were written."""
    if "forwards" in hit.mail.header:
        delivered_to = tracking.delivery_root(hit.place, hit.mail)
        if there := next((place for place in places if place.path == delivered_to), None):
            return [_as_received(there, handle, hit.mail) for handle in hit.mail.to]
    return store.of_sent(IndexedMail(hit.place, hit.handle), hit.mail)


def copies_of(root: Root, me: str, id: str, *, whole_tree: bool) -> list[StoredRequest]:
    """One for each recipient of a message. `me` is "" for a caller without a handle.

    The sender's outbox tells the most. Mail from another project is known only from its recipients' mailboxes.
    """
    root.require()
    name = boxes.file_name(id)
    own = _look_in(root, me, id, SENT) if me else None
    if own and "forwards" not in own.mail.header:  # The usual case, which needs no list of the sessions.
        return _as_sent(own, ())
    places = tree.places(root, all_sessions=whole_tree)
    if sent := [own] if own else _search(places, id, SENT):
        return _as_sent(sent[0], places)
    if received := _search(places, id, boxes.RECEIVED_AND_WITHDRAWN):
        return [_as_received(hit.place, hit.handle, hit.mail) for hit in received]
    raise NotFoundError(
        f"message {message.id_of(name)} not found in {root.base if whole_tree else root.path}",
        remedy=[
            Step("`amq search WORD`", "search"),
            " finds ids; if it was archived, `amq archive restore` brings it back",
        ],
    )


def is_answered_after_all(request: StoredRequest) -> bool:
    """Whether a request that was judged by recent mail alone has an answer which a slow clock has dated earlier."""
    mail = IndexedMail(request.mail.root, request.mail.me)
    copy_name = request.name if request.is_copy else ""
    judged_by_all = store.StoredRequest(
        mail, request.message, request.handle, request.root_path, copy_name, as_recipient=request.as_recipient
    )
    return judged_by_all.has_replied
