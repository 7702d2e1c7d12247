"""Compose a message and deliver it along a route."""

from __future__ import annotations

from amq import clock, fs, message
from amq.core import delivery, layout, presence
from amq.errors import AmqError, UsageError, cause, from_os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.codec import Json
    from amq.core.routing import Route


class Draft:
    """What a sender wrote. Raises UsageError for whatever a reader would reject."""

    def __init__(
        self,
        *,
        subject: str = "",
        thread: str = "",
        kind: str = "",
        priority: str = "",
        labels: Sequence[str] = (),
        refs: Sequence[str] = (),
        context: Json | None = None,
    ) -> None:
        if not (context is None or isinstance(context, dict)):
            raise UsageError('the context must be a JSON object, such as {"path": "src/app.py"}')
        if not all(isinstance(word, str) for word in (subject, thread, kind, priority, *labels, *refs)):
            raise UsageError("the subject, thread, kind, priority, labels and refs must be strings")
        self.body = b""
        self.subject, self.thread = subject.strip(), thread.strip()
        self.kind = message.check_choice("kind", kind, message.KINDS)
        self.priority = message.check_choice("priority", priority, message.PRIORITIES)
        self.labels, self.refs, self.context = list(labels), list(refs), context

    def with_body(self, body: bytes, allow_empty: bool = False) -> Draft:
        """The body comes last, so that no other mistake waits for stdin."""
        if not allow_empty and not _visible(body):
            raise UsageError("the body is empty; pass --body TEXT, pipe text in, or add --allow-empty")
        self.body = body
        return self


def _visible(body: bytes) -> bool:
    if body[:1].isalnum():
        return True
    return any(c.isprintable() and not c.isspace() for c in set(body.decode(errors="replace")))


class Sent:
    """A delivered message. `root` is the queue that it was delivered to."""

    def __init__(self, route: Route, header: Json, outbox_error: str = "") -> None:
        self.id: str = header["id"]
        self.thread: str = header["thread"]
        self.to: list[str] = header["to"]
        self.subject: str = header.get("subject", "")
        self.root = route.delivery
        self._route = route
        self._outbox_error = outbox_error

    def __repr__(self) -> str:
        return f"<Sent {self.id!r} to {self.to!r}>"


def check(route: Route, draft: Draft) -> None:
    if len(route.to) > 1 and not draft.thread:
        raise UsageError("mail to several recipients needs a thread; add --thread NAME")


def compose(route: Route, draft: Draft) -> Json:
    check(route, draft)
    created = clock.stamp()
    header = {
        "schema": 1,
        "id": message.new_id(created),
        "from": route.me,
        "to": route.to,
        "thread": draft.thread or route.thread(),
        "subject": draft.subject,
        "created": created,
        "refs": draft.refs,
        "priority": draft.priority or (draft.kind and "normal"),
        "kind": draft.kind,
        "labels": draft.labels,
        "context": draft.context,
        **route.stamp(),
    }
    return {key: value for key, value in header.items() if value}


def send(route: Route, draft: Draft) -> Sent:
    """Once this returns, every recipient has the message, and it survives a power cut."""
    header = compose(route, draft)
    return Sent(route, header, post(route, route.to, header["id"], message.render(header, draft.body)))


def post(route: Route, recipients: list[str], message_id: str, data: bytes) -> str:
    """Deliver finished bytes. Returns why the sender's own copy failed, or ""."""
    name = f"{message_id}.md"
    try:
        for path in route.missing:
            fs.make_dirs(path)
    except OSError as error:
        raise from_os(error, "nothing was sent") from None
    own = layout.mailbox(route.source.path, route.me)
    copy, problem = f"{own}/outbox/sent/{name}", ""
    try:
        layout.make_box(route.source.path, f"agents/{route.me}/outbox/sent")
    except (OSError, AmqError) as error:
        copy, problem = "", cause(error) if isinstance(error, OSError) else str(error)
    inboxes = {handle: f"{layout.mailbox(route.delivery, handle)}/inbox" for handle in recipients}
    if problem := delivery.deliver(inboxes, name, data, copy) or problem:
        route.source.ctx.warn(f"{message_id} was delivered, but your outbox has no copy of it: {problem}")
    presence.touch(own)
    return problem
