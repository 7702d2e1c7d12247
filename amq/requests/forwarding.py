"""Pass a message on, so that the answer goes to whoever first sent it.

The new recipient gets a copy, and the old recipient's mark then says where that copy is. The copy always goes first, so
that a crash never leaves a request with nobody.
"""

from __future__ import annotations

from amq.base import message
from amq.base.errors import AmqError, DeliveryError, LeaseError, NotFoundError, Step, UsageError, describe
from amq.base.message import Message
from amq.mail import leases, marking
from amq.mail.mailbox import boxes, dlq, holding, marks, tracking
from amq.mail.mailbox.inbox import Inbox
from amq.mail.receive import operations as receiving
from amq.mail.send.operations import Delivery
from amq.queue import layout
from amq.requests import cancelling, copying, store
from amq.requests.records import Forwarded
from amq.requests.reply_index import IndexedMail
from amq.requests.stalls import Survey

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.mail.mailbox.marks import Mark
    from amq.mail.send.composing import Sent
    from amq.mail.send.routing import Route
    from amq.requests.store import StoredRequest


def check_fallback(route: Route, asked: dict[str, str]) -> None:
    """Refuse a fallback to an agent that is asked, as it could never help. `asked` has their roots, by handle."""
    if asked.get(route.to[0]) == route.delivery:
        raise UsageError(f"{route.to[0]} is asked already; name another agent as the fallback")


def mark_for(route: Route, copy_id: str, request: StoredRequest) -> Mark:
    """The old recipient's mark. It names a project only if the copy went to another than that recipient's."""
    recipient = route.recipients[0]
    project = "" if recipient.project == request.recipient.project else recipient.project or route.source.project
    return {
        "fate": "forwarded",
        "by": route.me,
        "to": recipient.handle,
        "as": copy_id,
        "project": project,
        "session": recipient.session,
    }


def _unfinished(original_id: str, copy: Sent, what_is_left: str) -> DeliveryError:
    """The error of a forward whose copy has gone. Forwarding again finishes it, and sends no second copy."""
    error = DeliveryError(
        f"{original_id} was forwarded to {copy.to[0]} as {copy.id}, but {what_is_left}; "
        "to finish, forward it again in the same way"
    )
    error.id, error.delivered = copy.id, tuple(copy.to)
    return error


def reassign(sent: Message, requests: list[StoredRequest], route: Route, note: bytes = b"") -> Sent:
    """As the asker, take a request away from these recipients and give it to the route's.

    Once the copy has gone, a failure to release one of them does not stop the others, and is a DeliveryError.
    """
    first = requests[0]
    copy = copying.send_copy(sent, route, note, is_ours=True, attachments_in=first.root_path, previous_id=first.id)
    problems = []
    for request in requests:
        try:
            cancelling.call_off(route.source, route.me, request, mark_for(route, copy.id, request))
        except (AmqError, OSError) as error:
            problems.append(f"{request.handle} may go on with it ({describe(error)})")
    if problems:
        raise _unfinished(sent.id, copy, ", and ".join(problems[:5]))
    if not any(marks.read(*request.place).get("as") == copy.id for request in requests):
        _take_back(route, copy)  # A cancel or another forward has marked the request first.
        raise _no_longer_open(first.reloaded())
    return copy


def _take_back(route: Route, copy: Sent) -> None:
    root = route.source
    for request in store.of_sent(IndexedMail(root, route.me), copy._as_message(), copy.root):
        cancelling.call_off(root, route.me, request, {"fate": "cancelled", "by": route.me})


def _note_shared_copy(original: Message, route: Route, copy: Sent) -> Mark:
    """Leave word of a copy of plain mail in the forwarder's mailbox, so that a cancel finds it. Returns the mark."""
    mailbox_dir = layout.mailbox(route.source.path, route.me)
    try:
        return marks.add_shared(mailbox_dir, original._name, marks.Copy(copy.id, route.recipients[0]))
    except (AmqError, OSError) as error:
        raise _unfinished(original.id, copy, f"a cancel would not reach that copy ({describe(error)})") from None


def _no_longer_open(request: StoredRequest) -> AmqError:
    fate = request.fate
    words = f"forwarded to {request.mark.get('to')}" if fate == "forwarded" else fate
    step = Step("ask anew with `amq ask`", "call ask anew")
    return AmqError(f"{request.id} is no longer open ({words}), so nothing was forwarded", fate, remedy=[step])


def _was_forwarded_along(request: StoredRequest, route: Route) -> bool:
    """Whether this call repeats an earlier one, which may have been cut short."""
    mark = request.mark
    is_to_the_same = (mark.get("to"), mark.get("session", "")) == (route.to[0], route.recipients[0].session)
    return request.fate == "forwarded" and mark.get("by") == route.me and is_to_the_same


def _may_forward(request: StoredRequest, route: Route) -> bool:
    return request.allows("forward") or _was_forwarded_along(request, route)


def _copy_to_take(request: StoredRequest, route: Route) -> StoredRequest:
    """The last copy of the chain. If this call repeats the last forward, it is the copy before that."""
    chain = request.chain
    if len(chain) > 1 and _was_forwarded_along(chain[-2], route):
        return chain[-2]
    return chain[-1]


def _as_sender(original: Message, route: Route, note: bytes) -> Sent:
    mail = IndexedMail(route.source, route.me)
    copies = [_copy_to_take(request, route) for request in store.of_sent(mail, original)]
    if any((copy.root_path, copy.handle) == (route.delivery, route.to[0]) for copy in copies):
        raise UsageError(f"{route.to[0]} has {original.id} already; name another recipient")
    if not message.is_request(original.header):
        if dead := [copy for copy in copies if copy.fate == "failed" or _was_forwarded_along(copy, route)]:
            return reassign(original, dead, route, note)  # The copy takes the place of a dead letter.
        root_path = copies[0].root_path
        copy = copying.send_copy(original, route, note, is_ours=True, attachments_in=root_path, previous_id=original.id)
        _note_shared_copy(original, route, copy)
        return copy
    movable = [copy for copy in copies if _may_forward(copy, route)]
    if not movable:
        raise _no_longer_open(copies[0])
    Survey(route.source).judge(movable)
    # If only some of the recipients have let the asker down, the others keep the request.
    let_down = [copy for copy in movable if copy.problem or not copy.is_open]
    return reassign(original, let_down or movable, route, note)


def has_it_too(route: Route, original: Message) -> bool:
    """Whether the route's recipient is one of those who got this message, and not merely a namesake."""
    handle = route.to[0]
    is_named = handle in original.to
    return is_named and tracking.state(layout.mailbox(route.delivery, handle), original._name) != "missing"


def copy_received(original: Message, route: Route, note: bytes = b"", *, forwarder: str = "") -> Sent:
    """The first step in passing on mail that the route's sender has received."""
    root_path = route.source.path
    return copying.send_copy(
        original, route, note, is_ours=False, attachments_in=root_path, previous_id=original.id, forwarder=forwarder
    )


def give_up(inbox: Inbox, original: Message, new_mark: Mark) -> tuple[Mark, bool]:
    """Mark received mail as forwarded, and end any lease on it. Returns the mark, and whether it is withdrawn."""
    name = original._name
    if original.refs and "forwards" not in original.header and boxes.locate(inbox.mailbox_dir, name, ("new",)):
        try:
            receiving.mark_as_read(inbox, name)  # It may answer a request, which withdrawing it would open again.
        except NotFoundError:
            pass  # It has just been cancelled, as its mark will say.
    mark, is_withdrawn = holding.call_off(inbox.mailbox_dir, name, new_mark)
    if mark.get("as") != new_mark.get("as"):
        return mark, is_withdrawn
    marking.tell_far_asker(inbox.root, inbox.me, original, mark)
    if not is_withdrawn and (lease := boxes.lease_of(inbox.mailbox_dir, name)):
        try:
            leases.ack(inbox, name, hint=lease)
        except LeaseError:
            pass  # The lease has just run out, and the mark keeps the message from coming back.
    return mark, is_withdrawn


def release(request: StoredRequest, route: Route, copy: Sent) -> bool:
    """The second step: the route's sender no longer has the mail. True if it is withdrawn, and so was never seen."""
    try:
        mark, is_withdrawn = give_up(Inbox(route.source, route.me), request.message, mark_for(route, copy.id, request))
    except (AmqError, OSError) as error:
        raise _unfinished(request.id, copy, f"{route.me} may still seem to have it ({describe(error)})") from None
    if mark.get("as") != copy.id:  # A cancel or another forward has marked it first.
        _take_back(route, copy)
        raise _no_longer_open(request.reloaded())
    return is_withdrawn


def _share(original: Message, route: Route, note: bytes) -> Sent:
    """Pass on a copy of received mail that is no request. The forwarder keeps its own."""
    step = Step("write anew with `amq send`", "write anew with send")
    refusal = AmqError(f"{original.id} is cancelled, so nothing was forwarded", "cancelled", remedy=[step])
    if marks.read(layout.mailbox(route.source.path, route.me), original._name).get("fate") == "cancelled":
        raise refusal
    copy = copy_received(original, route, note)
    if _note_shared_copy(original, route, copy).get("fate") == "cancelled":
        _take_back(route, copy)  # The cancel came too early to learn of the copy.
        raise refusal
    return copy


def _as_recipient(original: Message, route: Route, note: bytes) -> Sent:
    """For a request, the route's sender then no longer owes an answer."""
    if not original.is_request:
        return _share(original, route, note)
    request = store.of_received(route.source, route.me, original)
    if not _may_forward(request, route):
        raise _no_longer_open(request)
    if has_it_too(route, original):
        remedy = ("to leave it to them, use ", Step("`amq reply --decline`", 'reply with outcome="declined"'))
        raise UsageError(f"{route.to[0]} has {original.id} already", remedy=remedy)
    copy = copy_received(original, route, note)
    release(request, route, copy)
    return copy


def _fetch(mailbox_dir: str, message_id: str) -> tuple[str, Message]:
    """Any mail of a mailbox, and its box. For a dead letter that is "dlq"."""
    searched = boxes.ALL_AND_WITHDRAWN
    name = boxes.resolve(mailbox_dir, message_id, searched)
    try:
        return boxes.fetch(mailbox_dir, name, searched)
    except NotFoundError:
        if dead := dlq.find_message(mailbox_dir, name):
            return "dlq", dead
        raise


def forward(route: Route, message_id: str, note: bytes = b"") -> Forwarded:
    """Pass on mail that the route's sender has received or sent. Safe to repeat."""
    root, me = route.source, route.me
    mailbox_dir = layout.mailbox(root.path, me)
    if (route.delivery, route.to[0]) == (root.path, me):
        raise UsageError(f'"{me}" is you; name another agent')
    box, original = _fetch(mailbox_dir, message_id)
    if original.mail_type == "notice":
        step = Step("write with `amq send`", "write with send")
        raise UsageError(f"{original.id} is a notice from amq, and is not passed on", remedy=[step])
    if box == "sent":
        if original.sender != me:
            raise AmqError(
                f"{me} has forwarded {original.id} already; only {original.to[0]} or {original.sender} can now"
            )
        return Forwarded(original.id, Delivery(_as_sender(original, route, note)))
    if box == boxes.WITHDRAWN and not original.is_request:
        raise boxes.not_found(mailbox_dir, original._name)
    if box == "dlq" and not original.is_request:  # The copy takes its place, so that it stops waiting for someone.
        copy = _share(original, route, note)
        release(store.of_received(root, me, original), route, copy)
    else:
        copy = _as_recipient(original, route, note)
    return Forwarded(message.id_to_give(original), Delivery(copy))
