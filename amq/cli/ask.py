"""`ask`: send a question and wait for the replies."""

from __future__ import annotations

from amq.base import text
from amq.base.errors import AmqError, UsageError
from amq.cli.recv import MailPage
from amq.cli.send import SendFlags, recipients_in_words
from amq.mail.receive import budget
from amq.mail.receive.reader import Reader
from amq.requests import operations as requests
from amq.toolkit import output
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.mail.mailbox.inbox import Inbox
    from amq.toolkit.call import Call
    from amq.toolkit.declare import Duration, Name


def _show(call: Call, inbox: Inbox, answers: requests.Answers, notes: Json, session: str | None) -> None:
    replies = answers.replies
    page = MailPage(call, inbox, 0 if call.json else budget.DEFAULT // max(1, len(replies)), session)
    if call.json:
        result = {"schema_version": 1, "id": answers.id, "replies": [budget.item(reply) for reply in replies]}
        recipients = [recipient.to_json() for recipient in answers.recipients]
        return call.emit(result | {"waiting_for": answers.waiting_for, "recipients": recipients} | notes)
    for reply in replies:
        page.used = 0
        output.write(page.block(reply, page.admit(reply)))


@command(ours=True, first=SendFlags, checks_pin=True)
def ask(
    flags: SendFlags,
    handle: str | None = None,
    message_text: str | None = None,
    *,
    timeout: Duration = 100.0,
    any: bool = False,
    resume: Name | None = None,
    fail_fast: bool = False,
    fallback: Name | None = None,
) -> int:
    """Send a question and wait for the reply. Other mail stays unread.

    With several recipients it waits for all of them. After a timeout or a kill, nothing is lost: use --resume.
    Without its answers it exits 4 and says why: at once after a decline, a question back, a cancel or an expiry.

    Flags:
        handle: The recipient, or several with commas, in place of --to.
        any: Stop at the first reply.
        resume: Go on waiting for this earlier question; `last` is your latest.
        fail_fast: Also stop once those you wait for are gone or limited, run only in another session, or have been
            blocked for 30 seconds.
        fallback: Forward it to this agent if the recipient declines, is gone or limited, or runs only elsewhere.

    Example:
        amq ask bob "Which port does staging use?"
        amq ask --me alice --to bob --body "Which port does staging use?"
    """
    flags.take_plain_words("ask", handle, message_text)
    call, destination = flags.call, flags.destination
    notes: Json = {}
    asked = ""
    is_the_latest = False
    sender, fallback = flags.sender(), fallback or ""
    if resume is None:
        question, delivery = requests.ask(sender, destination, flags.draft, flags.last_step(), fallback)
        notes, asked = flags.notes(delivery), recipients_in_words(delivery)
        is_the_latest = not delivery.sent.replayed
    elif flags.has_content():
        raise UsageError("--resume waits for a question that was already sent; leave out the flags of send")
    else:
        if not destination.from_session:
            resume = call.follow(resume, ("sent",))
        question = requests.resume(
            sender,
            resume,
            from_session=destination.from_session,
            fallback=fallback,
            allow_unknown=destination.allow_unknown,
        )
    question.uses_short_ids = not call.json
    words = []
    if destination.from_session:
        words += ["--from-session", destination.from_session]
    if any:
        words.append("--any")
    if fail_fast:
        words.append("--fail-fast")
    if fallback:
        words += ["--fallback", fallback]
        if destination.allow_unknown:
            words.append("--allow-unknown")
    resume_command = call.again("ask", "--resume", question.id_to_show(question.id), *words)
    if is_the_latest:  # The id is left for a timeout to name.
        latest = call.again("ask", "--resume", "last", *words)
        call.hint(f"Asked {asked}. If this is cut short, `{latest}` waits for your latest question.")
    elif resume is None:
        call.hint(f"Asked {asked} before. If this is cut short, run this command again.")
    with Reader(question.inbox) as reader:
        answers = requests.await_answers(
            question,
            reader,
            timeout or None,
            any_reply=any,
            to_resume=f"run `{resume_command}`",
            fail_fast=fail_fast,
            command=call.again,
            on_progress=call.hint,
        )
        if failure := answers.failure:
            notes |= {"resume": resume_command} | output.error_key(failure)
        if answers.patch:
            notes["changed_since"] = answers.patch.changed
        for decline in answers.declines:
            notes.setdefault("declines", []).append(decline)
            call.hint(text.one_line(decline))
        if answers.warning:
            notes["warnings"] = [*notes.get("warnings", ()), answers.warning]
            call.hint(f"amq: warning: {answers.warning}")
        try:
            _show(call, question.inbox, answers, notes, destination.from_session)
        except output.OutputError:
            raise AmqError(
                f"message {question.id} was delivered, but stdout cannot be written; run `{resume_command}`"
            ) from None
        reader.shown()
    if failure and not call.json:
        raise failure
    return failure.exit_status if failure else 0
