"""`ask` and `status`: follow a message that you sent."""

from __future__ import annotations

from amq.cli.recv import Page
from amq.cli.send import SendFlags
from amq.errors import AmqError, UsageError
from amq.ops import asking, sending
from amq.ops.receiving import Reader, budget
from amq.toolkit import output
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.codec import Json
    from amq.toolkit.call import Call
    from amq.toolkit.declare import Duration, Name


def _show(call: Call, answers: asking.Answers, notes: Json, session: str | None) -> None:
    replies = answers.replies
    page = Page(call, 0 if call.json else budget.DEFAULT // max(1, len(replies)), session)
    if call.json:
        result = {"schema_version": 1, "id": answers.id, "replies": [budget.item(reply) for reply in replies]}
        return call.emit(result | {"waiting_for": answers.waiting_for} | notes)
    for reply in replies:
        page.used = 0
        output.write(page.block(reply, page.admit(reply)))


@command(ours=True, first=SendFlags)
def ask(flags: SendFlags, *, timeout: Duration = 100.0, any: bool = False, resume: Name | None = None) -> int:
    """Send a question and wait for the reply. Other mail stays unread.

    With several recipients it waits for all of them. After a timeout or a kill, nothing is lost: use --resume.

    Flags:
        any: Stop at the first reply.
        resume: Go on waiting for this earlier question; `last` is your latest.

    Example:
        amq ask --me alice --to bob --body "Which port does staging use?"
    """
    call, address = flags.call, flags.address
    call.ignores_pin = address.ignore_pin
    notes: Json = {}
    if resume is None:
        question, delivery = asking.ask(sending.Sender(call), address, flags.draft, flags.last_step())
        notes = flags.notes(delivery)
    elif flags.has_content():
        raise UsageError("--resume waits for a question that was already sent; leave out the flags of send")
    else:
        question = asking.resume(call, resume, from_session=address.from_session, ignore_pin=address.ignore_pin)
    words = ["ask", "--resume", question.id]
    if address.from_session:
        words += ["--from-session", address.from_session]
    if any:
        words.append("--any")
    again = call.again(*words)
    if resume is None:
        call.hint(f"Asked {', '.join(question.to)}. If this is cut short: {again}")
    with Reader(question.inbox) as reader:
        answers = asking.await_answers(question, reader, timeout or None, any_reply=any, to_resume=f"run `{again}`")
        if failure := answers.failure:
            notes |= {"resume": again} | output.error_key(failure)
        try:
            _show(call, answers, notes, address.from_session)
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
    found = asking.status(call, id, session)
    recipients = [{"handle": handle, "state": state} for handle, state in found.states.items()]
    lines = (f"{handle}  {state}" for handle, state in found.states.items())
    call.emit({"schema_version": 1, "id": found.id, "recipients": recipients}, *lines)
