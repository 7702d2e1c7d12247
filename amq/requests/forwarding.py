"""Pass a message on, so that the answer goes to whoever first sent it."""

from __future__ import annotations

from amq.base import message
from amq.base.errors import AmqError, LeaseError, UsageError
from amq.base.message import Message, id_of
from amq.mail import leases, marking
from amq.mail.mailbox import boxes, holding
from amq.mail.mailbox.inbox import Inbox
from amq.mail.send import composing, routing
from amq.mail.send.draft import Draft
from amq.queue import layout, roots
from amq.requests import cancelling, standing
from amq.requests.correspondence import Correspondence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.mail.mailbox.marks import Mark
    from amq.mail.send.composing import Sent
    from amq.mail.send.routing import Route
    from amq.requests.standing import Standing

_KEPT = ("subject", "kind", "priority", "labels", "context", "expects_reply", "fyi", "expires")
_CAN_GO_ON = ("open", "declined", "failed")


def _session_of(route: Route) -> str:
    return route.session if route.project or route.session else route.source.session


def _return_address(original: Message, route: Route, is_ours: bool) -> Json:
    """The keys that lead the new recipient's reply to the first sender. Raises AmqError if nothing can."""
    root, asker, handle = route.source, original.sender, route.to[0]
    project, session = "", root.session
    if not is_ours and (reply_to := original.header.get("reply_to")):
        project, session = original.header.get("reply_project", ""), reply_to.partition("@")[2]
    keys = {"from": asker, "reply_to": "", "reply_project": "", "from_project": ""}
    if (project, session) != (route.project, _session_of(route)):
        keys["reply_to"] = f"{asker}@{session}" if session else asker
    elif handle == asker:
        raise UsageError(f"{asker} sent it; to ask {asker} something in return, use `amq reply --ask`")
    if project != route.project:
        keys["reply_project"] = keys["from_project"] = project or root.project
    try:
        if not layout.is_stand_in(route.delivery):
            there = roots.Root(root.ctx, route.delivery, "flag", base=route.delivery_base)
            routing.for_reply(there, handle, keys | {"to": [handle]})
        elif project:
            raise AmqError("another host takes only this project's own mail")
    except AmqError as error:
        raise AmqError(
            f"{handle} could not answer {message.author(original.header)} from there ({error}); "
            f"ask {handle} yourself, and pass the answer on"
        ) from None
    return keys


def check_fallback(route: Route, delivery: str, recipients: list[str]) -> None:
    """Refuse a fallback that could never help, before anyone has been asked."""
    if route.delivery == delivery and route.to[0] in recipients:
        raise UsageError(f"{route.to[0]} is asked already; name another agent as the fallback")


def _send_copy(original: Message, route: Route, note: bytes, place: str, is_ours: bool, of: str, by: str = "") -> Sent:
    """`place` is the root that has its attachments, and `of` the id under which its last recipient has it.

    `by` is who answers for it, if that is not the route's sender.
    """
    target = " ".join((of, route.to[0], route.project, _session_of(route)))
    draft = Draft(thread=original.thread, key=f"forward {target} {note.decode(errors='replace')}")
    draft.with_body(note.rstrip(b"\n") + b"\n\n" + original.body_bytes if note.strip() else original.body_bytes, True)
    draft.refs = message.chain([*original.refs, *dict.fromkeys((original.id, of))])
    draft.more = {key: original.header[key] for key in _KEPT if key in original.header}
    draft.more |= {"own_kind": original.kind == "todo" and message.is_request(original.header)}
    forwarder = by or (f"{route.me}@{route.source.project}" if route.project else route.me)
    draft.more |= _return_address(original, route, is_ours) | {"forwards": of, "forwarded_by": forwarder}
    if original.attachments:
        from amq.mail import attachments

        for entry in original.attachments:
            try:
                draft.stored[entry["name"]] = attachments.verified(place, entry)[1]
            except AmqError as error:
                raise AmqError(f'nothing was forwarded, because of the attachment "{entry["name"]}": {error}') from None
    return composing.send(route, draft)


def _mark_for(route: Route, sent: Sent, found: Standing) -> Mark:
    is_elsewhere = route.project != found.project_and_session()[0]
    project = (route.project or route.source.project) if is_elsewhere else ""
    facts: Mark = {"fate": "forwarded", "by": route.me, "to": route.to[0], "as": sent.id}
    return facts | {"project": project, "session": _session_of(route)}


def pass_on(sent: Message, standings: list[Standing], route: Route, note: bytes = b"") -> Sent:
    """As its sender, from these recipients. The copy goes first, so that a crash never leaves it with nobody."""
    copy = _send_copy(sent, route, note, standings[0].place, True, standings[0].id)
    for found in standings:
        cancelling.call_off(route.source, route.me, found, _mark_for(route, copy, found))
    _undo_if_outrun(route, copy, standings)
    return copy


def _undo_if_outrun(route: Route, copy: Sent, standings: list[Standing]) -> None:
    """A cancel or another forward may have come between the look and the mark."""
    if any(found.reloaded().mark.get("as") == copy.id for found in standings):
        return
    root, stray = route.source, copy._as_message()
    for found in standing.of_sent(Correspondence(root, route.me, stray.created), stray, copy.root):
        cancelling.call_off(root, route.me, found, {"fate": "cancelled", "by": route.me})
    raise _too_late(standings[0].reloaded())


def _too_late(found: Standing) -> AmqError:
    fate = f"forwarded to {found.mark.get('to')}" if found.fate == "forwarded" else found.fate
    step = "ask anew with `amq ask`"
    return AmqError(f"{found.id} is no longer open ({fate}), so nothing was forwarded; {step}", found.fate)


def _is_done_already(found: Standing, route: Route) -> bool:
    """By this very call, which may have been cut short."""
    return found.fate == "forwarded" and (found.mark.get("by"), found.mark.get("to")) == (route.me, route.to[0])


def _as_sender(original: Message, route: Route, note: bytes) -> Sent:
    mail = Correspondence(route.source, route.me, original.created)
    ends = []
    for found in standing.of_sent(mail, original):
        while found.forwarded and not (_is_done_already(found, route) and not found.forwarded.forwarded):
            found = found.forwarded
        ends.append(found)
    if any((found.place, found.handle) == (route.delivery, route.to[0]) for found in ends):
        raise UsageError(f"{route.to[0]} has {original.id} already; name another recipient")
    if not message.is_request(original.header):
        return _send_copy(original, route, note, ends[0].place, True, original.id)
    if not (left := [found for found in ends if found.fate in _CAN_GO_ON or _is_done_already(found, route)]):
        raise _too_late(ends[0])
    # Those who are getting on with it keep it, if others have let it down.
    return pass_on(original, [found for found in left if found.problem or found.fate != "open"] or left, route, note)


def as_recipient(original: Message, route: Route, note: bytes = b"", *, by: str = "") -> Sent:
    root, me = route.source, route.me
    if not message.is_request(original.header):
        return _send_copy(original, route, note, root.path, False, original.id, by)
    found = standing.of_received(root, me, original)
    if not (found.fate in _CAN_GO_ON or _is_done_already(found, route)):
        raise _too_late(found)
    if route.delivery == root.path and route.to[0] in original.to:
        raise UsageError(f"{route.to[0]} has {original.id} already; to leave it to them, use `amq reply --decline`")
    copy = _send_copy(original, route, note, root.path, False, original.id, by)
    mark, _ = holding.call_off(found.mailbox_dir, found.name, _mark_for(route, copy, found))
    _undo_if_outrun(route, copy, [found])
    marking.tell_far_asker(root, me, original, mark)
    if boxes.lease_of(found.mailbox_dir, found.name):
        try:
            leases.ack(Inbox(root, me), found.name)
        except LeaseError:
            pass  # It has just run out, and the mark keeps the message from coming back.
    return copy


def forward(route: Route, message_id: str, note: bytes = b"") -> tuple[str, Sent]:
    """Returns the whole id of the original, and the copy. Safe to repeat."""
    root, me = route.source, route.me
    mailbox_dir, places = layout.mailbox(root.path, me), (*boxes.ALL, boxes.WITHDRAWN)
    if (route.delivery, route.to[0]) == (root.path, me):
        raise UsageError(f'"{me}" is you; name another agent')
    box, original = boxes.fetch(mailbox_dir, boxes.resolve(mailbox_dir, message_id, places), places)
    if box != "sent":
        if box == boxes.WITHDRAWN and not message.is_request(original.header):
            raise boxes.not_found(mailbox_dir, original._name)
        return id_of(original._name), as_recipient(original, route, note)
    if original.sender != me:
        raise AmqError(f"{me} has forwarded {original.id} already; only {original.to[0]} or {original.sender} can now")
    return original.id, _as_sender(original, route, note)
