"""Answer a message, wherever it came from."""

from __future__ import annotations

from amq.core import boxes, layout, routing, sending
from amq.errors import AmqError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.core.roots import Root
    from amq.core.routing import Route
    from amq.core.sending import Draft, Sent

_ANSWERS = {"question": "answer", "review_request": "review_response"}


class Reply:
    """A reply whose original has been found and whose route is sound. The original stays unread."""

    def __init__(self, root: Root, me: str, to_id: str, *, strict: bool = False) -> None:
        name = boxes.file_name(to_id)
        root.require()
        self.box, self.original = boxes.fetch(layout.mailbox(root.path, me), name, ("new", "held", "cur", "sent"))
        header = self.original.header
        if self.box == "sent" and header.get("reply_to"):
            raise AmqError(
                f"{self.original.id} is your own message to another session or project; "
                "follow it up with `amq send --thread`, or reply to their answer"
            )
        self.route: Route = routing.for_reply(root, me, header)
        routing.check_recipients(self.route, strict=strict, allow_unknown=True)

    def send(self, draft: Draft) -> Sent:
        original = self.original
        subject = original.subject.strip() or "(no subject)"
        draft.subject = draft.subject or (subject if subject[:3].lower() == "re:" else f"Re: {subject}")
        draft.kind = draft.kind or _ANSWERS.get(original.kind, original.kind)
        draft.thread = original.thread
        draft.refs = [*original.refs, original.id]
        return sending.send(self.route, draft)
