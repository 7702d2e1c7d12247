"""Say in English what has become of a request, for people and for models."""

from __future__ import annotations

from amq.base import codec
from amq.base.message import short
from amq.mail.mailbox import boxes, tracking
from amq.queue import presence
from amq.requests.model import STALLS_AFTER, unhandled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.message import Message
    from amq.requests.store import StoredRequest


def explain(request: StoredRequest, *, quotes: bool = True) -> str:
    """Its fate and, if the recipient holds it up, what that agent is doing.

    Without `quotes` it has no words that the recipient chose, and so is safe to put into another agent's prompt.
    """
    words, agent = _fate(request, quotes), request.agent
    if request.problem == "stalled":
        return f"{words}; stalled: {_why_stalled(request)}"
    if not (request.is_open and (agent.state in presence.STUCK or request.problem in ("quiet", "paused"))):
        return words
    may_show_detail = quotes or agent.is_quiet or agent.is_paused  # In the last two cases, amq wrote the detail.
    return f"{words}; {request.handle} is {agent if may_show_detail else agent.state}"


def explain_plain_mail(mail: StoredRequest) -> str:
    """Mail that wants no answer has no fate, only a place in the recipient's mailbox."""
    if mail.forwarded:
        return f"forwarded to {mail.last.recipient_name}: {explain_plain_mail(mail.last)}"
    if boxes.is_withdrawn(*mail.place) or tracking.is_unseen(mail.mailbox_dir, mail.message):
        return "withdrawn"
    if mail.delivery == "queued" and mail.agent.state in presence.STUCK:
        return f"queued; {mail.handle} is {mail.agent}"
    return mail.delivery


def holdup(request: StoredRequest) -> str:
    """What keeps an open request from being answered, as a sentence about its recipient. "" if nothing does."""
    if request.problem == "stalled" or (request.stall and request.problem == "quiet" and not request.agent.is_quiet):
        return _why_stalled(request)
    if request.question and not (request.cannot_answer or request.stall):
        return f"{request.recipient_name} has asked a question back"
    if request.problem == "unheeded":
        return f"{request.recipient_name} has read it and not answered, even after a reminder"
    if request.problem:
        return f"{request.recipient_name} is {request.agent}"
    return ""


def _place(session: str) -> str:
    return f"session {session}" if session else "the base root"


def _why_stalled(request: StoredRequest) -> str:
    if request.runs_only_as:
        places = " and ".join(_place(agent.session) for agent in request.runs_only_as[:5])
        return f"{request.recipient_name} runs in {places} and reads no mail in {_place(request.recipient.session)}"
    return f"{request.recipient_name} has shown no work on it for over {STALLS_AFTER // 60} minutes"


def _fate(request: StoredRequest, quotes: bool) -> str:
    match fate := request.fate:
        case "open":
            return _open(request, quotes)
        case "answered":
            return "answered" if request.reply else "answered by an ack"
        case "declined":
            return "declined" + (_quotation(request, request.reply) if quotes and request.reply else "")
        case "forwarded":
            words = "forwarded"
            if request.forwarded:
                words += f" to {request.last.recipient_name}: {explain(request.last, quotes=quotes)}"
            return words + _late_answer(request, quotes)
        case "failed":
            reason = request.failure_reason() if quotes else ""
            if len(reason) > 300:  # Keep the end too, since a program's stderr has the cause last.
                reason = f"{reason[:80]}…{reason[-220:]}"
            return "dead, so it has failed" + (f": {codec.quote(reason)}" if reason else "")
        case "cancelled" | "expired":
            return fate + _late_answer(request, quotes)
        case _:
            unhandled(fate)


def _late_answer(request: StoredRequest, quotes: bool) -> str:
    if not (answer := request.late_answer):
        return ""
    return f", but {request.handle} has answered all the same" + (_quotation(request, answer) if quotes else "")


def _open(request: StoredRequest, quotes: bool) -> str:
    if question := request.question:
        return f"asked back in {short(question.id)}" + (_quotation(request, question) if quotes else "")
    if request.problem == "unheeded":
        return "read, not answered, even after a reminder"
    if note := request.progress:
        return "in progress" + (_quotation(request, note) if quotes else "")
    match delivery := request.delivery:
        case "queued":
            # If another host made the copy, we are not told when it is read.
            return "not answered" if request.is_remote and request.is_copy else "queued, never read"
        case "held":
            return "held, not answered"
        case "done":
            return "read, not answered"
        case "missing":
            return "missing: the mailbox has no trace of it"
        case "dead":
            raise AssertionError("a dead request has failed, and is not open")
        case _:
            unhandled(delivery)


def _quotation(request: StoredRequest, reply: Message) -> str:
    return f": {codec.quote(request.mail.opening(reply))}"
