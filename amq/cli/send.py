"""`send` and `reply`."""

from __future__ import annotations

import os

from amq import clock, text
from amq.cli import inputs, output
from amq.cli.declare import command
from amq.core import layout, misdirection, routing, sending
from amq.errors import AmqError, TimedOutError, UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.cli.call import Call
    from amq.cli.declare import Count, Duration, Files, Name, Words
    from amq.codec import Json


def _result(sent: sending.Sent, fallback_session: str) -> Json:
    route = sent._route
    source = route.source
    result: Json = {
        "id": sent.id,
        "thread": sent.thread,
        "to": sent.to,
        "subject": sent.subject,
        "session": route.session or source.session or fallback_session,
        "root": sent.root,
        "outbox": {"written": not sent._outbox_error, "error": sent._outbox_error},
    }
    if route.project:
        result |= {"cross_project": True, "source_project": source.project, "target_project": route.project}
    if route.session:
        result |= {"cross_session": True, "source_session": source.session or fallback_session}
        result |= {"target_session": route.session}
    return result


def _stage(wait_for: str, route: routing.Route) -> str:
    if not wait_for:
        return ""
    from amq.core import confirming

    if len(route.to) > 1:
        raise UsageError("--wait-for takes one recipient; use `amq receipts wait` for each of several")
    return confirming.check_stage(wait_for)


def _wait(sent: sending.Sent, stage: str, timeout: float) -> tuple[Json, AmqError | None]:
    """The outcome, and the failure to end with once it has been printed."""
    from amq.core import confirming

    try:
        outcome = confirming.wait(layout.mailbox(sent.root, sent.to[0]), sent.id, stage, timeout or None)
    except (AmqError, OSError, KeyboardInterrupt) as error:
        detail = str(error) or "interrupted"
        return {"event": "error", "detail": detail}, AmqError(f"{sent.id} was delivered, but waiting failed: {detail}")
    if outcome["event"] == "matched":
        return outcome, None
    words = ("--root", sent.root, "--me", sent.to[0], "--msg-id", sent.id, "--stage", stage)
    problem = confirming.timeout_message(sent.id, stage, outcome, text.command("amq", "receipts", "wait", *words))
    return outcome | {"timeout": clock.format_duration(timeout)}, TimedOutError(problem)


def _report(call: Call, verb: str, sent: sending.Sent, result: Json, stage: str, timeout: float) -> None:
    route = sent._route
    line = f"{verb} {sent.id} to {', '.join(sent.to)}"
    line += f"@{route.project}" * bool(route.project) + f" in session {route.session}" * bool(route.session)
    if also := result.get("also"):
        line += f", and {also['id']} to {', '.join(also['to'])}"
    line += " (replayed: this key was used before)" * sent.replayed
    failure = None
    if stage:
        outcome, failure = _wait(sent, stage, timeout)
        result["wait"] = outcome | {"stage": stage}
        line += f"; {'no' if failure else 'got the'} {stage} receipt"
    try:
        call.emit(result, line)
    except output.OutputError:
        raise AmqError(f"message {sent.id} was delivered, but stdout cannot be written; do not send it again") from None
    if failure:
        raise failure


class Letter:
    """The flags that `send` and `ask` share.

    Flags:
        to: Handles, separated by commas, or one handle@project[:session].
        all: To everyone on the roster but you and `user`.
        thread: The conversation. Required for several recipients.
        refs: Ids of messages that this one refers to.
        key: Makes the call safe to repeat: the same key and content is delivered only once.
        session: Deliver to this session.
        project: Deliver to this peer project from .amqrc.
        from_session: Send as a member of this session, from a terminal at the base root.
        allow_self: Allow yourself as a recipient.
        allow_unknown: Deliver even to a handle that looks mistyped.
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
        key: Name | None = None,
        session: Name | None = None,
        project: str = "",
        from_session: str | None = None,
        allow_empty: bool = False,
        allow_self: bool = False,
        allow_unknown: bool = False,
        ignore_session_pin: bool = False,
    ) -> None:
        if all and to:
            raise UsageError("--all and --to both name the recipients; use one of them")
        self.call, self.from_session, self.ignore_pin = call, from_session, ignore_session_pin
        self._address = (None if all else to, project, session or "")
        self._allow_self, self._allow_unknown, self._allow_empty = allow_self, allow_unknown, allow_empty
        self._body = body
        self._draft = sending.Draft(
            subject=subject,
            thread=thread,
            kind=kind,
            priority=priority,
            labels=labels,
            refs=refs,
            context=inputs.context(context),
            attach=attach,
            key=key or "",
        )

    def has_content(self) -> bool:
        return self._address != ((), "", "") or self._body is not None or any(vars(self._draft).values())

    def route(self) -> routing.Route:
        me = self.call.me()
        return routing.resolve(
            routing.Route(self.call.root(), me, *self._address),
            from_session=self.from_session,
            allow_self=self._allow_self,
            allow_unknown=self._allow_unknown,
            strict=self.call.strict,
            ignore_pin=self.ignore_pin,
        )

    def draft(self, route: routing.Route) -> sending.Draft:
        sending.check(route, self._draft)
        return self._draft.with_body(inputs.body(self._body), self._allow_empty)

    def send(self, route: routing.Route, draft: sending.Draft) -> tuple[sending.Sent, Json]:
        """The message, and the keys that its JSON gains."""
        sent = sending.send(route, draft)
        advice = misdirection.advice(route)
        for line in advice:
            self.call.hint(f"amq: warning: {line}")
        return sent, ({"replayed": sent.replayed} if draft.key else {}) | ({"warnings": advice} if advice else {})


@command(first=Letter)
def send(letter: Letter, *, wait_for: str = "", wait_timeout: Duration = 120.0) -> None:
    """Send a message to one or more agents.

    Once it says "Sent", the message is on disk and survives a power cut. A shell expands backticks and $(...)
    inside "...", so pass code on stdin with a quoted here-document.

    Example:
        amq send --me alice --to bob --subject "Parser" --body "Ready for review"
        amq send --me alice --to bob <<'EOF'
        Run `make test` first.
        EOF
    """
    route = letter.route()
    stage = _stage(wait_for, route)
    sent, notes = letter.send(route, letter.draft(route))
    named = route.source.explicit and not route.project
    result = _result(sent, os.path.basename(sent.root) if named else "") | {"source_root": route.source.path}
    _report(letter.call, "Sent", sent, result | notes, stage, wait_timeout)


@command()
def reply(
    call: Call,
    *,
    id: str = "",
    body: str | None = None,
    subject: str = "",
    kind: str = "",
    priority: str = "",
    labels: Words = (),
    context: str = "",
    attach: Files = (),
    all: bool = False,
    attempt: Count = 0,
    wait_for: str = "",
    wait_timeout: Duration = 120.0,
    allow_empty: bool = False,
    ignore_session_pin: bool = False,
) -> None:
    """Answer a message, in whichever session or project it came from.

    The thread is kept, and the subject and kind follow from the original unless you set them. Answering a
    leased message acks it.

    Flags:
        all: To everyone on the original, not just its sender.

    Example:
        amq reply --me bob --id 0a1b2c3d --body "Looks right"
    """
    from amq.core import boxes
    from amq.core.replying import Reply

    boxes.file_name(id)
    me, root = call.me(), call.root()
    draft = sending.Draft(
        subject=subject, kind=kind, priority=priority, labels=labels, context=inputs.context(context), attach=attach
    )
    routing.guard_source(root, ignore_session_pin)
    answer = Reply(root, me, id, everyone=all, attempt=attempt, strict=call.strict)
    stage = _stage(wait_for, answer.route)
    sent = answer.send(draft.with_body(inputs.body(body), allow_empty))
    result = _result(sent, os.path.basename(root.path))
    result |= {"in_reply_to": answer.original.id, "original_box": answer.box}
    result |= {"acked": True} if answer.acked else {}
    result |= {"also": {"id": answer.also.id, "to": answer.also.to}} if answer.also else {}
    _report(call, "Replied", sent, result, stage, wait_timeout)
