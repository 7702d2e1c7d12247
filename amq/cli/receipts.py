"""`receipts` and `trace`: what became of a message."""

from __future__ import annotations

from amq.admin import operations as admin
from amq.base import clock, message, text
from amq.base.errors import AmqError, NotFoundError
from amq.mail import read_receipts
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.admin.evidence import Trace
    from amq.base.codec import Json
    from amq.mail.send.composing import Sent
    from amq.toolkit.call import Call
    from amq.toolkit.declare import Duration, Period


def outcome_of(awaited: read_receipts.Awaited) -> Json:
    if awaited.receipt:
        return {"event": "matched", "receipt": awaited.receipt.stored}
    if awaited.detail:
        return {"event": "timeout", "detail": awaited.detail}
    return {"event": "timeout"}


def wait_after_sending(sent: Sent, wait_for: str, timeout: float) -> tuple[Json, AmqError | None]:
    """For --wait-for: the outcome, and the failure to end with once it has been printed."""
    stage = read_receipts.check_stage(wait_for)
    try:
        awaited = read_receipts.await_recipients(sent, stage, timeout or None)
    except (AmqError, OSError, KeyboardInterrupt) as error:
        detail = str(error) or "interrupted"
        failure = AmqError(f"{sent.id} was delivered, but waiting failed: {detail}")
        return {"event": "error", "detail": detail, "stage": stage}, failure
    if awaited.receipt:
        return outcome_of(awaited) | {"stage": stage}, None
    words = ("--root", sent.root, "--me", sent.to[0], "--msg-id", sent.id, "--stage", stage)
    outcome = outcome_of(awaited) | {"timeout": clock.format_duration(timeout), "stage": stage}
    return outcome, awaited.timed_out(text.command("amq", "receipts", "wait", *words))


def _show(receipts: list[read_receipts.Receipt]) -> None:
    from amq.toolkit import tables

    short = message.short_ids(receipt.message_id for receipt in receipts)
    rows = (
        (clock.ago(receipt.emitted_at), receipt.stage, short[receipt.message_id], receipt.sender, receipt.detail)
        for receipt in receipts
    )
    tables.show(("When", "Stage", "ID", "From", "Detail"), rows, "No receipts.")


@command()
def receipts_list(call: Call, *, msg_id: str = "", stage: str = "") -> None:
    """List the receipts that an agent has given, oldest first.

    Flags:
        me: The agent that read the mail, not its sender. Default: AM_ME.
        msg_id: Only those for this message.
        stage: Only drained, or only dlq.

    Example:
        amq receipts list --me bob --stage dlq
    """
    receipts = read_receipts.given(call, msg_id, stage)
    if call.json:
        return call.emit({"count": len(receipts), "receipts": [receipt.stored for receipt in receipts]})
    _show(receipts)


@command()
def receipts_wait(
    call: Call, *, msg_id: str = "", stage: str = "drained", timeout: Duration = 60.0, poll_interval: Period = 1.0
) -> int:
    """Wait until an agent has read a message, or has dead-lettered it.

    Flags:
        me: The agent that reads the mail, not its sender. Default: AM_ME.
        msg_id: The message.
        stage: drained or dlq.
        poll_interval: How often to look when no file event comes.

    Example:
        amq receipts wait --me bob --msg-id 0a1b2c3d
    """
    awaited = read_receipts.await_own(call, msg_id, stage, timeout or None, poll_interval)
    call.emit(outcome_of(awaited))
    if awaited.receipt:
        if not call.json:
            _show([awaited.receipt])
        return 0
    raise awaited.timed_out(call.again("receipts", "wait", "--msg-id", awaited.id, "--stage", awaited.stage))


def _show_trace(call: Call, traced: Trace) -> None:
    from amq.toolkit import tables

    rows = []
    for leg in traced.legs:
        if leg.name == "notification":  # It never has evidence, and is there for the readers of Go AMQ's JSON.
            continue
        lines = filter(None, (leg.detail, *(entry.line() for entry in leg.evidence)))
        rows += [("" if index else leg.name, line) for index, line in enumerate(lines)]
    call.emit(None, f"{traced.message_id}: {traced.status}")
    tables.show(("Part", "Evidence"), rows)


@command(common="root json")
def trace(call: Call, id: str) -> None:
    """Show everything that the queue's files say about one message. Changes nothing.

    Example:
        amq trace 0a1b2c3d
    """
    traced = admin.trace(call.root(), id)
    if call.json:
        call.emit(traced.to_json())
    elif any(leg.evidence or leg.errors for leg in traced.legs):
        _show_trace(call, traced)
    if traced.status == "not_found":
        step = "check the id and --root; if it was archived, `amq archive restore` brings it back"
        raise NotFoundError(f"message {traced.message_id} not found in {traced.root}; {step}")
