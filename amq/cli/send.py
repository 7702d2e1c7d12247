"""`send` and `reply`."""

from __future__ import annotations

import os

from amq.base import text
from amq.base.address import Address
from amq.base.errors import AmqError, UsageError
from amq.base.message import short
from amq.mail.draft import Draft
from amq.mail.send import operations as sending
from amq.queue.layout import HUMAN
from amq.toolkit import inputs, output
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from amq.base.codec import Json
    from amq.mail.patches.patches import Summary
    from amq.toolkit.call import Call
    from amq.toolkit.declare import Count, Duration, Files, Name, Period, Repeated, Words

_RECEIPT_WAIT = 120.0
_FILES_NAMED = 50


def _result(delivery: sending.Delivery, fallback_session: str) -> Json:
    sent, source = delivery.sent, delivery.source
    sessions = {recipient.handle: recipient.session for recipient in delivery.recipients}
    goes_to_the_base = bool(source.session) and not (delivery.project or delivery.recipients[0].session)
    result: Json = {
        "id": sent.id,
        "thread": sent.thread,
        "to": sent.to,
        "subject": sent.subject,
        "session": delivery.session or ("" if goes_to_the_base else source.session or fallback_session),
        "root": sent.root,
        "outbox": {"written": not delivery.outbox_error, "error": delivery.outbox_error},
    }
    if delivery.project:
        result |= {"cross_project": True, "source_project": source.project, "target_project": delivery.project}
    if len(set(sessions.values())) > 1:
        result["sessions"] = sessions
    if delivery.session or goes_to_the_base:
        result |= {"cross_session": True, "source_session": source.session or fallback_session}
        result |= {"target_session": delivery.session}
    return result


def agents_key(call: Call, delivery: sending.Delivery) -> Json:
    """Tell of recipients that are blocked, limited or gone. Returns the key that the JSON gains."""
    agents, lines = delivery.stuck()
    for line in lines:
        call.hint(text.one_line(f"amq: warning: {line}"))
    return {"agents": agents} if agents else {}


def _first_files(names: list[str]) -> str:
    return ", ".join(names[:_FILES_NAMED]) + (" and more, which --json lists" if len(names) > _FILES_NAMED else "")


def _tell_of_patch(call: Call, patch: Summary) -> None:
    if patch.includable:
        call.hint("To send such a file all the same, add --include PATH.")
    names = [f"{path} (new)" if path in patch.new else path for path in patch.files]
    call.hint(f"The patch has {text.count(len(patch.files), 'file')}: {_first_files(names)}")
    if patch.uncommitted and patch.only_commits:
        call.hint(f"Not committed, and so not in the patch: {_first_files(patch.uncommitted)}")
    elif patch.uncommitted:
        call.hint(f"Not committed: {_first_files(patch.uncommitted)} (--head would send only commits)")


def _notes(call: Call, delivery: sending.Delivery) -> Json:
    """Tell of a delivery's warnings and its patch. Returns the keys that its JSON gains."""
    for line in delivery.warnings:
        call.hint(f"amq: warning: {line}")
    notes = agents_key(call, delivery)
    if delivery.replaced:
        notes["replaced"] = delivery.replaced
    if delivery.patch:
        notes |= {"files": delivery.sent.files, "left_out": delivery.sent.left_out}
        notes["uncommitted"] = delivery.sent.uncommitted
        _tell_of_patch(call, delivery.patch)
    if delivery.warnings:
        notes["warnings"] = delivery.warnings
    return notes


def _draft(flags: dict[str, Any]) -> Draft:
    """From a command's flags by name. One that was not given is None, and gets the draft's default."""
    given = {name: value for name, value in flags.items() if value is not None}
    return Draft.from_options(given | {"context": inputs.context(flags["context"])})


def _last_step(
    draft: Draft, body: str | None, allow_empty: bool, wait_for: str = "", *, is_plain: bool = False
) -> sending.LastStep:
    # The body is read once the recipients are checked, so that a mistake in them is reported without waiting for stdin.
    attaches_stdin = "-" in draft.attach
    if attaches_stdin and body in ("-", "@-"):
        raise UsageError("stdin cannot be both the body and an attachment; give the text on the command line")
    draft.attach = [path for path in draft.attach if path != "-"]

    def step(recipients: list[str]) -> None:
        if wait_for:
            from amq.mail import read_receipts

            if len(recipients) > 1:
                raise UsageError("--wait-for takes one recipient; use `amq receipts wait` for each of several")
            read_receipts.check_stage(wait_for)
        if attaches_stdin:
            draft.attach_open("stdin", inputs.stdin_as_file())
        read = inputs.plain_body if is_plain else inputs.body
        draft.with_body(b"" if attaches_stdin and not body else read(body), allow_empty)

    return step


def recipients_in_words(delivery: sending.Delivery) -> str:
    """The handles, and where they are if that is not the sender's own root."""
    if len({recipient.session for recipient in delivery.recipients}) > 1:
        return ", ".join(map(str, delivery.recipients))
    words = ", ".join(delivery.sent.to)
    if delivery.project:
        words += f"@{delivery.project}"
    return f"{words} in session {delivery.session}" if delivery.session else words


def _report(call: Call, verb: str, delivery: sending.Delivery, result: Json, wait_for: str, timeout: float) -> None:
    sent = delivery.sent
    line = f"{verb} {sent.id} to {recipients_in_words(delivery)}"
    if also := result.get("also"):
        line += f", and {also['id']} to {', '.join(also['to'])}"
    if verdict := result.get("verdict"):
        line += f" ({verdict.replace('_', ' ')})"
    if delivery.replaced:
        line += f", in the place of {short(delivery.replaced)}"
    if sent.replayed:
        line += " (replayed: this key was used before)"
    failure = None
    if wait_for.strip():
        from amq.cli.receipts import wait_after_sending

        result["wait"], failure = wait_after_sending(sent, wait_for, timeout)
        line += f"; {'no' if failure else 'got the'} {result['wait']['stage']} receipt"
    elif timeout != _RECEIPT_WAIT:
        call.ctx.warn("nothing was waited for: --wait-timeout needs --wait-for drained")
    try:
        call.emit(result, line)
    except output.OutputError:
        raise AmqError(f"message {sent.id} was delivered, but stdout cannot be written; do not send it again") from None
    if failure:
        raise failure


class SendFlags:
    """The flags that `send` and `ask` share.

    Flags:
        to: Handles, separated by commas. Each may be handle@session, or the only one handle@project[:session].
        all: To everyone on the roster but you and `user`.
        thread: The conversation. `send --to` needs it for several recipients.
        refs: Ids of messages that this one refers to.
        diff: Attach this Git checkout's changes, new files included, as changes.patch. New files that look like
            secrets are left out, and named.
        base: With --diff: the commit to compare with; `main...` is where this branch left main. Default: HEAD.
        head: With --diff: send only commits, up to this one: HEAD, or a teammate's branch. They start where it left
            --base, which by default is the main checkout's branch.
        include: With --diff: send this file although it looks like a secret, or Git ignores it.
        key: Makes the call safe to repeat: the same key and content is delivered only once.
        expires: After so long, it is withdrawn if unread, and as a request it has expired.
        replaces: Cancel this earlier message of yours; `last` is your latest in the thread, replies aside.
        session: Deliver to this sibling session.
        project: Deliver to this peer project from .amqrc.
        from_session: Send as a member of this session, from a terminal at the base root.
        allow_self: Allow yourself as a recipient.
        allow_unknown: Deliver even if the recipient is unknown, or your own handle looks mistyped.
    """

    def __init__(
        self,
        call: Call,
        *,
        to: Words = (),
        all: bool = False,
        body: str | None = None,
        subject: str = "",
        thread: str = "",
        kind: str = "",
        priority: str = "",
        labels: Words = (),
        refs: Words = (),
        context: str = "",
        attach: Files = (),
        diff: bool = False,
        base: Name | None = None,
        head: Name | None = None,
        include: Repeated = (),
        key: Name | None = None,
        expires: Period | None = None,
        replaces: Name | None = None,
        session: Name | None = None,
        project: str = "",
        from_session: str | None = None,
        allow_empty: bool = False,
        allow_self: bool = False,
        allow_unknown: bool = False,
    ) -> None:
        flags = dict(locals())
        if all and to:
            raise UsageError("--all and --to both name the recipients; use one of them")
        self.call = call
        self.destination = sending.Destination(
            None if all else to,
            project,
            session or "",
            from_session=from_session,
            allow_self=allow_self,
            allow_unknown=allow_unknown,
        )
        self._body, self._allow_empty, self._is_plain = body, allow_empty, False
        self.draft = _draft(flags)

    def take_plain_words(self, verb: str, handles: str | None, words: str | None) -> None:
        """For `send HANDLE TEXT` and `send --all TEXT`. Several recipients then need no --thread."""
        call, destination = self.call, self.destination
        if destination.to is None and handles is not None and words is None:
            inputs.one_form(f'{verb} --all "TEXT"', handles, body=self._body)
            self._body, self._is_plain = handles, True
            return None
        second_body = None if words is None else self._body  # `send bob --body TEXT` gives the text only once.
        inputs.one_form(
            f'{verb} HANDLE "TEXT"', handles, to=destination.to, all=destination.to is None, body=second_body
        )
        if handles is None:
            return sending.await_first_queue(call, destination)
        destination.to = to = list(dict.fromkeys(handles.replace(",", " ").split()))
        sending.await_first_queue(call, destination)
        if self._body is None:
            self._body, self._is_plain = words, True
        if len(to) > 1:
            self.draft.thread = self.draft.thread or sending.group_thread([call.me(), *to])
        if call.me() == HUMAN and not (destination.project or destination.from_session):
            self._address_for_the_person(to)

    def _address_for_the_person(self, names: list[str]) -> None:
        """The person need not know of sessions, and may name one without being in another."""
        from amq.mail import locating

        destination = self.destination
        if not (base := locating.free_root(self.call)):
            return
        if not destination.session:
            from amq.mail import last_seen

            destination.to = last_seen.where_last_seen(base, names)
        elif not any("@" in name for name in names):
            destination.to = [Address(name, session=destination.session) for name in names]
            destination.session = ""

    def sender(self) -> sending.Sender:
        if not self.draft.replaces:
            return sending.Sender(self.call)  # It starts sooner without the code for requests.
        from amq.requests import operations as requests

        return requests.replacing_sender(self.call)

    def has_content(self) -> bool:
        destination = self.destination
        is_addressed = (destination.to, destination.project, destination.session) != ((), "", "")
        return is_addressed or self._body is not None or any(vars(self.draft).values())

    def last_step(self, wait_for: str = "") -> sending.LastStep:
        return _last_step(self.draft, self._body, self._allow_empty, wait_for, is_plain=self._is_plain)

    def notes(self, delivery: sending.Delivery) -> Json:
        """Tell of the delivery's warnings. Returns the keys that its JSON gains."""
        notes: Json = {"replayed": delivery.sent.replayed} if self.draft.key else {}
        return notes | _notes(self.call, delivery)


@command(first=SendFlags, checks_pin=True)
def send(
    flags: SendFlags,
    handle: str | None = None,
    message_text: str | None = None,
    *,
    request: bool = False,
    fyi: bool = False,
    wait_for: str = "",
    wait_timeout: Duration = _RECEIPT_WAIT,
) -> None:
    """Send a message to one or more agents.

    Once it says "Sent", the message is on disk and survives a power cut. A shell expands backticks and $(...)
    inside "...", so pass code on stdin with a quoted here-document.

    Flags:
        handle: The recipient, or several with commas, in place of --to.
        request: Expect an answer, without waiting for it. You are told if it gets stuck.

    Example:
        amq send bob "Ready for review"
        amq send --me alice --to bob --subject "Parser" --body "Ready for review"
        amq send --me alice --to bob <<'EOF'
        Run `make test` first.
        EOF
    """
    flags.take_plain_words("send", handle, message_text)
    flags.draft.fyi = fyi
    if request:
        flags.draft.expect_a_reply()
    delivery = flags.sender().send(flags.destination, flags.draft, flags.last_step(wait_for))
    is_root_given = delivery.source.explicit and not delivery.project
    result = _result(delivery, os.path.basename(delivery.sent.root) if is_root_given else "")
    result |= {"source_root": delivery.source.path} | flags.notes(delivery)
    _report(flags.call, "Sent", delivery, result, wait_for, wait_timeout)


@command(checks_pin=True)
def reply(
    call: Call,
    message_id: str | None = None,
    message_text: str | None = None,
    *,
    id: str | None = None,
    body: str | None = None,
    subject: str = "",
    kind: str = "",
    priority: str = "",
    labels: Words = (),
    context: str = "",
    attach: Files = (),
    diff: bool = False,
    base: Name | None = None,
    head: Name | None = None,
    include: Repeated = (),
    approve: bool = False,
    request_changes: bool = False,
    all: bool = False,
    progress: bool = False,
    ask: bool = False,
    decline: bool = False,
    fyi: bool = False,
    attempt: Count = 0,
    wait_for: str = "",
    wait_timeout: Duration = _RECEIPT_WAIT,
    allow_empty: bool = False,
) -> None:
    """Answer a message, in whichever session or project it came from.

    The thread is kept, and the subject and kind follow from the original unless you set them. Answering a
    leased message acks it. It says so if mail in that thread is still unread, since the two may have crossed.

    Flags:
        diff: Attach this Git checkout's changes, as `send --diff` does, and ask for a review of them.
        base: With --diff: the commit to compare with; `main...` is where this branch left main. Default: HEAD.
        head: With --diff: send only commits, up to this one: HEAD, or a teammate's branch. They start where it left
            --base, which by default is the main checkout's branch.
        include: With --diff: send this file although it looks like a secret, or Git ignores it.
        approve: Approve the message's patch. That covers exactly this content. It needs no body.
        request_changes: The message's patch must change before it lands. The body says how.
        all: To everyone on the original, not just its sender.
        progress: A note on the way. The request stays open, its lease is renewed, and nobody is woken.
        ask: A question back. The request stays open, and its lease held.
        decline: You will not do it. The body says why.

    Example:
        amq reply 0a1b2c3d "Looks right"
        amq reply 0a1b2c3d --request-changes "An empty list raises"
        amq reply --me bob --id 0a1b2c3d --body "Looks right"
    """
    from amq.requests import replying  # Here, so that `send` does not load it.

    id = inputs.one_form('reply ID "TEXT"', message_id, id=id, body=None if message_text is None else body)
    outcomes = [name for name, is_set in (("progress", progress), ("question", ask), ("declined", decline)) if is_set]
    if len(outcomes) > 1:
        raise UsageError("--progress, --ask and --decline exclude each other; use one")
    if approve and request_changes:
        raise UsageError("--approve and --request-changes exclude each other; use one")
    verdict = "approved" if approve else "changes_requested" if request_changes else ""
    draft = _draft(locals())
    is_plain = message_id is not None
    words = message_text if body is None else body
    if approve and words is None:
        words = ""  # So that it does not wait for an agent's idle stdin.
    step = _last_step(draft, words, allow_empty or approve, wait_for, is_plain=is_plain and body is None)
    call.follow(id)
    done = replying.reply(
        call,
        id,
        draft,
        outcome="".join(outcomes),
        verdict=verdict,
        everyone=all,
        attempt=attempt,
        last_step=step,
    )
    result = _result(done, os.path.basename(done.source.path))
    result |= {"in_reply_to": done.original, "original_box": done.original_box}
    marks_original_read = is_plain and call.me() == HUMAN and done.original_box == "new"
    if marks_original_read:  # The person may have seen only its subject.
        result["original_body"] = done.original_body
        call.hint("You have answered this, which is marked as read:")
        for line in done.original_body.splitlines():
            call.hint(f"| {text.one_line(line)}")
    if done.acked:
        result["acked"] = True
    if done.also:
        result["also"] = {"id": done.also.id, "to": done.also.to}
    if unread := done.sent.unread_in_thread:
        result["unread_in_thread"] = unread
        mail, command = text.count(unread, "unread message"), call.again("recv", "--thread", done.sent.thread)
        call.hint(text.one_line(f"amq: this thread has {mail}, which your reply may have crossed: `{command}`"))
    if verdict:
        result["verdict"] = verdict
    result |= _notes(call, done)
    _report(call, "Replied", done, result, wait_for, wait_timeout)
    if marks_original_read:
        replying.mark_as_read(call, done)
