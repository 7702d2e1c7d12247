"""See, or wait for, the proof that mail was read."""

from __future__ import annotations

from amq.base.errors import TimedOutError, UsageError
from amq.mail.mailbox import boxes, receipts
from amq.mail.mailbox.inbox import check_member
from amq.mail.receive import read_receipts, waiting
from amq.mail.receive.read_receipts import check_stage as check_stage
from amq.queue import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.mail.caller import Caller
    from amq.mail.send.composing import Sent

STAGES = receipts.STAGES


class Awaited:
    """`receipt` is None if it has not come, and `detail` then says why it no longer can, if that is so."""

    def __init__(self, id: str, stage: str, outcome: Json) -> None:
        self.id = id
        self.stage = stage
        self.receipt: Json | None = outcome.get("receipt")
        self.detail: str = outcome.get("detail", "")

    def timed_out(self, again: str) -> TimedOutError:
        reason = self.detail or f"to go on waiting, run `{again}`"
        return TimedOutError(f"timed out waiting for the {self.stage} receipt of {self.id}: {reason}")


def _own_mailbox(caller: Caller) -> str:
    me, root = caller.me(), caller.root()
    root.require()
    check_member(root, me, caller.strict)
    return layout.mailbox(root.path, me)


def given(caller: Caller, id: str = "", stage: str = "") -> list[Json]:
    """The receipts that the caller has given, oldest first, as their files have them."""
    stage = check_stage(stage)
    mailbox_dir = _own_mailbox(caller)
    id = id.strip() and read_receipts.whole_id([mailbox_dir], boxes.file_name(id))
    return read_receipts.listing(mailbox_dir, id, stage)


def await_own(caller: Caller, id: str, stage: str, timeout: float | None, interval: float = waiting.RESCAN) -> Awaited:
    """Wait until the caller's mailbox has given a receipt."""
    if not (stage := check_stage(stage)):
        raise UsageError("--stage is empty; use drained or dlq")
    name, mailbox_dir = boxes.file_name(id), _own_mailbox(caller)
    id = read_receipts.whole_id([mailbox_dir], name)
    return Awaited(id, stage, read_receipts.wait(mailbox_dir, id, stage, timeout, interval))


def await_recipients(sent: Sent, stage: str, timeout: float | None) -> Awaited:
    """Wait until a message's one recipient has given a receipt."""
    return Awaited(sent.id, stage, read_receipts.wait(layout.mailbox(sent.root, sent.to[0]), sent.id, stage, timeout))
