"""Questions that have no answer yet, as one agent's own boxes show them."""

from __future__ import annotations

import time

from amq import clock, message
from amq.core.mailbox import boxes
from amq.errors import AmqError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.message import Message

DAYS = 7
_MOST = 500  # Of each box, so that a long history costs nothing.


def is_question(found: Message) -> bool:
    return bool(found.header.get("expects_reply")) or found.kind in ("question", "review_request")


def recent(mailbox_dir: str, box: str) -> tuple[list[Message], str]:
    """The headers of a box's newest mail, oldest first, and the `message.order` from which it is complete."""
    since = clock.stamp(time.time_ns() - DAYS * 86_400 * clock.SECOND)
    floor = since[:19].replace(":", "-")
    files = sorted(
        file
        for file in boxes.files(mailbox_dir, box)
        if file[0] >= floor or not message.is_own_id(message.id_of(file[0]))
    )
    found = []
    for name, path in files[-_MOST:]:
        try:
            found.append(message.load(path, name, body=False))
        except (AmqError, OSError):
            continue  # Readers report bad files.
    found.sort(key=message.order)
    return found, message.order(found[0]) if found and len(files) > _MOST else clock.sortable(since)


def _crosses(found: Message) -> bool:
    """Whether it goes between projects. A namesake in another cannot answer what was asked here."""
    return bool(found.header.get("from_project"))


class Open:
    """`owed`: questions that the agent has read and not answered. `awaited`: its own, with who has yet to answer."""

    def __init__(self, mailbox_dir: str) -> None:
        seen = {box: recent(mailbox_dir, box) for box in boxes.ALL}
        # Before this, a question's answer may be among what was not read.
        start = max(complete for _, complete in seen.values())

        def asked(places: Sequence[str]) -> list[Message]:
            mail = {found.id: found for box in places for found in seen[box][0]}.values()
            return [found for found in mail if is_question(found) and message.order(found) >= start]

        answered = {ref for found in seen["sent"][0] for ref in found.refs}
        self.owed = [found for found in asked(("held", "cur")) if found.id not in answered]
        answers = {
            (ref, found.sender, _crosses(found))
            for box in ("new", "held", "cur")
            for found in seen[box][0]
            for ref in found.refs
        }
        waits = (
            (found, [name for name in found.to if (found.id, name, _crosses(found)) not in answers])
            for found in asked(["sent"])
        )
        self.awaited = [(found, names) for found, names in waits if names]
