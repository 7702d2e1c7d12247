"""Make the copy of a message that is forwarded, addressed so that replies go to whoever first sent it."""

from __future__ import annotations

import os

from amq.base import message
from amq.base.address import Address
from amq.base.errors import AmqError, Step, UsageError
from amq.base.message import Message
from amq.mail.draft import Draft
from amq.mail.send import composing, routing
from amq.queue import layout, roots

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.mail.send.composing import Sent
    from amq.mail.send.routing import Route

_COPIED_KEYS = ("subject", "kind", "priority", "labels", "context", "expects_reply", "fyi", "expires")
_COPIED_VERDICT = ("verdict", "reviewed")  # The copy shows it, but only the original counts.


def first_sender(original: Message, route: Route, is_ours: bool) -> Address:
    """Where it is, as seen by the forwarder. `is_ours` means that the forwarder is that sender."""
    reply_to = None if is_ours else original.header.get("reply_to")
    if not reply_to:
        return Address(original.sender, session=route.source.session)
    project = original.header.get("reply_project", "")
    return Address(original.sender, session=Address.parse(reply_to, project=project).session, project=project)


def _return_address(original: Message, route: Route, is_ours: bool) -> Json:
    """The header keys that lead the new recipient's reply to the first sender. Raises AmqError if none can."""
    root, asker, recipient = route.source, first_sender(original, route, is_ours), route.recipients[0]
    if asker == recipient:
        step = Step("`amq reply --ask`", 'reply with outcome="question"')
        raise UsageError(f"{asker.handle} sent it", remedy=[f"to ask {asker.handle} something in return, use ", step])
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


def send_copy(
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
    draft.more = {key: original.header[key] for key in (*_COPIED_KEYS, *_COPIED_VERDICT) if key in original.header}
    # The copy cites the original, and without this a todo that cites anything would pass for a reply.
    draft.more["own_kind"] = original.kind == "todo" and message.is_request(original.header)
    # A reply that is passed on as it is must not become a job. With a note, it is whatever the forwarder asks for.
    if original.mail_type == "reply" and not note.strip():
        draft.more["forwards_reply"] = True
    forwarder = forwarder or (f"{route.me}@{route.source.project}" if route.project else route.me)
    draft.more |= _return_address(original, route, is_ours) | {"forwards": previous_id, "forwarded_by": forwarder}
    if route.me == layout.HUMAN and (not original.by_person or "note_lines" in original.header):
        # Passing an agent's words on does not make them the person's.
        draft.only_relays = not note.strip()
        draft.more["note_lines"] = 0 if draft.only_relays else note.rstrip(b"\n").count(b"\n") + 1
    if original.attachments:
        from amq.mail import attachments

        for entry in original.attachments:
            # When a recipient's session is removed, the files of its requests go back to each asker's root.
            is_there = os.path.lexists(f"{attachments_in}/{attachments.STORE}/{entry['sha256']}")
            store_in = attachments_in if is_there or layout.is_stand_in(attachments_in) else route.source.path
            try:
                draft.stored[entry["name"]] = attachments.verified(store_in, entry)[1]
            except AmqError as error:
                raise AmqError(f'nothing was forwarded, because of the attachment "{entry["name"]}": {error}') from None
    return composing.send(route, draft)
