"""What an agent is told of its unread mail."""

from __future__ import annotations

import os

from amq.base import message, text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.mail.receive.reader import Reader

REMEMBERED = 200  # Hooks keep the names of so many unread files, to know which mail is new to the agent.


def waiting(reader: Reader) -> list[str]:
    """The newest unread files, less those that no reader can take: they would nag for ever."""
    inbox = reader.inbox
    return [
        name
        for name in sorted(reader.unread())[-REMEMBERED:]
        if os.access(f"{inbox.new}/{name}", os.R_OK) and not os.access(f"{inbox.cur}/{name}", os.F_OK)
    ]


def wording(reader: Reader, names: list[str]) -> str:
    """Says who wrote, and nothing of what they wrote."""
    looked_at = (reader.look(name, body=False) for name in names[-20:])
    mail = [each for each in looked_at if isinstance(each, message.Message)]
    persons_first = sorted({(not each.by_person, message.with_person_mark(each, each.origin[:40])) for each in mail})
    senders = ", ".join(name for _, name in persons_first[:5])
    amount = text.count(len(names), "unread message")
    if len(names) == REMEMBERED:
        amount += " or more"
    about = f" from {senders}" if senders else ""
    if any(each.priority == "urgent" for each in mail):
        about += ", some urgent"
    me = reader.inbox.me
    return f"amq: {me} has {amount}{about}. The amq recv tool or `amq recv --me {me}` shows mail."
