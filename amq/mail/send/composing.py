"""Turn what a sender wrote, a `Draft`, into a message, and deliver that along a route."""

from __future__ import annotations

from amq.base import clock, fs, message
from amq.base.errors import AmqError, Option, UsageError, cause, from_os
from amq.base.message import id_of
from amq.mail.mailbox import delivery
from amq.queue import layout, presence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import IO, Any

    from amq.base.codec import Json
    from amq.mail.send.routing import Route


class Draft:
    """What a sender wrote. Raises UsageError for whatever a reader would reject.

    The constructor's arguments are the options of a send, with their defaults and checks. A front end that offers
    one gives it the same name, and `from_options` then passes it on.
    """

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
        attach: Sequence[str] = (),
        key: str = "",
        request: bool | None = None,
        fyi: bool = False,
        expires: float | None = None,
        replaces: str = "",
        diff: bool = False,
        base: str = "",
        include: Sequence[str] = (),
    ) -> None:
        """`expires` is in seconds from the sending. Unless `request` is given, the kind says whether it is one."""
        if not (context is None or isinstance(context, dict)):
            raise UsageError('the context must be a JSON object, such as {"path": "src/app.py"}')
        for word in (subject, thread, kind, priority, key, replaces, base, *labels, *refs):
            if not isinstance(word, str):
                raise UsageError(
                    "subject, thread, kind, priority, key, replaces, base, labels and refs must be strings"
                )
        if base and not diff:
            raise UsageError("a base is what a patch is made against", remedy=[Option("diff", "add {}")])
        if include and not diff:
            raise UsageError("only a patch can include a file", remedy=[Option("diff", "add {}")])
        if not (expires is None or (type(expires) in (int, float) and 0 < expires < 9.4e9)):
            raise UsageError("expires must be a number of seconds, more than 0 and under 300 years")
        self.body = b""
        self.subject, self.thread = subject.strip(), thread.strip()
        self.kind = kind and message.check_choice("kind", kind, message.KINDS)
        self.priority = priority and message.check_choice("priority", priority, message.PRIORITIES)
        self.labels, self.refs, self.context = list(labels), list(refs), context
        self.attach, self.key = attach, key
        self.diff, self.base = bool(diff), base.strip()  # The `Sender` turns these into an attachment.
        self.include = include
        # Set by a front end that runs outside its caller's sandbox. From an absolute path, it gives the reason why that
        # file must stay out of the patch, or "". With it, no Git filter is run either.
        self.withhold: Callable[[str], str] | None = None
        self.fyi, self.expires, self.replaces = bool(fyi), expires, replaces.strip()
        self.expects_reply = None if request is None else bool(request)
        self.more: Json = {}  # Header keys that amq itself sets, over all others.
        self.stored: dict[str, str] = {}  # Attachments whose paths do not give their names: each path by its name.
        self._open: list[IO[bytes]] = []
        if request:
            self.expect_a_reply()

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Draft:
        """From a front end's arguments by name. Those that are no options of a draft are left out."""
        return cls(**{name: options[name] for name in cls.__init__.__kwdefaults__ or () if name in options})

    def attach_open(self, name: str, file: IO[bytes]) -> None:
        """Attach a temporary file that has no path. It stays open as long as the draft lives."""
        from amq.mail.mailbox import attachment_names

        descriptor = file.fileno()
        file.flush()
        if file.seek(0, 2) > message.MAX_ATTACHMENT:
            raise UsageError(f"{name} is over the limit of 1 GiB for an attachment; send its path instead", "too_large")
        file.seek(0)  # On macOS, /dev/fd shares the position.
        self._open.append(file)
        self.stored[attachment_names.distinct([*self.stored, name])[-1]] = f"/dev/fd/{descriptor}"

    def expect_a_reply(self) -> None:
        if self.fyi:
            raise UsageError("a request must wake its reader", remedy=[Option("fyi", "leave out {}")])
        self.expects_reply = True

    def as_question(self) -> Draft:
        self.expect_a_reply()
        self.kind = self.kind or "question"
        return self

    def with_body(self, body: bytes, allow_empty: bool = False) -> Draft:
        """The body comes last, so that no other mistake waits for stdin."""
        if not (allow_empty or self.attach or self.stored or self.diff or _has_visible_text(body)):
            ways = (Option("body", "pass {} TEXT"), Option("allow_empty", ", pipe text in, or add {}"))
            raise UsageError("the body is empty", remedy=ways)
        self.body = body
        return self


def _has_visible_text(body: bytes) -> bool:
    """Whether a reader would see anything of it."""
    if body[:1].isalnum():
        return True
    return any(c.isprintable() and not c.isspace() for c in set(body.decode(errors="replace")))


class Sent:
    """A delivered message, with its `id`, `thread`, `subject` and `to`, and the `root` that it went to.

    It is `replayed` if its key had been used, so that this is the earlier message. With `diff`, `files` has the
    paths in its patch.
    """

    _replaced = ""  # The id of the mail whose place it has taken.

    def __init__(self, route: Route, header: Json, outbox_error: str = "", replayed: bool = False) -> None:
        self.id: str = header["id"]
        self.thread: str = header["thread"]
        self.to: list[str] = list(header["to"])  # The header has the route's own list, which later mail uses.
        self.subject: str = header.get("subject", "")
        self.root = route.delivery
        self.replayed = replayed
        self.files: list[str] = []
        self._header = header
        self._route = route
        self._outbox_error = outbox_error
        self._count_unread: Callable[[], int] = lambda: 0  # A reply sets this.

    @property
    def left_out(self) -> list[str]:
        """The paths whose changes are not in its patch."""
        return list(message.left_out_of(self._header))

    @property
    def unread_in_thread(self) -> int:
        """For a reply, the sender's mail in that thread that is now unread, and that it may have crossed."""
        return self._count_unread()

    @property
    def agents(self) -> dict[str, dict[str, str]]:
        """The recipients that are now blocked, limited or gone, each with its `state`, `since` and `detail`."""
        return {handle: activity.row() for handle, activity in self._stuck().items()}

    def _as_message(self) -> message.Message:
        """The message that was sent, without its body."""
        return message.Message(self._header | {"to": self.to}, b"", f"{self.id}.md", 0)

    def _stuck(self) -> dict[str, presence.Activity]:
        activities = {handle: presence.activity(layout.mailbox(self.root, handle)) for handle in self.to}
        return {handle: activity for handle, activity in activities.items() if activity.state in presence.STUCK}

    def __repr__(self) -> str:
        return f"<Sent {self.id!r} to {self.to!r}>"


def check(route: Route, draft: Draft) -> None:
    if len(route.to) > 1 and not (draft.thread or route.everyone):
        raise UsageError("mail to several recipients needs a thread", remedy=[Option("thread", "add {} NAME")])


def _whole_refs(route: Route, refs: list[str]) -> list[str]:
    """Expand those that are short ids of the sender's own mail."""
    short = [ref for ref in refs if len(ref) == 8 and not ref.strip("0123456789abcdef")]
    if not short:
        return refs
    from amq.mail.mailbox import boxes

    mailbox_dir = layout.mailbox(route.source.path, route.me)
    return [id_of(boxes.resolve(mailbox_dir, ref, boxes.ALL)) if ref in short else ref for ref in refs]


def compose(route: Route, draft: Draft) -> Json:
    """The header of a new message."""
    check(route, draft)
    created = clock.stamp()
    expires = draft.expires and clock.stamp((clock.instant(created) or 0) + int(draft.expires * clock.SECOND))
    message_id = message.new_id(created)
    header = {
        "schema": 1,
        "id": message_id,
        "from": route.me,
        "to": route.to,
        "thread": draft.thread or (f"all/{message_id[-8:]}" if route.everyone else route.thread()),
        "subject": draft.subject,
        "created": created,
        "refs": draft.refs and _whole_refs(route, draft.refs),
        "priority": draft.priority or (draft.kind and "normal"),
        "kind": draft.kind,
        "labels": draft.labels,
        "context": draft.context,
        "expects_reply": draft.expects_reply,
        "own_kind": draft.kind == "todo" and bool(draft.refs),
        "fyi": draft.fyi,
        "expires": expires,
        **route.header_keys(),
        **draft.more,
    }
    # Empty keys are left out. `expects_reply: false` says something: that a question or a todo is no request.
    return {key: value for key, value in header.items() if value or (key, value) == ("expects_reply", False)}


def send(route: Route, draft: Draft) -> Sent:
    """Once this returns, every recipient has the message, and it survives a power cut."""
    header = compose(route, draft)
    if not (draft.attach or draft.stored):
        return _send(route, draft, header, lambda: None)
    from amq.mail.attachments import Parcel

    with Parcel(route.source.ctx, route.delivery, draft.attach, draft.stored) as parcel:
        header["attachments"] = parcel.stage()
        return _send(route, draft, header, parcel.commit)


def _send(route: Route, draft: Draft, header: Json, store_attachments: Callable[[], None]) -> Sent:
    data = message.render(header, draft.body)
    if not draft.key:
        store_attachments()
        return Sent(route, header, _deliver(route, route.to, header["id"], data))
    from amq.mail.send.keys import Key

    with Key(route, draft, header) as key:
        still_to_reach, outbox_error = key.claim(), ""
        if not key.delivered:
            store_attachments()
            if key.replayed:  # The header now has the id and time of the first try.
                data = message.render(header, draft.body)
            outbox_error = _deliver(route, still_to_reach, header["id"], data)
            key.finish()
    return Sent(route, header, outbox_error, key.replayed)


def _deliver(route: Route, recipients: list[str], message_id: str, data: bytes) -> str:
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
        if not route.has_outbox:
            layout.make_box(route.source.path, f"agents/{route.me}/outbox/sent")
    except (OSError, AmqError) as error:
        copy, problem = "", cause(error) if isinstance(error, OSError) else str(error)
    inboxes = {handle: f"{layout.mailbox(route.delivery, handle)}/inbox" for handle in recipients}
    if problem := delivery.deliver(inboxes, name, data, copy) or problem:
        route.source.ctx.warn(f"{message_id} was delivered, but your outbox has no copy of it: {problem}")
    if route.source.ctx.shows_presence:
        presence.touch(own)
    return problem
