"""The order in which an agent has sent its mail, whatever the clock did in between."""

from __future__ import annotations

import os

from amq.base import fs
from amq.mail import delivery
from amq.mail.mailbox import boxes


def names_as_sent(mailbox_dir: str) -> list[str]:
    try:
        return os.fsdecode(b"".join(fs.chunks(f"{mailbox_dir}/outbox/{delivery.ORDER}"))).split("\n")
    except FileNotFoundError:
        return []


def newest_first(mailbox_dir: str) -> list[tuple[str, str]]:
    """The name and path of each sent message.

    Names begin with their time, and so give the order of mail that is not on record, such as Go AMQ's. A message that
    is on record counts as no older than any that was sent before it.
    """
    ranks: dict[str, tuple[str, int]] = {}
    latest = ""
    for position, name in enumerate(names_as_sent(mailbox_dir)):
        latest = max(latest, name)
        ranks.setdefault(name, (latest, position))

    def rank(file: tuple[str, str]) -> tuple[str, int]:
        name, _ = file
        return ranks.get(name, (name, 0))

    return sorted(boxes.files(mailbox_dir, "sent"), key=rank, reverse=True)
