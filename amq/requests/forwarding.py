"""Pass a message on, so that the answer goes to whoever first sent it.

The new recipient gets a copy, and the old recipient's mark then says where that copy is. The copy always goes first, so
that a crash never leaves a request with nobody.
"""

from __future__ import annotations

from amq.base import message
from amq.base.address import Address
from amq.base.errors import AmqError, LeaseError, UsageError
from amq.base.message import Message
from amq.mail import leases, marking
from amq.mail.draft import Draft
from amq.mail.mailbox import boxes, holding
from amq.mail.mailbox.inbox import Inbox
from amq.mail.send import composing, routing
from amq.mail.send.operations import Delivery
from amq.queue import layout, roots
from amq.requests import cancelling, store
from amq.requests.correspondence import Correspondence
from amq.requests.records import Forwarded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.mail.mailbox.marks import Mark
    from amq.mail.send.composing import Sent
    from amq.mail.send.routing import Route
    from amq.requests.store import StoredRequest

_COPIED_KEYS = ("subject", "kind", "priority", "labels", "context", "expects_reply", "fyi", "expires")


def _first_sender(original: Message, route: Route, is_ours: bool) -> Address:
    """Where it is, as seen by the forwarder. `is_ours` means that the forwarder is that sender."""
    reply_to = None if is_ours else original.header.get("reply_to")
    if not reply_to:
        return Address(original.sender, session=route.source.session)
    project = original.header.get("reply_project", "")
    return Address(original.sender, session=Address.parse(reply_to, project=project).session, project=project)


def _return_address(original: Message, route: Route, is_ours: bool) -> Json:
    """The header keys that lead the new recipient's reply to the first sender. Raises AmqError if none can."""
    root, asker, recipient = route.source, _first_sender(original, route, is_ours), route.recipients[0]
    if asker == recipient:
        raise UsageError(f"{asker.handle} sent it; to ask {asker.handle} something in return, use `amq reply --ask`")
    keys = {"from": asker.handle, "reply_to": "", "reply_project": "", "from_project": ""}
    if (asker.project, asker.session) != (recipient.project, recipient.session):
        # The new recipient needs the name of the asker's project, unless that is its own.
        project = "" if asker.project == recipient.project else asker.project or root.project
        keys |= Address(asker.handle, session=asker.session, project=project).reply_keys()
    try:
        if not layout.is_stand_in(route.delivery):
            there = roots.Root(root.ctx, route.delivery, "flag", base=route.delivery_base)
            routing.for_reply(there, recipient.handle, keys | {"to": [recipient.handle]})
        elif asker.project:
            raise AmqError("another host takes only this project's own mail")
    except AmqError as error:
        raise AmqError(
            f"{recipient.handle} could not answer {message.author(original.header)} from there ({error}); "
            f"ask {recipient.handle} yourself, and pass the answer on"
        ) from None
    return keys


def check_fallback(route: Route, asked: dict[str, str]) -> None:
    """Refuse a fallback to an agent that is asked, as it could never help. `asked` has their roots, by handle."""
    if asked.get(route.to[0]) == route.delivery:
        raise UsageError(f"{route.to[0]} is asked already; name another agent as the fallback")


def _send_copy(
    original: Message,
    route: Route,
    note: bytes,
    *,
    is_ours: bool,
    attachments_in: str,
    previous_id: str,
    forwarder: str = "",
) -> Sent:
    """`attachments_in` is the root that has its attachments, and `previous_id` the id of the last recipient's copy.

    `forwarder` is named in the header as having forwarded it, if that is not to be the route's sender.
    """
    recipient = route.recipients[0]
    target = f"{previous_id} {recipient.handle} {recipient.project} {recipient.session}"
    draft = Draft(thread=original.thread, key=f"forward {target} {note.decode(errors='replace')}")
    draft.with_body(note.rstrip(b"\n") + b"\n\n" + original.body_bytes if note.strip() else original.body_bytes, True)
    draft.refs = message.chain([*original.refs, *dict.fromkeys((original.id, previous_id))])
    draft.more = {key: original.header[key] for key in _COPIED_KEYS if key in original.header}
    # The copy cites the original, and without this a todo that cites anything would pass for a reply.
    draft.more["own_kind"] = original.kind == "todo" and message.is_request(original.header)
    forwarder = forwarder or (f"{route.me}@{route.source.project}" if route.project else route.me)
    draft.more |= _return_address(original, route, is_ours) | {"forwards": previous_id, "forwarded_by": forwarder}
    if original.attachments:
        from amq.mail import attachments

        for entry in original.attachments:
            try:
                draft.stored[entry["name"]] = attachments.verified(attachments_in, entry)[1]
            except AmqError as error:
                raise AmqError(f'nothing was forwarded, because of the attachment "{entry["name"]}": {error}') from None
    return composing.send(route, draft)


def _mark_for(route: Route, copy: Sent, request: StoredRequest) -> Mark:
    """The old recipient's mark. It names a project only if the copy went to another than that recipient's."""
    recipient = route.recipients[0]
    project = "" if recipient.project == request.recipient.project else recipient.project or route.source.project
    return {
        "fate": "forwarded",
        "by": route.me,
        "to": recipient.handle,
        "as": copy.id,
        "project": project,
        "session": recipient.session,
    }


def reassign(sent: Message, requests: list[StoredRequest], route: Route, note: bytes = b"") -> Sent:
    """As the asker, take a request away from these recipients and give it to the route's."""
    first = requests[0]
    copy = _send_copy(sent, route, note, is_ours=True, attachments_in=first.root_path, previous_id=first.id)
    for request in requests:
        cancelling.call_off(route.source, route.me, request, _mark_for(route, copy, request))
    _undo_if_outrun(route, copy, requests)
    return copy


def _undo_if_outrun(route: Route, copy: Sent, requests: list[StoredRequest]) -> None:
    """If a cancel or another forward has marked the request first, cancel our copy and raise AmqError."""
    if any(request.reloaded().mark.get("as") == copy.id for request in requests):
        return
    root, stray = route.source, copy._as_message()
    for request in store.of_sent(Correspondence(root, route.me, stray.created), stray, copy.root):
        cancelling.call_off(root, route.me, request, {"fate": "cancelled", "by": route.me})
    raise _no_longer_open(requests[0].reloaded())


def _no_longer_open(request: StoredRequest) -> AmqError:
    fate = request.fate
    words = f"forwarded to {request.mark.get('to')}" if fate == "forwarded" else fate
    step = "ask anew with `amq ask`"
    return AmqError(f"{request.id} is no longer open ({words}), so nothing was forwarded; {step}", fate)


def _was_forwarded_along(request: StoredRequest, route: Route) -> bool:
    """Whether this call repeats an earlier one, which may have been cut short."""
    mark = request.mark
    return request.fate == "forwarded" and mark.get("by") == route.me and mark.get("to") == route.to[0]


def _may_forward(request: StoredRequest, route: Route) -> bool:
    return request.allows("forward") or _was_forwarded_along(request, route)


def _copy_to_take(request: StoredRequest, route: Route) -> StoredRequest:
    """The last copy of the chain. If this call repeats the last forward, it is the copy before that."""
    chain = request.chain
    if len(chain) > 1 and _was_forwarded_along(chain[-2], route):
        return chain[-2]
    return chain[-1]


def _as_sender(original: Message, route: Route, note: bytes) -> Sent:
    mail = Correspondence(route.source, route.me, original.created)
    copies = [_copy_to_take(request, route) for request in store.of_sent(mail, original)]
    if any((copy.root_path, copy.handle) == (route.delivery, route.to[0]) for copy in copies):
        raise UsageError(f"{route.to[0]} has {original.id} already; name another recipient")
    if not message.is_request(original.header):
        root_path = copies[0].root_path
        return _send_copy(original, route, note, is_ours=True, attachments_in=root_path, previous_id=original.id)
    movable = [copy for copy in copies if _may_forward(copy, route)]
    if not movable:
        raise _no_longer_open(copies[0])
    # If only some of the recipients have let the asker down, the others keep the request.
    let_down = [copy for copy in movable if copy.problem or not copy.is_open]
    return reassign(original, let_down or movable, route, note)


def as_recipient(original: Message, route: Route, note: bytes = b"", *, forwarder: str = "") -> Sent:
    """Pass on mail that the route's sender has received. For a request, it then no longer owes an answer."""
    root, me = route.source, route.me

    def send_copy() -> Sent:
        return _send_copy(
            original, route, note, is_ours=False, attachments_in=root.path, previous_id=original.id, forwarder=forwarder
        )

    if not message.is_request(original.header):
        return send_copy()
    request = store.of_received(root, me, original)
    if not _may_forward(request, route):
        raise _no_longer_open(request)
    if route.delivery == root.path and route.to[0] in original.to:
        raise UsageError(f"{route.to[0]} has {original.id} already; to leave it to them, use `amq reply --decline`")
    copy = send_copy()
    mark, _ = holding.call_off(request.mailbox_dir, request.name, _mark_for(route, copy, request))
    _undo_if_outrun(route, copy, [request])
    marking.tell_far_asker(root, me, original, mark)
    if boxes.lease_of(request.mailbox_dir, request.name):
        try:
            leases.ack(Inbox(root, me), request.name)
        except LeaseError:
            pass  # The lease has just run out, and the mark keeps the message from coming back.
    return copy


def forward(route: Route, message_id: str, note: bytes = b"") -> Forwarded:
    """Pass on mail that the route's sender has received or sent. Safe to repeat."""
    root, me = route.source, route.me
    mailbox_dir, searched = layout.mailbox(root.path, me), (*boxes.ALL, boxes.WITHDRAWN)
    if (route.delivery, route.to[0]) == (root.path, me):
        raise UsageError(f'"{me}" is you; name another agent')
    box, original = boxes.fetch(mailbox_dir, boxes.resolve(mailbox_dir, message_id, searched), searched)
    if box != "sent":
        if box == boxes.WITHDRAWN and not message.is_request(original.header):
            raise boxes.not_found(mailbox_dir, original._name)
        return Forwarded(message.id_to_give(original), Delivery(as_recipient(original, route, note)))
    if original.sender != me:
        raise AmqError(f"{me} has forwarded {original.id} already; only {original.to[0]} or {original.sender} can now")
    return Forwarded(original.id, Delivery(_as_sender(original, route, note)))
