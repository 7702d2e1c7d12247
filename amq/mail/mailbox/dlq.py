"""The files of the dead-letter queue (DLQ). Each is an envelope that says why a message failed, around its bytes."""

from __future__ import annotations

import os
import time

from amq.base import clock, codec, fs, message, text
from amq.base.errors import AmqError
from amq.base.message import Corrupt, summary
from amq.mail import delivery
from amq.mail.mailbox import boxes, marks, receipts
from amq.queue import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

    from amq.base.codec import Json
    from amq.mail.mailbox.boxes import Held
    from amq.mail.mailbox.inbox import Inbox

SCHEMA = "amq/dlq/v1"
BOXES = ("cur", "new")  # If a name is in both, `cur` is the truth.
_TEXTS = ("id", "original_id", "original_file", "failure_reason", "failure_detail", "failure_time", "source_dir")


class DeadLetter:
    """One envelope, read from its file. Raises Corrupt or OSError.

    Its retry `state` is `ready`, then `pending` while a retry is under way, then `delivered`. It is `indeterminate` if
    the envelope counts a retry but does not say how that ended.
    """

    def __init__(self, mailbox_dir: str, box: str, name: str) -> None:
        self.mailbox_dir, self.box, self.name = mailbox_dir, box, name
        data = fs.read(self.path, 2**62, first=1 << 16)
        bare = data.removeprefix(b"\xef\xbb\xbf")
        raw, start = message.split(bare, b"---")
        self.start = start + len(data) - len(bare)
        self.fields: Json = {key.lower(): value for key, value in raw.items() if value is not None}
        count = self.fields.setdefault("retry_count", 0)
        if not all(isinstance(self.fields.setdefault(key, ""), str) for key in _TEXTS) or type(count) is not int:
            raise Corrupt("a key of the envelope has the wrong type")
        flags = [state for state in ("pending", "delivered") if self.fields.get(f"retry_{state}")]
        by_count = "indeterminate" if count else "ready"
        state = self.fields.get("retry_state") or (flags[0] if flags else by_count)
        known = state in ("ready", "pending", "delivered", "indeterminate")
        expected_flags = [state] if state in ("pending", "delivered") else []
        if not known or flags != expected_flags or count < (0 if state == "ready" else 1):
            raise Corrupt("the envelope's retry state does not add up")
        self.state: str = state
        self.fields["retry_state"] = state

    @property
    def path(self) -> str:
        return f"{self.mailbox_dir}/dlq/{self.box}/{self.name}"

    def content(self) -> bytes:
        """The original bytes; of an oversized file, as many as a message may have."""
        return fs.read(self.path, 2**62, first=self.start + message.MAX_SIZE)[self.start :]

    def is_waiting(self) -> bool:
        """Whether it still needs someone: it has not been retried, and its message is neither called off nor acked."""
        if self.state == "delivered":
            return False
        name = self.fields["original_file"]  # Anyone can write an envelope, so this may be no file name.
        return "/" in name or "\0" in name or "fate" not in marks.read(self.mailbox_dir, name)

    def failed_at(self) -> int:
        return clock.instant(self.fields["failure_time"]) or 0

    def row(self) -> Json:
        keys = ("id", "original_id", "original_file", "failure_reason", "failure_time", "retry_count", "retry_state")
        flags = {"retry_pending": self.state == "pending", "retry_delivered": self.state == "delivered"}
        return summary(self.fields, keys, ("failure_detail",)) | flags | {"box": self.box}

    def store(self, state: str) -> None:
        """Write the envelope to `dlq/cur` in a new state. The caller has its lock."""
        fields = {key: value for key, value in self.fields.items() if key not in ("retry_pending", "retry_delivered")}
        fields |= {"retry_state": state, f"retry_{state}": True}
        fs.replace(f"{layout.make_box(self.mailbox_dir, 'dlq/cur')}/{self.name}", wrap(fields, self.path, self.start))
        fs.remove(f"{self.mailbox_dir}/dlq/new/{self.name}")
        self.box, self.state, self.fields = "cur", state, fields
        self.start = len(codec.dumps(fields)) + len("---\n\n---\n")


def envelopes(mailbox_dir: str, wanted: Sequence[str] = BOXES) -> dict[str, str]:
    """Each envelope's name and box."""
    box_of = {name: box for box in BOXES[::-1] for name, _ in boxes.files(mailbox_dir, f"dlq/{box}")}
    return {name: box_of[name] for name in sorted(box_of) if box_of[name] in wanted}


def letters(mailbox_dir: str, warn: Callable[[str], None], wanted: Sequence[str] = BOXES) -> list[DeadLetter]:
    """The readable envelopes, newest first."""
    readable = []
    for name, box in envelopes(mailbox_dir, wanted).items():
        try:
            readable.append(DeadLetter(mailbox_dir, box, name))
        except FileNotFoundError:
            continue  # It has been retried or purged meanwhile.
        except (Corrupt, OSError) as error:
            warn(f"skipped {mailbox_dir}/dlq/{box}/{name}: {error}")
    return sorted(readable, key=lambda letter: (letter.failed_at(), letter.name), reverse=True)


def count_waiting(mailbox_dir: str) -> int:
    readable = letters(mailbox_dir, lambda _: None)  # `amq dlq list` warns of the others.
    return sum(letter.is_waiting() for letter in readable)


def find_message(mailbox_dir: str, name: str) -> message.Message | None:
    """The message in a dead letter that has not been retried, by its file name or its short id."""
    waiting = [letter for letter in letters(mailbox_dir, lambda _: None) if letter.state != "delivered"]
    by_name = {letter.fields["original_file"]: letter for letter in waiting}
    if len(message.id_of(name)) >= boxes.SHORT:
        name = boxes.pick(name, by_name)
    if name not in by_name or not message.is_id(message.id_of(name)):
        return None
    try:
        return message.parse(by_name[name].content(), name)
    except Corrupt:
        return None  # It died of being no message.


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
