"""Call off mail that one has sent: withdraw it where it is unread, and tell those who have read it."""

from __future__ import annotations

from amq.base import message
from amq.base.errors import AmqError, UsageError
from amq.mail import marking
from amq.mail.mailbox import boxes, holding, marks, tracking
from amq.mail.send import composing, routing
from amq.mail.send.draft import Draft
from amq.queue import layout
from amq.requests import standing
from amq.requests.correspondence import Correspondence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.message import Message
    from amq.mail.mailbox.marks import Mark
    from amq.queue.roots import Root
    from amq.requests.standing import Standing

MAX_REASON = 2000


def own_message(root: Root, me: str, message_id: str) -> Message:
    sent = tracking.sent_message(root, me, message_id)
    if sent.sender != me and message.is_request(sent.header):
        raise AmqError(f"{sent.id} is {sent.sender}'s message, which {me} only forwarded; ask {sent.sender} to cancel")
    return sent


def _is_unanswered(found: Standing) -> bool:
    return found.fate == "cancelled" or not (found.has_replied or found.fate == "answered")


def unanswered(root: Root, me: str, sent: Message) -> list[Standing]:
    """Those who have it in the end, and have neither answered nor declined. Raises AmqError if there are none."""
    ends = [found.last for found in standing.of_sent(Correspondence(root, me, sent.created), sent)]
    left = {found.mailbox_dir: found for found in ends if _is_unanswered(found)}
    if not left:
        names = ", ".join(dict.fromkeys(found.handle for found in ends))
        raise AmqError(
            f"{sent.id} has been answered by {names}, so nothing was changed; follow it up with `amq send`", "answered"
        )
    return list(left.values())


def _notify(root: Root, me: str, found: Standing, mark: Mark) -> None:
    project, session = found.project_and_session()
    route = routing.locate(
        routing.Route(root, me, [found.handle], project, session if found.place != root.path else "")
    )
    what = f"was passed on to {mark.get('to')}" if mark["fate"] == "forwarded" else "is cancelled"
    words = f"{found.id} {what}. Stop any work on it; it needs no answer."
    draft = Draft(
        subject=f"Cancelled: {found.request.subject or found.id}"[:200],
        thread=found.request.thread,
        kind="status",
        priority="urgent",
        key=f"cancel {found.id} {found.handle}",
    ).with_body("\n\n".join(filter(None, (words, mark.get("reason")))).encode())
    draft.more = {"cancels": found.id, "replaced_by": mark.get("replaced_by")}
    composing.send(route, draft)


def call_off(root: Root, me: str, found: Standing, facts: Mark) -> bool | None:
    """Release one recipient. True if it is withdrawn, False if it had been read, None if another host decides."""
    if found.state == "missing" and not boxes.directory(found.mailbox_dir, "new"):
        return True  # The mailbox has been removed.
    root.protect_other(found.place)
    mark, is_withdrawn = holding.call_off(found.mailbox_dir, found.name, facts, withdraws=not found.is_far)
    if mark["fate"] not in marks.CALLED_OFF or mark.get("by") != facts["by"]:
        return is_withdrawn  # The recipient was faster, and has finished it or passed it on.
    if asked := found.question:  # It needs no answer now.
        own = layout.mailbox(root.path, me)
        marking.tell_far_asker(root, me, asked, holding.call_off(own, asked._name, {"fate": "cancelled", "by": me})[0])
    if found.has_replied and mark["fate"] == "forwarded":
        return is_withdrawn  # It has declined, and needs no telling.
    if found.is_far:
        _notify(root, me, found, mark)
        return None
    if is_withdrawn or tracking.state(found.mailbox_dir, found.name) in ("dead", "missing"):
        return True
    if message.is_request(found.request.header) or "replaced_by" not in mark:
        _notify(root, me, found, mark)
    return False


def cancel(
    root: Root, me: str, sent: Message, reason: str = "", replaced_by: str = ""
) -> list[tuple[str, bool | None]]:
    """For each recipient who has not answered, its handle and what `call_off` gives. Safe to repeat."""
    if not isinstance(reason, str):
        raise UsageError("the reason must be a string")
    if len(reason) > MAX_REASON:
        raise UsageError(f"the reason is over {MAX_REASON:,} characters; keep it to a line or two", "too_large")
    facts: Mark = {"fate": "cancelled", "by": me, "reason": reason.strip(), "replaced_by": replaced_by}
    done = []
    for found in unanswered(root, me, sent):
        withdrawn = call_off(root, me, found, facts)
        # It may have been forwarded since we looked.
        while (found := found.reloaded()).forwarded:
            withdrawn = call_off(root, me, found := found.last, facts)
        done.append((found.handle, withdrawn))
    return done
