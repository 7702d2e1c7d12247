"""Read receipts, and wait for one."""

from __future__ import annotations

import os

from amq.base import clock, fs, message, text
from amq.base.errors import AmqError, NotFoundError
from amq.base.message import id_of
from amq.mail.mailbox import boxes, receipts
from amq.mail.receive import waiting
from amq.queue import config, layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json

REFUSED = "not delivered: "  # In a stand-in, tells our own dead letters from those of the far mailbox.


def check_stage(stage: str) -> str:
    return message.check_choice("stage", stage, receipts.STAGES)


def read(path: str) -> Json | None:
    """None for a receipt that is missing or unreadable."""
    found = config.read_or_empty(path, 2 * config.MAX_SIZE)
    return found if all(isinstance(found.get(key), str) for key in ("msg_id", "stage", "emitted_at")) else None


def whole_id(agents: list[str], name: str) -> str:
    """Expand a short id. Mail that has left the boxes is still known by its receipts."""
    if len(name) < boxes.SHORT + 3 or message.is_own_id(id_of(name)):
        return id_of(name)
    known: set[str] = set()
    for mailbox_dir in agents:
        try:
            known.update(file for box in (*boxes.ALL, boxes.WITHDRAWN) for file, _ in boxes.files(mailbox_dir, box))
            files = os.listdir(place) if (place := boxes.directory(mailbox_dir, "receipts")) else ()
            known.update(f"{file.rpartition(f'__{os.path.basename(mailbox_dir)}__')[0]}.md" for file in files)
        except (OSError, AmqError):
            continue  # The search that follows reports it.
    return id_of(boxes.pick(name, known) or name)


def listing(mailbox_dir: str, message_id: str = "", stage: str = "") -> list[Json]:
    """A consumer's receipts, oldest first."""
    if not (directory := boxes.directory(mailbox_dir, "receipts")):
        return []
    if message.is_own_id(message_id):
        names = [os.path.basename(receipts.path_of(mailbox_dir, message_id, each)) for each in receipts.STAGES]
    else:
        names = [n for n in os.listdir(directory) if n.endswith(".json") and n[0] != "." and n.startswith(message_id)]
    found = [
        receipt
        for name in sorted(names)
        if (receipt := read(f"{directory}/{name}"))
        and message_id in ("", receipt["msg_id"])
        and stage in ("", receipt["stage"])
    ]
    return sorted(found, key=lambda receipt: clock.instant(receipt["emitted_at"]) or 0)


def is_dead(mailbox_dir: str, message_id: str) -> Json | None:
    """The `dlq` receipt of a message that is still dead. One that was retried keeps its old receipt."""
    if not (receipt := read(receipts.path_of(mailbox_dir, message_id, "dlq"))) or not fs.is_dir(
        f"{mailbox_dir}/receipts"
    ):
        return None
    with fs.Lock(f"{mailbox_dir}/inbox"):
        places = ("new", "held", "cur", boxes.WITHDRAWN)
        return None if boxes.locate(mailbox_dir, f"{message_id}.md", places) else receipt


def dlq_advice(mailbox_dir: str, receipt: Json) -> str:
    """How to see a dead letter. The one who waits for it may be in another session or project, or on another host."""
    root, _, handle = mailbox_dir.rpartition("/agents/")
    if layout.is_stand_in(root) and not str(receipt.get("detail")).startswith(REFUSED):
        return f"see `amq dlq list --me {handle}` on that host"
    return f"see `{dlq_listing(root, handle)}`"


def dlq_listing(root: str, handle: str) -> str:
    return text.command("amq", "dlq", "list", "--root", root, "--me", handle, "--ignore-session-pin")


def wait(
    mailbox_dir: str, message_id: str, stage: str, timeout: float | None, interval: float = waiting.RESCAN
) -> Json:
    """`{event: "matched", receipt}`, or `{event: "timeout"}`, with a `detail` if the receipt can no longer come."""
    existed = layout.real_mailbox(mailbox_dir)
    layout.real_dir(f"{mailbox_dir}/receipts")

    def check() -> Json | None:
        if receipt := read(receipts.path_of(mailbox_dir, message_id, stage)):
            return {"event": "matched", "receipt": receipt}
        if stage == "drained" and (dead := is_dead(mailbox_dir, message_id)):
            return {
                "event": "timeout",
                "detail": f"it is in the DLQ ({dead.get('detail', '')}); {dlq_advice(mailbox_dir, dead)}",
            }
        if stage == "dlq" and read(receipts.path_of(mailbox_dir, message_id, "drained")):
            return {"event": "timeout", "detail": "it has been read, so it will not be dead-lettered"}
        if boxes.is_withdrawn(mailbox_dir, f"{message_id}.md"):
            return {"event": "timeout", "detail": "it was withdrawn, so it will not be read"}
        if existed and not fs.is_dir(mailbox_dir):
            raise NotFoundError(f"the mailbox {mailbox_dir} was removed while waiting; check it with `amq doctor`")
        return None

    return waiting.until(check, [f"{mailbox_dir}/receipts"], timeout, interval=interval) or {"event": "timeout"}
