"""What front ends do with requests: ask, wait for answers, cancel, forward, and see how things stand.

`reply` is in `replying`, since it must start quickly and so cannot afford to load this module.
"""

from __future__ import annotations

from amq.base.errors import UsageError
from amq.mail.mailbox import tracking
from amq.mail.mailbox.inbox import Inbox
from amq.mail.send import routing
from amq.mail.send.operations import Delivery, Destination, Sender
from amq.queue import layout, pin, presence
from amq.requests import standing
from amq.requests.asking import Question as Question
from amq.requests.asking import as_command
from amq.requests.correspondence import Correspondence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from amq.base.codec import Json
    from amq.base.errors import TimedOutError
    from amq.base.message import Message
    from amq.mail.caller import Caller
    from amq.mail.patches.patch_checks import Check
    from amq.mail.receive.reader import Reader
    from amq.mail.send.draft import Draft
    from amq.mail.send.operations import LastStep
    from amq.queue.roots import Root


def _check_patch(root: Root, me: str, sent: Message) -> Check | None:
    """None unless the mail has a patch of the sender's own. The checkout of a forwarded one is another's business."""
    if "git" not in sent.context or sent.sender != me:
        return None
    from amq.mail.patches import patch_checks

    return patch_checks.check(sent, root)


class Answers:
    """Each recipient's first reply. `failure` says who has not answered and why, unless the answer is complete.

    For the replies to a patch, `patch` says whether the checkout is no longer as they were shown it.
    """

    def __init__(self, question: Question, failure: TimedOutError | None) -> None:
        self.id = question.id
        self.replies = question.replies
        self.waiting_for = question.waiting_for
        self.recipients = [found.row() for found in question.standings]
        self.failure = failure
        inbox = question.inbox
        self.patch = _check_patch(inbox.root, inbox.me, question.request) if self.replies else None
        self.warning = self.patch.warning if self.patch else ""
        self.declines = [f"{one.origin} declined: {' '.join(one.body.split())}" for one in question.declines]


class Status:
    """What has become of a sent message."""

    def __init__(self, mail: Correspondence, sent: Message) -> None:
        self.id = sent.id
        self.left_out = sent.left_out
        self._standings = standing.of_sent(mail, sent)
        self._is_request = standing.is_tracked(mail, sent)
        self._mail, self._sent = mail, sent

    def check_patch(self) -> Check | None:
        """Whether the checkout still matches its patch, if it has one. This runs Git."""
        return _check_patch(self._mail.root, self._mail.me, self._sent)

    def recipients(self) -> list[Json]:
        return [found.row() for found in self._standings]

    def _in_words(self, found: standing.Standing) -> str:
        if self._is_request:
            return found.why()
        if tracking.is_unseen(found.mailbox_dir, found.request):
            return "withdrawn"
        is_held_up = found.state == "queued" and found.agent.state in presence.STUCK
        return f"queued; {found.handle} is {found.agent}" if is_held_up else found.state

    def lines(self) -> list[str]:
        return [f"{found.handle}  {self._in_words(found)}" for found in self._standings]


def replacing_sender(caller: Caller) -> Sender:
    """A sender that can also send a draft in the place of an earlier message, which it then cancels."""
    from amq.requests import replacing

    return Sender(caller, replace=replacing.send)


def _fallback(sender: Sender, handle: str, like: Destination, delivery: str, recipients: list[str]) -> routing.Route:
    from amq.requests import forwarding

    destination = Destination([handle], allow_unknown=like.allow_unknown)
    if like.from_session and "@" not in handle:
        destination.session, destination.from_session = like.session or like.from_session, like.from_session
    elif not (like.project or "@" in handle):
        destination.session = like.session  # Beside the first recipient.
    route = sender.resolve(destination)
    forwarding.check_fallback(route, delivery, recipients)
    return route


def ask(
    sender: Sender, destination: Destination, draft: Draft, last_step: LastStep | None = None, fallback: str = ""
) -> tuple[Question, Delivery]:
    """`fallback` is who gets it if a recipient declines, or is limited or gone, while the answer is awaited."""
    draft.as_question()
    second = None
    if fallback:
        first = sender.resolve(destination)
        second = _fallback(sender, fallback, destination, first.delivery, first.to)
    delivery, me = sender.send(destination, draft, last_step), sender.caller.me()
    layout.make_mailbox(delivery.source.path, me)
    question = Question.of(Inbox(delivery.source, me), delivery.sent)
    question.fallback = second
    return question, delivery


def resume(
    sender: Sender,
    id: str,
    *,
    from_session: str | None = None,
    fallback: str = "",
    allow_unknown: bool = False,
) -> Question:
    """A question that was sent earlier; "last" is the latest."""
    caller = sender.caller
    route = routing.Route(caller.fresh_root(), caller.me(), ())
    if from_session is not None:
        routing.act_from(route, from_session)
    elif not caller.has_passed_the_pin:
        pin.guard(route.source, ignore=caller.ignores_pin)
    question = Question.resume(Inbox(route.source, route.me, strict=caller.strict), id)
    if fallback:
        header = question.request.header
        like = Destination((), header.get("to_project", ""), header.get("to_session", ""))
        like.from_session, like.allow_unknown = from_session, allow_unknown
        question.fallback = _fallback(sender, fallback, like, question.delivery, question.to)
    return question


def await_answers(
    question: Question,
    reader: Reader,
    timeout: float | None,
    *,
    any_reply: bool,
    to_resume: str,
    fail_fast: bool = False,
    command: Callable[..., str] = as_command,
    give_up: Callable[[], bool] = bool,
    on_progress: Callable[[str], None] | None = None,
) -> Answers:
    question.any_reply, question.fail_fast = any_reply, fail_fast
    question.wait(reader, timeout, give_up=give_up, on_progress=on_progress)
    return collect(question, reader, to_resume, command)


def collect(question: Question, reader: Reader, to_resume: str, command: Callable[..., str] = as_command) -> Answers:
    """The replies are then the reader's, to be shown. `to_resume` and `command` word the front end's next steps."""
    question.take_replies(reader)
    if question.is_answered:
        return Answers(question, None)
    from amq.requests import news

    news.note_as_told(question.inbox.mailbox_dir, [found.last for found in question.standings])
    return Answers(question, question.failure(to_resume, command))


def status(caller: Caller, id: str, session: str | None = None) -> Status:
    me = caller.me()
    root = caller.fresh_root() if session is None else caller.root(session)
    sent = tracking.sent_message(root, me, id)
    return Status(Correspondence(root, me, sent.created), sent)


def states(caller: Caller, id: str) -> dict[str, tracking.DeliveryState]:
    """By recipient: `queued`, `held`, `done`, `dead` or `missing`. Unlike `status`, it reads no replies."""
    root = caller.fresh_root()
    return tracking.states(root, tracking.sent_message(root, caller.me(), id))


class Cancelled:
    """For each recipient who had not answered: whether it is withdrawn, or None where another host decides."""

    def __init__(self, id: str, recipients: list[tuple[str, bool | None]]) -> None:
        self.id = id
        self.recipients = recipients

    def rows(self) -> list[Json]:
        return [{"handle": handle, "withdrawn": withdrawn} for handle, withdrawn in self.recipients]


def cancel(caller: Caller, id: str, reason: str = "", *, session: str | None = None) -> Cancelled:
    from amq.requests import cancelling, replying

    me = caller.me()
    root = replying.replying_root(caller) if session is None else caller.own_root(session)
    sent = cancelling.own_message(root, me, id)
    return Cancelled(sent.id, cancelling.cancel(root, me, sent, reason))


def forward(sender: Sender, id: str, destination: Destination, note: bytes = b"") -> tuple[str, Delivery]:
    """Pass on mail that one has received or sent. Returns its whole id, and the copy."""
    from amq.mail.mailbox import boxes
    from amq.requests import forwarding

    boxes.file_name(id)
    if destination.to is None or len(destination.to) > 1:
        raise UsageError("a message is forwarded to one agent; name just one")
    destination.allow_self = True  # It is refused further on, without the advice to allow it.
    original, sent = forwarding.forward(sender.resolve(destination), id, note)
    return original, Delivery(sent)
