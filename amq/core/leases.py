"""Leases: mail that stays held past the process that took it, until it is acknowledged."""

from __future__ import annotations

from amq import message
from amq.core import boxes, holding
from amq.errors import LeaseError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.core.inbox import Inbox


def ack(inbox: Inbox, name: str) -> None:
    """File a leased message as read. Doing so twice is fine."""
    with inbox.lock():
        for entry in boxes.held(inbox.agent):
            if entry.name == name and entry.attempt:
                found = message.load(entry.path, name, body=False)
                holding.finish(inbox, entry, found.id, found.sender, found.thread)
                return
        if not (place := boxes.locate(inbox.agent, name, ("cur", "new", "held"))):
            raise boxes.not_found(inbox.agent, name)
        if place[0] != "cur":
            raise LeaseError(f"{name[:-3]} is not leased; take it with `recv` first")
