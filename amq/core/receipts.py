"""Receipts: a file per message and stage, in the consumer's mailbox."""

from __future__ import annotations

import os

from amq import clock, codec, fs
from amq.core import layout

STAGES = ("drained", "dlq")


def path_of(agent: str, message_id: str, stage: str) -> str:
    return f"{agent}/receipts/{message_id}__{os.path.basename(agent)}__{stage}.json"


def write(agent: str, stage: str, message_id: str, sender: str, thread: str, detail: str = "") -> None:
    """Not synced: where the message lies is the truth, and a sync each would slow every reader."""
    record = {"schema": 1, "msg_id": message_id, "thread": thread, "sender": sender}
    record |= {
        "consumer": os.path.basename(agent),
        "stage": stage,
        "emitted_at": clock.stamp(),
        "detail": detail,
    }
    data = codec.dumps({key: value for key, value in record.items() if value or key == "sender"}) + b"\n"
    layout.make_box(agent, "receipts")
    fs.replace(path_of(agent, message_id, stage), data, sync=False)
