"""`send` and `reply`."""

from __future__ import annotations

import os

from amq import clock, text
from amq.cli import inputs, output
from amq.cli.declare import command
from amq.core import layout, routing, sending
from amq.errors import AmqError, TimedOutError, UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.cli.call import Call
    from amq.cli.declare import Duration, Name, Words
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


@command()
def send(
    call: Call,
    *,
    to: Words = (),
    body: str | None = None,
    subject: str = "",
    thread: str = "",
    kind: str = "",
    priority: str = "",
    labels: Words = (),
    refs: Words = (),
    context: str = "",
    session: Name | None = None,
    project: str = "",
    from_session: str | None = None,
    wait_for: str = "",
    wait_timeout: Duration = 120.0,
    allow_empty: bool = False,
    allow_self: bool = False,
    allow_unknown: bool = False,
    ignore_session_pin: bool = False,
) -> None:
    """Send a message to one or more agents.

    Once it says "Sent", the message is on disk and survives a power cut. A shell expands backticks and $(...)
    inside "...", so pass code on stdin with a quoted here-document.

    Flags:
        to: Handles, separated by commas, or one handle@project[:session].
        thread: The conversation. Required for several recipients.
        refs: Ids of messages that this one refers to.
        session: Deliver to this session.
        project: Deliver to this peer project from .amqrc.
        from_session: Send as a member of this session, from a terminal at the base root.
        allow_self: Allow yourself as a recipient.
        allow_unknown: Deliver even to a handle that looks mistyped.

    Example:
        amq send --me alice --to bob --subject "Parser" --body "Ready for review"
        amq send --me alice --to bob <<'EOF'
        Run `make test` first.
        EOF
    """
    me = call.me()
    route = routing.resolve(
        routing.Route(call.root(), me, to, project, session or ""),
        from_session=from_session,
        allow_self=allow_self,
        allow_unknown=allow_unknown,
        strict=call.strict,
        ignore_pin=ignore_session_pin,
    )
    draft = sending.Draft(
        subject=subject,
        thread=thread,
        kind=kind,
        priority=priority,
        labels=labels,
        refs=refs,
        context=inputs.context(context),
    )
    stage = _stage(wait_for, route)
    sending.check(route, draft)
    sent = sending.send(route, draft.with_body(inputs.body(body), allow_empty))
    named = route.source.explicit and not route.project
    result = _result(sent, os.path.basename(sent.root) if named else "") | {"source_root": route.source.path}
    _report(call, "Sent", sent, result, stage, wait_timeout)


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
    wait_for: str = "",
    wait_timeout: Duration = 120.0,
    allow_empty: bool = False,
    ignore_session_pin: bool = False,
) -> None:
    """Answer a message, in whichever session or project it came from.

    The thread is kept, and the subject and kind follow from the original unless you set them.

    Flags:
        id: The message to answer.

    Example:
        amq reply --me bob --id 2026-01-31T09-05-07.123Z_pid4242_0a1b2c3d --body "Looks right"
    """
    from amq.core.replying import Reply

    me, root = call.me(), call.root()
    draft = sending.Draft(subject=subject, kind=kind, priority=priority, labels=labels, context=inputs.context(context))
    routing.guard_source(root, ignore_session_pin)
    answer = Reply(root, me, id, strict=call.strict)
    stage = _stage(wait_for, answer.route)
    sent = answer.send(draft.with_body(inputs.body(body), allow_empty))
    result = _result(sent, os.path.basename(root.path))
    result |= {"in_reply_to": answer.original.id, "original_box": answer.box}
    _report(call, "Replied", sent, result, stage, wait_timeout)
