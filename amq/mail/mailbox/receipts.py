"""Receipts: a file per message and stage, in the consumer's mailbox."""

from __future__ import annotations

from amq.base import clock, codec, fs
from amq.queue import layout

FACTS = ("sender", "thread", "detail", "emitted_at")


def path_of(mailbox_dir: str, message_id: str, stage: str) -> str:
    return f"{mailbox_dir}/receipts/{message_id}__{mailbox_dir.rpartition('/')[2]}__{stage}.json"


def render(mailbox_dir: str, stage: str, message_id: str, sender: str, thread: str, detail: str, at: str) -> bytes:
    # Written out, because a drain makes thousands. Handles and stages need no escaping.
    return (
        f'{{\n  "schema": 1,\n  "msg_id": {codec.quote(message_id)},\n'
        + (f'  "thread": {codec.quote(thread)},\n' if thread else "")
        + f'  "sender": "{sender}",\n  "consumer": "{mailbox_dir.rpartition("/")[2]}",\n  "stage": "{stage}",\n'
        + (f'  "detail": {codec.quote(detail)},\n' if detail else "")
        + f'  "emitted_at": "{at}"\n}}\n'
    ).encode()


def write(mailbox_dir: str, stage: str, message_id: str, sender: str, thread: str, detail: str = "") -> None:
    """Not synced: where the message lies is the truth, and a sync each would slow every reader.

    The caller has seen to it that `receipts` is no symlink.
    """
    data = render(mailbox_dir, stage, message_id, sender, thread, detail, clock.stamp())
    try:
        fs.replace(path := path_of(mailbox_dir, message_id, stage), data, sync=False)
    except FileNotFoundError:
        layout.make_box(mailbox_dir, "receipts")
        fs.replace(path, data, sync=False)
