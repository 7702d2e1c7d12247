"""Read receipts, and wait for one."""

from __future__ import annotations

import os

from amq.base import clock, fs, message, text, waiting
from amq.base.errors import AmqError, NotFoundError, TimedOutError, UsageError
from amq.base.message import id_of
from amq.mail.mailbox import boxes, receipts
from amq.mail.mailbox.inbox import check_member
from amq.queue import config, layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.mail.caller import Caller
    from amq.mail.send.composing import Sent

REFUSED = "not delivered: "  # Starts the detail of mail that never left for another host, and so died on this one.


class Receipt:
    """What a mailbox has written down about one message: that it was `drained` (read), or went to the `dlq`.

    `stored` is the whole of the receipt's file, as JSON output gives it. Text that the file lacks is "".
    """

    def __init__(self, stored: Json) -> None:
        self.stored = stored
        self.message_id = self._text("msg_id")
        self.stage = self._text("stage")
        self.emitted_at = self._text("emitted_at")
        self.sender = self._text("sender")
        self.thread = self._text("thread")
        self.detail = self._text("detail")  # Why it is a dead letter.

    def _text(self, key: str) -> str:
        value = self.stored.get(key)
        return value if isinstance(value, str) else ""

    @property
    def was_refused(self) -> bool:
        """Whether the mail never left for another host, and so died on this one."""
        return self.detail.startswith(REFUSED)


class Awaited:
    """The end of a wait. `receipt` is None if it has not come, and `detail` then says why it no longer can, if so."""

    def __init__(self, id: str, stage: str, *, receipt: Receipt | None = None, detail: str = "") -> None:
        self.id = id
        self.stage = stage
        self.receipt = receipt
        self.detail = detail

    def timed_out(self, again: str) -> TimedOutError:
        reason = self.detail or f"to go on waiting, run `{again}`"
        return TimedOutError(f"timed out waiting for the {self.stage} receipt of {self.id}: {reason}")


def check_stage(stage: str) -> str:
    return message.check_choice("stage", stage, message.RECEIPT_STAGES)


def read(path: str) -> Receipt | None:
    """None for a receipt that is missing or unreadable."""
    stored = config.read_or_empty(path, 2 * config.MAX_SIZE)
    is_whole = all(isinstance(stored.get(key), str) for key in ("msg_id", "stage", "emitted_at"))
    return Receipt(stored) if is_whole else None


def whole_id(mailbox_dirs: list[str], name: str) -> str:
    """Expand a short id. Mail that has left the boxes is still known by its receipts."""
    if len(id_of(name)) < boxes.SHORT or message.is_own_id(id_of(name)):
        return id_of(name)
    known: set[str] = set()
    for mailbox_dir in mailbox_dirs:
        try:
            for box in boxes.ALL_AND_WITHDRAWN:
                misnamed = boxes.misnamed(mailbox_dir, box)
                known |= {file for file, _ in boxes.files(mailbox_dir, box)}.difference(misnamed.values())
                known.update(misnamed)
            if directory := boxes.directory(mailbox_dir, "receipts"):
                after_the_id = f"__{os.path.basename(mailbox_dir)}__"
                known.update(f"{file.rpartition(after_the_id)[0]}.md" for file in os.listdir(directory))
        except (OSError, AmqError):
            continue  # The search that follows reports it.
    return id_of(boxes.pick(name, known) or name)


def listing(mailbox_dir: str, message_id: str = "", stage: str = "") -> list[Receipt]:
    """A consumer's receipts, oldest first."""
    if not (directory := boxes.directory(mailbox_dir, "receipts")):
        return []
    if message.is_own_id(message_id):
        names = [os.path.basename(receipts.path_of(mailbox_dir, message_id, each)) for each in message.RECEIPT_STAGES]
    else:
        names = [n for n in os.listdir(directory) if n.endswith(".json") and n[0] != "." and n.startswith(message_id)]
    matching = [
        receipt
        for name in sorted(names)
        if (receipt := read(f"{directory}/{name}"))
        and message_id in ("", receipt.message_id)
        and stage in ("", receipt.stage)
    ]
    return sorted(matching, key=lambda receipt: clock.instant(receipt.emitted_at) or 0)


def is_dead(mailbox_dir: str, message_id: str) -> Receipt | None:
    """The `dlq` receipt of a message that is still dead. One that was retried keeps its old receipt."""
    receipt = read(receipts.path_of(mailbox_dir, message_id, "dlq"))
    if not (receipt and fs.is_dir(f"{mailbox_dir}/receipts")):
        return None
    with fs.Lock(f"{mailbox_dir}/inbox"):
        name = f"{message_id}.md"
        is_back = boxes.locate(mailbox_dir, name, boxes.RECEIVED_AND_WITHDRAWN) or boxes.actual_name(mailbox_dir, name)
        return None if is_back else receipt


def dlq_advice(mailbox_dir: str, receipt: Receipt | None) -> str:
    """How to see a dead letter. The one who waits for it may be in another session or project, or on another host."""
    root, _, handle = mailbox_dir.rpartition("/agents/")
    if layout.is_stand_in(root) and not (receipt and receipt.was_refused):
        return f"see `amq dlq list --me {handle}` on that host"
    return f"see `{dlq_listing(root, handle)}`"


def dlq_listing(root: str, handle: str) -> str:
    return text.command("amq", "dlq", "list", "--root", root, "--me", handle, "--ignore-session-pin")


def _wait(mailbox_dir: str, id: str, stage: str, timeout: float | None, interval: float = waiting.RESCAN) -> Awaited:
    """Wait for a receipt. The wait ends early if the receipt can no longer come."""
    existed = layout.real_mailbox(mailbox_dir)
    layout.real_dir(f"{mailbox_dir}/receipts")

    def check() -> Awaited | None:
        if receipt := read(receipts.path_of(mailbox_dir, id, stage)):
            return Awaited(id, stage, receipt=receipt)
        if stage == "drained" and (dead := is_dead(mailbox_dir, id)):
            detail = f"it is in the DLQ ({dead.detail}); {dlq_advice(mailbox_dir, dead)}"
            return Awaited(id, stage, detail=detail)
        if stage == "dlq" and read(receipts.path_of(mailbox_dir, id, "drained")):
            return Awaited(id, stage, detail="it has been read, so it will not be dead-lettered")
        if boxes.is_withdrawn(mailbox_dir, f"{id}.md"):
            return Awaited(id, stage, detail="it was withdrawn, so it will not be read")
        if existed and not fs.is_dir(mailbox_dir):
            raise NotFoundError(f"the mailbox {mailbox_dir} was removed while waiting; check it with `amq doctor`")
        return None

    return waiting.until(check, [f"{mailbox_dir}/receipts"], timeout, interval=interval) or Awaited(id, stage)


def _own_mailbox(caller: Caller) -> str:
    me, root = caller.me(), caller.root()
    root.require()
    check_member(root, me, caller.strict)
    return layout.mailbox(root.path, me)


def given(caller: Caller, id: str = "", stage: str = "") -> list[Receipt]:
    """The receipts that the caller has given, oldest first."""
    stage = check_stage(stage)
    mailbox_dir = _own_mailbox(caller)
    id = id.strip() and whole_id([mailbox_dir], boxes.file_name(id))
    return listing(mailbox_dir, id, stage)


def await_own(caller: Caller, id: str, stage: str, timeout: float | None, interval: float = waiting.RESCAN) -> Awaited:
    """Wait until the caller's mailbox has given a receipt."""
    if not (stage := check_stage(stage)):
        raise UsageError("--stage is empty; use drained or dlq")
    name, mailbox_dir = boxes.file_name(id), _own_mailbox(caller)
    id = whole_id([mailbox_dir], name)
    return _wait(mailbox_dir, id, stage, timeout, interval)


def await_recipients(sent: Sent, stage: str, timeout: float | None) -> Awaited:
    """Wait until a message's one recipient has given a receipt."""
    return _wait(layout.mailbox(sent.root, sent.to[0]), sent.id, stage, timeout)
