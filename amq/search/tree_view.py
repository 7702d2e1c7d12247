"""What the person in charge sees, across a whole tree. Looking marks no mail as read."""

from __future__ import annotations

import heapq
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from amq.base import fs, message
from amq.base.cache import TimeBudget
from amq.base.errors import AmqError, NotFoundError, describe
from amq.base.message import Message
from amq.mail import attachments
from amq.mail.mailbox import boxes, dlq, tracking
from amq.queue import layout, tree
from amq.queue.change_tracker import ChangeTracker
from amq.queue.layout import HUMAN
from amq.queue.roots import Root
from amq.search import operations as searching
from amq.search.conversation import Letter, Reading
from amq.search.entries import fetch

if TYPE_CHECKING:
    from amq.base.codec import Json

T = TypeVar("T")
_OF_A_DEAD_LETTER = 2000  # Characters.


def _dead_letter(place: Root, letter: dlq.DeadLetter) -> Json:
    header = message.header_of(content := letter.content())
    try:
        words = message.parse(content, letter.name).body
    except AmqError:
        words = content[: 4 * _OF_A_DEAD_LETTER].decode(errors="replace")
    row = letter.row() | {"session": place.session, "handle": os.path.basename(letter.mailbox_dir), "name": letter.name}
    row |= {"subject": header.get("subject", ""), "sender": message.byline(header) if header.get("from") else ""}
    if len(words) > _OF_A_DEAD_LETTER:
        words = words[:_OF_A_DEAD_LETTER] + "…"
    return row | {"text": words}


def _dead_letters(place: Root, warn: Callable[[str], None]) -> Iterator[tuple[Root, dlq.DeadLetter]]:
    for handle in layout.handles(place.path):
        try:
            yield from ((place, letter) for letter in dlq.letters(layout.mailbox(place.path, handle), warn))
        except (AmqError, OSError) as error:
            warn(describe(error))


def _recalled(
    place: Root, key: str, find: Callable[[Callable[[str], None]], Iterator[T]], warn: Callable[[str], None]
) -> list[T]:
    """What `find` gives, and its warnings, which are not sought again in a session that is asleep."""

    def work_out() -> tuple[list[T], list[str]]:
        warnings: list[str] = []
        return list(find(warnings.append)), warnings

    found, warnings = place.ctx.tracker.recall(place.path, key, work_out)
    for warning in warnings:
        warn(warning)
    return found


class TreeView:
    def __init__(self, root: Root, also_watched: Sequence[str] = ()) -> None:
        """`also_watched` are patterns under `extensions/`."""
        self.root = tree.places(root, True)[0]
        self._tracker = self.root.ctx.tracker = ChangeTracker(
            self.root.path, [f"extensions/{part}" for part in also_watched]
        )

    def sessions(self) -> list[str]:
        """The base root comes first, as ""."""
        return ["", *self._tracker.sessions(self.root.path)]

    def place(self, session: str) -> Root:
        if not session:
            return self.root
        if session not in self.sessions() and session not in layout.sessions(self.root.path):
            raise NotFoundError(f'there is no session "{session}"; it may have been removed')
        return self.root.in_session(session)

    def version(self) -> str:
        """Differs whenever a page might."""
        return self._tracker.version()

    def look_again_at(self, session: str) -> None:
        """Even if it has long been quiet."""
        if session in self._tracker.sessions(self.root.path):
            self._tracker.look_at(f"{self.root.path}/{session}")

    def look_again(self) -> None:
        self._tracker.wake()

    def traffic(self, limit: int, budget: TimeBudget | None = None) -> list[tuple[Root, Message]]:
        hits = searching.search(self.root, None, searching.Criteria(), limit, all_sessions=True, budget=budget)
        return [(hit.root, mail) for hit in hits if (mail := hit.load())]

    def fetch(self, session: str, handle: str, id: str) -> tuple[str, Message]:
        """A message in that agent's mailbox, and its box."""
        mailbox_dir = layout.mailbox(self.place(session).path, layout.check_handle(handle))
        return boxes.fetch(mailbox_dir, boxes.file_name(id), boxes.ALL)

    def attachment(self, session: str, handle: str, id: str, index: int) -> tuple[str, int, Iterator[bytes]]:
        """The name, size and bytes of an attachment, once its digest has been checked."""
        place, (box, found) = self.place(session), self.fetch(session, handle, id)
        if not 0 <= index < len(found.attachments):
            raise NotFoundError("the message has no such attachment")
        there = tracking.delivery_root(place, found) if box == "sent" else place.path
        name, path = attachments.verified(there, entry := found.attachments[index])
        return name, entry["size"], fs.chunks(path)

    def letter_to_user(self, session: str, id: str) -> Letter:
        box, found = self.fetch(session, HUMAN, id)
        return Reading(self.root, found.created).letter(self.place(session), HUMAN, box, found)

    def _unread(self, place: Root, limit: int, warn: Callable[[str], None]) -> Iterator[Message]:
        try:
            for name, path in sorted(boxes.files(layout.mailbox(place.path, HUMAN), "new", warn))[:limit]:
                if mail := fetch(place, HUMAN, "new", name):
                    yield mail
                elif fs.exists(path):
                    warn(f"{path} is not a usable message; `amq recv --me user` moves it to the dead letters")
        except (AmqError, OSError) as error:
            warn(describe(error))

    def mail_for_user(
        self,
        owed: Sequence[tuple[str, str]],
        is_covered: Callable[[Json], bool],
        limit: int,
        warn: Callable[[str], None],
    ) -> list[Letter]:
        """What is unread, and the requests in `owed`, each a session and an id. Urgent mail first, then the oldest."""
        found = []
        for place in tree.places(self.root, True):
            waiting = _recalled(place, f"unread {limit}", partial(self._unread, place, 20 * limit), warn)
            unread = (mail for mail in waiting if not message.has_expired(mail.header))
            asked = (fetch(place, HUMAN, "cur", f"{id}.md") for session, id in owed if session == place.session)
            once = {mail._name: mail for mail in (*unread, *asked) if mail and not is_covered(mail.header)}
            found += [(place, mail) for mail in once.values()]
        found = sorted(found, key=lambda pair: (pair[1].priority != "urgent", message.order(pair[1])))[:limit]
        reading = Reading(self.root, min((mail for _, mail in found), key=message.order).created if found else "")
        return [reading.letter(place, HUMAN, "new", mail) for place, mail in found]

    def dead_letters(self, limit: int, warn: Callable[[str], None]) -> list[Json]:
        places = tree.places(self.root, True)
        found = [pair for place in places for pair in _recalled(place, "dead", partial(_dead_letters, place), warn)]
        waiting = (pair for pair in found if pair[1].state != "delivered")
        return [_dead_letter(*pair) for pair in heapq.nlargest(limit, waiting, key=lambda pair: pair[1].failed_at())]
