"""Send a message in the place of an earlier one."""

from __future__ import annotations

from amq.base import message
from amq.base.errors import AmqError, DeliveryError, Option, Step, UsageError, describe
from amq.mail import outbox
from amq.mail.send import composing
from amq.queue import layout
from amq.requests import cancelling

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.message import Message
    from amq.mail.draft import Draft
    from amq.mail.send.composing import Sent
    from amq.mail.send.routing import Route

_MOST_SEARCHED = 2000  # How much of the newest sent mail is searched for `last`.


def _can_be_last(sent: Message, draft: Draft) -> bool:
    """Whether `--replaces last` may mean this message: one that the agent wrote itself.

    Only a reply replaces a reply, since a report must not take away an answer that someone waits for.
    """
    if sent.mail_type == "notice" or "forwards" in sent.header:
        return False
    return bool(draft.refs) or "refs" not in sent.header


def _latest(route: Route, draft: Draft, before: str = "") -> Message | None:
    """The sender's latest message in the draft's thread; with `before`, the latest that it sent before that id."""
    thread = draft.thread or route.thread()
    files = outbox.newest_first(layout.mailbox(route.source.path, route.me))
    if before:
        ids = [message.id_of(name) for name, _ in files]
        files = files[ids.index(before) + 1 :] if before in ids else []
    for name, path in files[:_MOST_SEARCHED]:
        try:
            sent = message.load(path, name, body=False)
        except (message.Corrupt, FileNotFoundError):
            continue  # It could not be cancelled either.
        if sent.thread == thread and _can_be_last(sent, draft):
            return sent
    return None


def send(route: Route, draft: Draft) -> Sent:
    """The new one goes first, so that a crash leaves the reader with both and never with neither."""
    root, me, named = route.source, route.me, None
    if draft.replaces != "last":
        named = cancelling.own_message(root, me, draft.replaces)
        if message.is_request(named.header) and not draft.key:  # With a key, this may be a retry that is done.
            cancelling.unanswered(root, me, named)  # If it is answered, refuse before anything is sent.
    elif route.everyone and not draft.thread:
        raise UsageError("mail to everyone has a new thread each time", remedy=[Option("thread", "add {} NAME")])
    if named and named.refs and not draft.refs and set(named.to) == set(route.to):
        # In the place of a reply, it must still be the same reply.
        draft.refs = named.refs
        draft.more |= {key: named.header[key] for key in ("outcome", "answers", "expects_reply") if key in named.header}
    old = named or _latest(route, draft)
    sent = composing.send(route, draft)
    if sent.replayed and not named:  # This is a retry, so the latest message is the new one itself.
        old = _latest(route, draft, before=sent.id)
    try:
        if old:
            cancelling.cancel(root, me, old, f"It is replaced by {sent.id}.", replaced_by=sent.id)
            sent._replaced = old.id
    except (AmqError, OSError) as error:
        if old and getattr(error, "code", "") != "answered":
            failure = DeliveryError(
                f"message {sent.id} was delivered, but {old.id} was not cancelled ({describe(error)})",
                remedy=["do not resend it, but ", Step(f"run `amq cancel {old.id}`", f'call cancel(id="{old.id}")')],
            )
            failure.id, failure.delivered = sent.id, tuple(sent.to)
            raise failure from None
    return sent
