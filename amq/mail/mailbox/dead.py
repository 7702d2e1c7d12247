"""Move a message that cannot be handled into the dead-letter queue."""

from __future__ import annotations

import os
import time

from amq.base import clock, codec, fs, text
from amq.base.errors import AmqError
from amq.mail.mailbox import delivery, receipts
from amq.queue import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from amq.base.codec import Json
    from amq.mail.mailbox.boxes import Held
    from amq.mail.mailbox.inbox import Inbox

SCHEMA = "amq/dlq/v1"


def wrap(envelope: Json, source: str, start: int = 0) -> Iterator[bytes]:
    """An envelope around a file of any size."""
    yield b"---\n%b\n---\n" % codec.dumps(envelope)
    yield from fs.chunks(source, start=start)


def bury(
    inbox: Inbox,
    entry: Held,
    message_id: str,
    header: Json,
    reason: str,
    detail: str,
    source_dir: str = "cur",
) -> None:
    """Dead-letter a held file. The envelope is durable before the original goes. The caller has the lock."""
    envelope_id = f"dlq_{time.time_ns()}_{os.getpid()}_{os.urandom(6).hex()}"
    detail = detail[:2000]
    envelope = {
        "schema": SCHEMA,
        "id": envelope_id,
        "original_id": message_id[:255],
        "original_file": entry.name,
        "failure_reason": reason,
        "failure_detail": detail,
        "failure_time": clock.whole_stamp(),
        "retry_count": 0,
        "retry_state": "ready",
        "source_dir": source_dir,
    }
    for box in ("dlq/tmp", "dlq/new"):
        layout.make_box(inbox.mailbox_dir, box)
    delivery.put(f"{inbox.mailbox_dir}/dlq", f"{envelope_id}.md", wrap(envelope, entry.path))
    sender = header["from"] if text.is_handle(header.get("from", "")) else ""
    try:
        layout.make_box(inbox.mailbox_dir, "receipts")
        receipts.write(inbox.mailbox_dir, "dlq", message_id, sender, header.get("thread", ""), detail)
    except (OSError, AmqError) as error:
        inbox.warn(f"the sender gets no receipt for dead letter {message_id}: {error}")
    fs.remove(entry.path)
