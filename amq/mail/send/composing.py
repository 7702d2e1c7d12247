"""Turn a draft into a message, and deliver that along a route."""

from __future__ import annotations

from amq.base import clock, fs, message
from amq.base.errors import AmqError, Option, UsageError, cause, from_os
from amq.base.message import id_of
from amq.mail import delivery
from amq.queue import layout, presence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from amq.base.codec import Json
    from amq.mail.draft import Draft
    from amq.mail.send.routing import Route


class Sent:
    """A delivered message, with its `id`, `thread`, `subject` and `to`, and the `root` of its first recipient.

    It is `replayed` if its key had been used, so that this is the earlier message. With `diff`, `files` has the
    paths in its patch, and `uncommitted` those of the sender's files that are not committed.
    """

    _replaced = ""  # The id of the mail whose place it has taken.

    def __init__(self, route: Route, header: Json, outbox_error: str = "", replayed: bool = False) -> None:
        self.id: str = header["id"]
        self.thread: str = header["thread"]
        self.to: list[str] = list(header["to"])
        self.subject: str = header.get("subject", "")
        self.root = route.delivery
        self.replayed = replayed
        self.files: list[str] = []
        self.uncommitted: list[str] = []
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
        mailboxes = self._route.mailboxes(self.to)
        activities = {handle: presence.activity(mailbox_dir) for handle, mailbox_dir in mailboxes.items()}
        return {handle: activity for handle, activity in activities.items() if activity.state in presence.STUCK}

    def __repr__(self) -> str:
        return f"<Sent {self.id!r} to {self.to!r}>"


def check(route: Route, draft: Draft) -> None:
    if len(route.recipients) > 1 and not (draft.thread or route.everyone):
        raise UsageError("mail to several recipients needs a thread", remedy=[Option("thread", "add {} NAME")])


def _whole_refs(route: Route, refs: list[str]) -> list[str]:
    """Expand those that are short ids of the sender's own mail."""
    ends = {ref: ref.partition("_")[2] if ref.startswith("pid") else ref for ref in refs}  # See `message.short_ids`.
    short = [ref for ref, end in ends.items() if len(end) == 8 and not end.strip("0123456789abcdef")]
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
    from contextlib import ExitStack

    from amq.mail.attachments import STORE, Parcel

    ctx, first_root = route.source.ctx, route.delivery
    with Parcel(ctx, first_root, draft.attach, draft.stored) as parcel, ExitStack() as other_parcels:
        header["attachments"] = entries = parcel.stage()

        def store_attachments() -> None:
            """Other roots copy from the first, so that all have the same bytes even if a file is being changed."""
            parcel.commit()
            stored = {entry["name"]: f"{first_root}/{STORE}/{entry['sha256']}" for entry in entries}
            for root in sorted(set(route.roots().values()) - {first_root}):
                copy = other_parcels.enter_context(Parcel(ctx, root, (), stored))
                copy.stage()
                copy.commit()

        return _send(route, draft, header, store_attachments)


def _send(route: Route, draft: Draft, header: Json, store_attachments: Callable[[], None]) -> Sent:
    data = message.render(header, draft.body)
    if not draft.key:
        store_attachments()
        return Sent(route, header, _deliver(route, draft, route.to, header["id"], data))
    from amq.mail.send.keys import Key

    with Key(route, draft, header) as key:
        still_to_reach, outbox_error = key.claim(), ""
        if not key.delivered:
            store_attachments()
            if key.replayed:  # The header now has the id and time of the first try.
                data = message.render(header, draft.body)
            outbox_error = _deliver(route, draft, still_to_reach, header["id"], data)
            key.finish()
    return Sent(route, header, outbox_error, key.replayed)


def _record_as_the_persons(route: Route, recipients: list[str], name: str, data: bytes) -> None:
    """Unless an agent or a job is sending it. Without a record, the mail still goes."""
    from amq.base import state_folder
    from amq.mail.mailbox import by_person

    ctx, outcome = route.source.ctx, "its reader will take this mail for a colleague's, not for the person's"
    if sign := ctx.identity.sign_of_an_agent():
        return ctx.warn(f"{outcome}, since this call is taken for an agent's or a job's ({sign})")
    # A repeated send takes its recipients from the key's record, which anyone could have changed.
    mailboxes = route.mailboxes([handle for handle in recipients if handle in route.to])
    try:
        by_person.record(layout.mailbox(route.source.path, route.me), mailboxes.values(), name, data)
    except OSError as error:
        ctx.warn(f"{outcome}, since it cannot be recorded ({cause(error)}); make {state_folder.path()} writable")


def _deliver(route: Route, draft: Draft, recipients: list[str], message_id: str, data: bytes) -> str:
    """Deliver finished bytes. Returns why the sender's own copy failed, or ""."""
    name = f"{message_id}.md"
    try:
        for path in route.missing:
            fs.make_dirs(path, inside=path.rpartition("/")[0])  # The list has parents first, but never the root.
    except OSError as error:
        raise from_os(error, "nothing was sent") from None
    # To another project, our `user` is a stranger. The record comes first, since a reader may be waiting.
    if route.me == layout.HUMAN and route.source.ctx.speaks_for_the_person and not (route.project or draft.only_relays):
        _record_as_the_persons(route, recipients, name, data)
    own = layout.mailbox(route.source.path, route.me)
    copy, problem = f"{own}/outbox/sent/{name}", ""
    try:
        if not route.has_outbox:
            layout.make_box(route.source.path, f"agents/{route.me}/outbox/sent")
    except (OSError, AmqError) as error:
        copy, problem = "", cause(error) if isinstance(error, OSError) else str(error)
    inboxes = {handle: f"{mailbox_dir}/inbox" for handle, mailbox_dir in route.mailboxes(recipients).items()}
    if problem := delivery.deliver(inboxes, name, data, copy) or problem:
        route.source.ctx.warn(f"{message_id} was delivered, but your outbox has no copy of it: {problem}")
    if route.source.ctx.shows_presence:
        presence.touch(own)
    return problem
