"""Decide which old mail and attachments must stay, because a request still needs them.

A request's fate is worked out from the files, so taking one file away can strand a request or open it again.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from amq.base import clock
from amq.base.errors import AmqError, describe
from amq.base.message import Message
from amq.mail.mailbox import boxes, tracking
from amq.queue import layout, tree
from amq.queue.roots import Root
from amq.requests import store
from amq.requests.correspondence import RECEIVED, SENT, WEEK, Correspondence
from amq.requests.store import StoredRequest

_Key = tuple[bool, str]  # Of a message in one mailbox: whether it was sent from there, and its file's name.


def can_go_on(request: StoredRequest) -> bool:
    """Whether a request is open, or may yet be forwarded to someone else.

    Nothing ever ends a declined request, or mail that is a request only by its kind, so those are given a week.
    """
    asked = request.message
    if not (asked.is_request and request.allows("forward")):
        return False
    if request.reply:
        return clock.age(request.reply.created) < WEEK
    return bool(asked.header.get("expects_reply")) or clock.age(asked.created) < WEEK


class OldMail:
    """The mail of one root that was sent before the time `cutoff`, in nanoseconds since 1970."""

    def __init__(self, root: Root, cutoff: int) -> None:
        self._root, self._cutoff = root, cutoff
        self._unread: dict[str, set[str]] = {}  # By mailbox, the names in `new` and `held`.

    def _in_box(self, mailbox_dir: str, box: str) -> Iterator[tuple[str, Message]]:
        for path, mail in boxes.scan(mailbox_dir, box, self._root.ctx.warn):
            if (clock.instant(mail.created) or 0) < self._cutoff:
                yield path, mail

    def _unread_names(self, mailbox_dir: str) -> set[str]:
        if mailbox_dir not in self._unread:
            self._unread[mailbox_dir] = {name for box in ("new", "held") for name, _ in boxes.files(mailbox_dir, box)}
        return self._unread[mailbox_dir]

    def _answers_to_sent(self, history: Correspondence, sent: Message) -> list[Message] | None:
        """The replies that have closed it. None if it must stay: someone has yet to read it, or it can go on."""
        delivered_to = tracking.delivery_roots(self._root, sent)
        if any(sent._name in self._unread_names(layout.mailbox(delivered_to[to], to)) for to in sent.to):
            return None
        firsts = store.of_sent(history, sent)
        if any(first.last.delivery != "done" and not _has_left_for_good(first.last) for first in firsts):
            return None
        if not sent.is_request or "forwards" in sent.header:  # The first sender's own copy leads to a forward.
            return []
        if any(can_go_on(first.last) for first in firsts):
            return None
        return [copy.reply for first in firsts for copy in first.chain if copy.reply]

    def _answers_to_received(self, history: Correspondence, received: Message) -> list[Message] | None:
        """As `_answers_to_sent`."""
        if received._name in self._unread_names(history.mailbox_dir):
            return None
        if not received.is_request:
            return []
        request = StoredRequest(history, received, history.me, self._root.path, as_recipient=True)
        if can_go_on(request):
            return None
        return [request.reply] if request.reply else []

    def that_may_go(self, handle: str) -> tuple[list[tuple[str, Message]], list[tuple[str, Message]]]:
        """The sent and the read mail of one agent that no request needs, each message with its path.

        A request and its answer go together or stay together. Otherwise the request would be open again, either at
        once or when only one of two archives is restored.
        """
        history = Correspondence(self._root, handle)
        self._unread.pop(history.mailbox_dir, None)  # What stays must be judged by a listing from just now.
        cited_by_unread = {ref for mail in history.mail(("new", "held")) for ref in mail.refs}
        going: dict[_Key, tuple[str, Message]] = {}
        keeps: dict[_Key, list[_Key]] = {}  # For each message, those that must stay if it does.
        for box in ("sent", "cur", boxes.WITHDRAWN):
            is_sent = box == "sent"
            answers_to = self._answers_to_sent if is_sent else self._answers_to_received
            for path, mail in self._in_box(history.mailbox_dir, box):
                try:
                    answers = None if is_sent and mail.id in cited_by_unread else answers_to(history, mail)
                except (AmqError, OSError):
                    continue  # A recipient is out of reach. Keeping the message is always safe.
                if answers is not None:
                    going[is_sent, mail._name] = (path, mail)
                    for answer in answers:
                        keeps.setdefault((not is_sent, answer._name), []).append((is_sent, mail._name))
        for is_sent, own_boxes, reply_boxes in ((True, SENT, boxes.RECEIVED_AND_WITHDRAWN), (False, RECEIVED, SENT)):
            for request in (mail for mail in history.mail(own_boxes) if mail.is_request):
                replies = [(not is_sent, reply._name) for reply in history.citing(request.id, reply_boxes)]
                keeps.setdefault((is_sent, request._name), []).extend(replies)
        staying = [key for key in keeps if key not in going]
        while staying:
            staying += [key for key in keeps.get(staying.pop(), ()) if going.pop(key, None)]
        sent = [pair for (is_sent, _), pair in going.items() if is_sent]
        read = [pair for (is_sent, _), pair in going.items() if not is_sent]
        return sent, read


def _has_left_for_good(copy: StoredRequest) -> bool:
    """Whether its recipient has been removed, so that its mailbox will never say that it was read."""
    return not copy.is_remote and copy.delivery == "missing" and not os.path.isdir(copy.mailbox_dir)


def digests_of(mail: Iterable[Message]) -> set[str]:
    return {entry["sha256"] for one in mail for entry in one.attachments}


def _other_roots(root: Root) -> list[Root]:
    """The rest of its tree, and the trees of the linked projects on this host."""
    bases = [root]
    for path in root.peers.values():
        if layout.is_initialized(path) and not layout.is_stand_in(path):
            bases.append(Root(root.ctx, path, "flag", base=path))
    return [place for base in bases for place in tree.places(base) if place.path != root.path]


def needed_from_elsewhere(root: Root, digests: set[str]) -> Iterator[tuple[Root, set[str]]]:
    """Those of these attachments that a request from another root needs if it is forwarded, with its asker's root."""
    if not digests:
        return
    for place in _other_roots(root):
        for handle in layout.handles(place.path):
            history = Correspondence(place, handle)
            for sent in _readable_outbox(history):
                if sent.is_request and (cited := digests & digests_of([sent])) and _may_go_on(history, sent):
                    yield place, cited


def _readable_outbox(history: Correspondence) -> list[Message]:
    try:
        return history.box("sent")
    except (AmqError, OSError) as error:
        history.root.ctx.warn(f"the attachments that {history.me} still needs are not known: {describe(error)}")
        return []


def _may_go_on(history: Correspondence, sent: Message) -> bool:
    try:
        return any(can_go_on(first.last) for first in store.of_sent(history, sent))
    except (AmqError, OSError):
        return True  # Where that cannot be told, keeping its files is safe.
