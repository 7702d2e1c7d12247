"""Ask, wait for the answers, and see what has become of a message."""

from __future__ import annotations

from amq.core.mailbox import tracking
from amq.core.mailbox.inbox import Inbox
from amq.core.requests.asking import Question as Question
from amq.core.send import routing
from amq.core.tree import layout, pin

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from amq.core.receive.receiving import Reader
    from amq.errors import TimedOutError
    from amq.ops.caller import Caller
    from amq.ops.sending import Address, Delivery, Draft, LastStep, Sender


class Answers:
    """Each recipient's first reply. `failure` says who has not answered, unless the answer is complete."""

    def __init__(self, question: Question, failure: TimedOutError | None) -> None:
        self.id = question.id
        self.replies = list(question.replies.values())
        self.waiting_for = question.waiting_for
        self.failure = failure


class Status:
    """By recipient: `queued`, `held`, `done`, `dead` or `missing`."""

    def __init__(self, id: str, states: dict[str, str]) -> None:
        self.id = id
        self.states = states


def ask(sender: Sender, address: Address, draft: Draft, last_step: LastStep | None = None) -> tuple[Question, Delivery]:
    delivery, me = sender.send(address, draft.as_question(), last_step), sender.caller.me()
    layout.make_mailbox(delivery.source.path, me)
    return Question.of(Inbox(delivery.source, me), delivery.sent), delivery


def resume(caller: Caller, id: str, *, from_session: str | None = None, ignore_pin: bool = False) -> Question:
    """A question that was sent earlier; "last" is the latest."""
    route = routing.Route(caller.fresh_root(), caller.me(), ())
    if from_session is not None:
        routing.act_from(route, from_session)
    elif not caller.has_passed_the_pin:
        pin.guard(route.source, ignore=ignore_pin)
    return Question.resume(Inbox(route.source, route.me, strict=caller.strict), id)


def await_answers(
    question: Question,
    reader: Reader,
    timeout: float | None,
    *,
    any_reply: bool,
    to_resume: str,
    give_up: Callable[[], bool] = bool,
) -> Answers:
    """The replies are then the reader's, to be shown. `to_resume` is the front end's way to go on waiting."""
    is_complete = question.wait(reader, timeout, any_reply=any_reply, give_up=give_up)
    return Answers(question, None if is_complete else question.unanswered(to_resume))


def status(caller: Caller, id: str, session: str | None = None) -> Status:
    me = caller.me()
    root = caller.fresh_root() if session is None else caller.root(session)
    sent = tracking.sent_message(root, me, id)
    return Status(sent.id, tracking.states(root, sent))
