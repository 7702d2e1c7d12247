"""Call off mail that one has sent: withdraw it where it is unread, and tell those who have read it."""

from __future__ import annotations

from amq.base import message
from amq.base.errors import AmqError, UsageError
from amq.mail import marking, notices
from amq.mail.draft import Draft
from amq.mail.mailbox import boxes, holding, marks, tracking
from amq.mail.send import composing, routing
from amq.queue import layout
from amq.requests import store
from amq.requests.correspondence import Correspondence
from amq.requests.records import Released

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.message import Message
    from amq.mail.mailbox.marks import Mark
    from amq.queue.roots import Root
    from amq.requests.store import StoredRequest

MAX_REASON = 2000


def own_message(root: Root, me: str, message_id: str) -> Message:
    """Sent mail that `me` may cancel. A request that it has only forwarded is still its first sender's."""
    sent = tracking.sent_message(root, me, message_id)
    if sent.sender != me and message.is_request(sent.header):
        raise AmqError(f"{sent.id} is {sent.sender}'s message, which {me} only forwarded; ask {sent.sender} to cancel")
    return sent


def unanswered(root: Root, me: str, sent: Message) -> list[StoredRequest]:
    """The copies, after any forwards, of those who have neither answered nor declined. Raises AmqError if none is."""
    copies = [request.last for request in store.of_sent(Correspondence(root, me, sent.created), sent)]
    by_mailbox = {copy.mailbox_dir: copy for copy in copies if copy.allows("cancel")}
    if not by_mailbox:
        names = ", ".join(dict.fromkeys(copy.handle for copy in copies))
        raise AmqError(
            f"{sent.id} has been answered by {names}, so nothing was changed; follow it up with `amq send`", "answered"
        )
    return list(by_mailbox.values())


def _send_notice(root: Root, me: str, request: StoredRequest, mark: Mark) -> None:
    """Tell a recipient who may be working on the request to stop."""
    route = routing.locate(routing.Route(root, me, [request.recipient]))
    what = f"was passed on to {mark.get('to')}" if mark["fate"] == "forwarded" else "is cancelled"
    words = f"{request.id} {what}. Stop any work on it; it needs no answer."
    if reason := mark.get("reason"):
        words += f"\n\n{reason}"
    draft = Draft(
        subject=f"Cancelled: {request.message.subject or request.id}"[:200],
        thread=request.message.thread,
        kind="status",
        priority="urgent",
        key=f"cancel {request.id} {request.handle}",
    ).with_body(words.encode())
    draft.more = notices.CancelNotice(request.id, mark.get("replaced_by")).header_keys()
    composing.send(route, draft)


def _cancel_question_back(root: Root, me: str, question: Message) -> None:
    """A question about a request that is called off needs no answer."""
    mark, _ = holding.call_off(layout.mailbox(root.path, me), question._name, {"fate": "cancelled", "by": me})
    marking.tell_far_asker(root, me, question, mark)


def call_off(root: Root, me: str, request: StoredRequest, new_mark: Mark) -> bool | None:
    """Release one recipient, by marking its copy as cancelled or forwarded.

    Returns True if the recipient will never see it, False if it had read it, and None if another host decides.
    """
    if request.delivery == "missing" and not boxes.directory(request.mailbox_dir, "new"):
        return True  # The mailbox has been removed.
    root.protect_other(request.root_path)
    mark, is_withdrawn = holding.call_off(request.mailbox_dir, request.name, new_mark, withdraws=not request.is_remote)
    if not marks.calls_off(mark) or mark.get("by") != new_mark["by"]:
        return is_withdrawn  # The recipient was faster, and has finished it or passed it on.
    if question := request.question:
        _cancel_question_back(root, me, question)
    if request.has_replied and mark["fate"] == "forwarded":
        return is_withdrawn  # It has declined, and needs no telling.
    if request.is_remote:
        _send_notice(root, me, request, mark)
        return None
    if is_withdrawn or tracking.state(request.mailbox_dir, request.name) in ("dead", "missing"):
        return True
    # Whoever has read plain mail that is replaced learns as much from the new message.
    if message.is_request(request.message.header) or "replaced_by" not in mark:
        _send_notice(root, me, request, mark)
    return False


def cancel(root: Root, me: str, sent: Message, reason: str = "", replaced_by: str = "") -> list[Released]:
    """Release each recipient who has not answered. Safe to repeat."""
    if not isinstance(reason, str):
        raise UsageError("the reason must be a string")
    if len(reason) > MAX_REASON:
        raise UsageError(f"the reason is over {MAX_REASON:,} characters; keep it to a line or two", "too_large")
    mark: Mark = {"fate": "cancelled", "by": me, "reason": reason.strip(), "replaced_by": replaced_by}
    released = []
    for request in unanswered(root, me, sent):
        while True:
            withdrawn = call_off(root, me, request, mark)
            request = request.reloaded()
            if not request.forwarded:
                break
            request = request.last  # It was forwarded after we had looked, so cancel the new copy.
        released.append(Released(request.handle, withdrawn))
    return released
