"""`ask` and `status`: follow a message that you sent."""

from __future__ import annotations

from amq.cli import output
from amq.cli.declare import command
from amq.cli.recv import Page
from amq.cli.send import Letter
from amq.core import budget, layout, pin, routing, tracking
from amq.core.asking import Question
from amq.core.inbox import Inbox
from amq.core.receiving import Reader
from amq.errors import AmqError, UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.cli.call import Call
    from amq.cli.declare import Duration, Name
    from amq.codec import Json


def _resumed(letter: Letter, message_id: str) -> Question:
    call = letter.call
    if letter.has_content():
        raise UsageError("--resume waits for a question that was already sent; leave out the flags of send")
    route = routing.Route(call.root(), call.me(), ())
    if letter.from_session is None:
        pin.guard(route.source, ignore=letter.ignore_pin)
    else:
        routing.act_from(route, letter.from_session)
    return Question.resume(Inbox(route.source, route.me, strict=call.strict), message_id)


def _show(call: Call, question: Question, notes: Json, session: str | None) -> None:
    replies = question.replies.values()
    page = Page(call, 0 if call.json else budget.DEFAULT // max(1, len(replies)), session)
    if call.json:
        result = {"schema_version": 1, "id": question.id, "replies": [budget.item(reply) for reply in replies]}
        return call.emit(result | {"waiting_for": question.waiting_for} | notes)
    for reply in replies:
        page.used = 0
        output.write(page.block(reply, page.admit(reply)))


@command(ours=True, first=Letter)
def ask(letter: Letter, *, timeout: Duration = 100.0, any: bool = False, resume: Name | None = None) -> int:
    """Send a question and wait for the reply. Other mail stays unread.

    With several recipients it waits for all of them. After a timeout or a kill, nothing is lost: use --resume.

    Flags:
        any: Stop at the first reply.
        resume: Go on waiting for this earlier question; `last` is your latest.

    Example:
        amq ask --me alice --to bob --body "Which port does staging use?"
    """
    call = letter.call
    call.override = letter.ignore_pin
    notes: Json = {}
    if resume is not None:
        question = _resumed(letter, resume)
    else:
        route = letter.route()
        sent, notes = letter.send(route, letter.draft(route).as_question())
        layout.make_mailbox(route.source.path, route.me)
        question = Question.of(Inbox(route.source, route.me), sent)
    origin = ("--from-session", letter.from_session) if letter.from_session else ()
    again = call.again("ask", "--resume", question.id, *origin, *["--any"] * any)
    if resume is None:
        call.hint(f"Asked {', '.join(question.to)}. If this is cut short: {again}")
    with Reader(question.inbox) as reader:
        failure = (
            None if question.wait(reader, timeout or None, any_reply=any) else question.unanswered(f"run `{again}`")
        )
        notes |= {"resume": again} | output.error_key(failure) if failure else {}
        try:
            _show(call, question, notes, letter.from_session)
        except output.OutputError:
            raise AmqError(
                f"message {question.id} was delivered, but stdout cannot be written; run `{again}`"
            ) from None
        reader.shown()
    if failure and not call.json:
        raise failure
    return failure.exit_status if failure else 0


@command(ours=True)
def status(call: Call, id: str, *, session: Name | None = None) -> None:
    """Show what has become of a message that you sent, for each recipient.

    The states are queued, held, done and dead. `missing` means that the mailbox has no trace of it.

    Example:
        amq status 0a1b2c3d --me alice
    """
    me = call.me()
    found = tracking.status(call.root(session), me, id)
    call.emit({"schema_version": 1} | found, *(f"{r['handle']}  {r['state']}" for r in found["recipients"]))
