"""Call off mail that one has sent: withdraw it where it is unread, and tell those who have read it."""

from __future__ import annotations

from amq.base import message
from amq.base.errors import AmqError, DeliveryError, Step, UsageError, describe
from amq.mail import marking, notices
from amq.mail.mailbox import boxes, holding, marks, tracking
from amq.queue import layout
from amq.requests import store
from amq.requests.records import Released
from amq.requests.reply_index import IndexedMail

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


def _shared_copies(request: StoredRequest, mark: Mark, marked_in: str) -> list[StoredRequest]:
    """The copies of plain mail that a mark in the project `marked_in` names."""
    copies = (request.copy_at(copy, marked_in) for copy in marks.shared_with(mark))
    return [copy.follow_forwards() for copy in copies if copy]


def _final_copies(firsts: list[StoredRequest]) -> list[StoredRequest]:
    """The copy of everyone who has the message now, however it reached them from these recipients."""
    final: dict[tuple[str, str], StoredRequest] = {}
    to_visit = list(firsts)
    for request in to_visit:  # The list grows meanwhile.
        if request.last.place not in final:
            final[request.last.place] = request.last
            for copy in request.chain:
                to_visit += _shared_copies(copy, copy.mark, copy.recipient.project)
    return list(final.values())


def _can_cancel(me: str, copy: StoredRequest) -> bool:
    """A forwarder may have cancelled its own copy of plain mail, and that is not done again."""
    is_done_by_another = copy.is_copy and copy.fate == "cancelled" and copy.mark.get("by") != me
    return copy.allows("cancel") and not is_done_by_another


def unanswered(root: Root, me: str, sent: Message) -> list[StoredRequest]:
    """The copies, after any forwards, of those who have neither answered nor declined. Raises AmqError if none is."""
    mail = IndexedMail(root, me)
    firsts = store.of_sent(mail, sent)
    forwarded_by_me = _shared_copies(firsts[0], marks.read(mail.mailbox_dir, sent._name), "")
    copies = _final_copies([*firsts, *forwarded_by_me])
    if to_cancel := [copy for copy in copies if _can_cancel(me, copy)]:
        return to_cancel
    names = ", ".join(dict.fromkeys(copy.handle for copy in copies))
    step = Step("follow it up with `amq send`", "follow it up with send")
    raise AmqError(f"{sent.id} has been answered by {names}, so nothing was changed", "answered", remedy=[step])


def _cancel_question_back(root: Root, me: str, question: Message) -> None:
    """A question about a request that is called off needs no answer."""
    mark, _ = holding.call_off(layout.mailbox(root.path, me), question._name, {"fate": "cancelled", "by": me})
    marking.tell_far_asker(root, me, question, mark)


def call_off(root: Root, me: str, request: StoredRequest, new_mark: Mark) -> bool | None:
    """Release one recipient, by marking its copy as cancelled or forwarded.

    Returns True if the recipient will never see it, False if it had read it, and None if another host decides.
    """
    root.protect_other(request.root_path)
    if request.delivery in ("missing", "dead") and not boxes.directory(request.mailbox_dir, "new"):
        marks.add_after_removal(request.mailbox_dir, request.name, new_mark)
        return True
    mark, is_withdrawn = holding.call_off(request.mailbox_dir, request.name, new_mark, withdraws=not request.is_remote)
    if not marks.calls_off(mark) or mark.get("by") != new_mark["by"]:
        return is_withdrawn  # The recipient was faster, and has finished it or passed it on.
    if question := request.question:
        _cancel_question_back(root, me, question)
    if request.has_replied and mark["fate"] == "forwarded":
        return is_withdrawn  # It has declined, and needs no telling.
    if request.is_remote:
        notices.tell_to_stop(root, me, request.recipient, request.message, request.id, mark)
        return None
    if is_withdrawn or tracking.state(request.mailbox_dir, request.name) in ("dead", "missing"):
        return True
    # Whoever has read plain mail that is replaced learns as much from the new message.
    if message.is_request(request.message.header) or "replaced_by" not in mark:
        notices.tell_to_stop(root, me, request.recipient, request.message, request.id, mark)
    return False


def cancel(root: Root, me: str, sent: Message, reason: str = "", replaced_by: str = "") -> list[Released]:
    """Release each recipient who has not answered. One that fails does not stop the others. Safe to repeat."""
    if not isinstance(reason, str):
        raise UsageError("the reason must be a string")
    if len(reason) > MAX_REASON:
        raise UsageError(f"the reason is over {MAX_REASON:,} characters; keep it to a line or two", "too_large")
    mark: Mark = {"fate": "cancelled", "by": me, "reason": reason.strip(), "replaced_by": replaced_by}
    released: list[Released] = []
    problems: dict[str, str] = {}  # By handle.
    to_cancel = unanswered(root, me, sent)
    known = {request.place for request in to_cancel}
    for request in to_cancel:  # The list grows if a recipient has forwarded it since we looked.
        try:
            withdrawn = call_off(root, me, request, mark)
            now = request.reloaded()
            new_copies = [copy for copy in _final_copies([now]) if copy.place not in known and _can_cancel(me, copy)]
        except (AmqError, OSError) as error:
            problems[request.handle] = describe(error)
            continue
        known.update(copy.place for copy in new_copies)
        to_cancel += new_copies
        if not now.forwarded:
            released.append(Released(request.handle, withdrawn))
    if problems:
        raise _unfinished(sent, released, problems)
    return released


def _unfinished(sent: Message, released: list[Released], problems: dict[str, str]) -> DeliveryError:
    """The error of a cancel that has not reached everyone. `problems` has the reasons, by handle."""
    reached = tuple(recipient.handle for recipient in released)
    reasons = "; ".join(f"{handle}: {problem}" for handle, problem in list(problems.items())[:5])
    done = f"is cancelled for {', '.join(reached)}, but the cancel is" if reached else "has a cancel that is"
    error = DeliveryError(
        f"{sent.id} {done} not complete for {', '.join(problems)} ({reasons})",
        remedy=[Step(f"run `amq cancel {sent.id}` again", "call cancel again")],
    )
    error.id, error.delivered, error.undelivered = sent.id, reached, tuple(problems)
    return error
