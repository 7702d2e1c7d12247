"""`receipts` and `trace`: what became of a message."""

from __future__ import annotations

from amq.cli.declare import command
from amq.core import boxes, confirming, layout
from amq.core.inbox import check_member
from amq.errors import NotFoundError, TimedOutError, UsageError
from amq.message import author

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.cli.call import Call
    from amq.cli.declare import Duration, Period
    from amq.codec import Json


def _consumer(call: Call) -> str:
    me, root = call.me(), call.root()
    check_member(root, me, call.strict)
    return layout.mailbox(root.path, me)


def _line(receipt: Json) -> str:
    fields = (receipt.get(key) for key in ("emitted_at", "stage", "msg_id", "sender", "detail"))
    return "  ".join(str(field) for field in fields if field)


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
    stage = confirming.check_stage(stage)
    agent = _consumer(call)
    found = confirming.listing(agent, msg_id.strip() and confirming.whole_id([agent], boxes.file_name(msg_id)), stage)
    call.emit({"count": len(found), "receipts": found}, *map(_line, found))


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
    if not (stage := confirming.check_stage(stage)):
        raise UsageError("--stage is empty; use drained or dlq")
    name, agent = boxes.file_name(msg_id), _consumer(call)
    message_id = confirming.whole_id([agent], name)
    outcome = confirming.wait(agent, message_id, stage, timeout or None, poll_interval)
    if outcome["event"] == "matched":
        call.emit(outcome, _line(outcome["receipt"]))
        return 0
    call.emit(outcome)
    again = call.again("receipts", "wait", "--msg-id", message_id, "--stage", stage)
    raise TimedOutError(confirming.timeout_message(message_id, stage, outcome, again))


@command(common="root json")
def trace(call: Call, id: str) -> None:
    """Show everything that the queue's files say about one message. Changes nothing.

    Example:
        amq trace 0a1b2c3d
    """
    from amq.core import trace

    found = trace.trace(call.root(), id)
    lines = [f"{found['message_id']}: {found['status']}"]
    for name, leg in found["legs"].items():
        lines.append(f"{name}: {leg.get('detail', '')}".rstrip())
        for entry in leg["evidence"]:
            route, link = entry.get("route"), entry.get("relation")
            if route:
                lines.append(f"  {author(route)} -> {', '.join(route['to'])} in {route['thread']}")
            else:
                lines.append(f"  {link['relation']} {link['message_id']}" if link else f"  {entry['path']}")
    call.emit(found, *lines)
    if found["status"] == "not_found":
        raise NotFoundError(f"message {found['message_id']} not found in {found['root']}; check the id and --root")
