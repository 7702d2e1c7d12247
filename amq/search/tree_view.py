"""The mail of a whole tree, as `amq ui` shows it to the person in charge. Looking marks no mail as read."""

from __future__ import annotations

import heapq
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from amq.base import fs, message, text
from amq.base.address import Address
from amq.base.cache import TimeBudget
from amq.base.errors import AmqError, NotFoundError, describe
from amq.base.message import Message
from amq.mail import attachments
from amq.mail.mailbox import boxes, dlq, tracking
from amq.mail.patches import stored
from amq.queue import layout, tree
from amq.queue.change_tracker import ChangeTracker
from amq.queue.layout import HUMAN
from amq.queue.roots import Root
from amq.search import operations as searching
from amq.search.conversation import Letter, LetterReader
from amq.search.entries import fetch

if TYPE_CHECKING:
    from amq.base.codec import Json

T = TypeVar("T")
_SHOWN_OF_A_DEAD_LETTER = 2000  # Characters.


@dataclass
class DeadLetterPreview:
    """`name` is that of its file in the mailbox of `recipient`. `mail` is None if it is no message.

    If an agent of this tree has sent it, that is the `local_sender`, which knows it by `senders_id`.
    """

    recipient: Address
    name: str
    mail: Message | None
    local_sender: Address | None
    senders_id: str
    text: str
    original_id: str
    failure_time: str
    failure_reason: str
    failure_detail: str


def _senders_copy(place: Root, received: Message) -> tuple[Address | None, str]:
    """Who in this tree first sent a message, and under which id: a forwarded copy has another, and cites that one."""
    sender = Address.for_reply(received.header) or Address(received.sender, session=place.session)
    if sender.project or not text.is_handle(sender.handle) or (sender.session and not text.is_name(sender.session)):
        return None, ""
    root = place.in_session(sender.session) if sender.session else place.at_base()
    for id in reversed(received.refs) if "forwards" in received.header else [received.id]:
        sent = fetch(root, sender.handle, "sent", f"{id}.md", body=False)
        if sent and "forwards" not in sent.header and sent.sender == sender.handle:
            return sender, id
    return None, ""


def _preview(place: Root, letter: dlq.DeadLetter) -> DeadLetterPreview:
    content, failure = letter.content(), letter.row()
    try:
        mail = message.parse(content, letter.name)
        shown = mail.body
    except AmqError:  # It is no message, which is why it is dead. Show its bytes.
        mail, shown = None, content[: 4 * _SHOWN_OF_A_DEAD_LETTER].decode(errors="replace")
    if len(shown) > _SHOWN_OF_A_DEAD_LETTER:
        shown = shown[:_SHOWN_OF_A_DEAD_LETTER] + "…"
    local_sender, senders_id = _senders_copy(place, mail) if mail else (None, "")
    return DeadLetterPreview(
        recipient=Address(os.path.basename(letter.mailbox_dir), session=place.session),
        name=letter.name,
        mail=mail,
        local_sender=local_sender,
        senders_id=senders_id,
        text=shown,
        original_id=failure["original_id"],
        failure_time=failure["failure_time"],
        failure_reason=failure["failure_reason"],
        failure_detail=failure.get("failure_detail", ""),
    )


def _dead_letters(place: Root, warn: Callable[[str], None]) -> Iterator[dlq.DeadLetter]:
    for handle in layout.handles(place.path):
        try:
            yield from dlq.letters(layout.mailbox(place.path, handle), warn)
        except (AmqError, OSError) as error:
            warn(describe(error))


def _recalled(
    place: Root, key: str, find: Callable[[Callable[[str], None]], Iterator[T]], warn: Callable[[str], None]
) -> list[T]:
    """What `find` gives. A session that has long been idle is not read again, but its warnings are repeated."""

    def work_out() -> tuple[list[T], list[str]]:
        warnings: list[str] = []
        return list(find(warnings.append)), warnings

    items, warnings = place.ctx.tracker.recall(place.path, key, work_out)
    for warning in warnings:
        warn(warning)
    return items


class TreeView:
    def __init__(self, root: Root, also_watched: Sequence[str] = ()) -> None:
        """`also_watched` are patterns under `extensions/`."""
        self.root = tree.places(root)[0]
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
        """Check a session for changes now. One that has long been idle is otherwise checked only once a minute."""
        if session in self._tracker.sessions(self.root.path):
            self._tracker.check(f"{self.root.path}/{session}")

    def look_again(self) -> None:
        """Have the next `version` check every session."""
        self._tracker.wake_all()

    def latest_mail(self, limit: int, budget: TimeBudget) -> list[tuple[Root, Message]]:
        """Newest first, each with its root."""
        hits = searching.search(self.root, None, searching.Criteria(), limit, all_sessions=True, budget=budget)
        return [(hit.root, mail) for hit in hits if (mail := hit.load())]

    def fetch(self, agent: Address, id: str) -> tuple[str, Message]:
        """A message in that agent's mailbox, and its box."""
        mailbox_dir = layout.mailbox(self.place(agent.session).path, layout.check_handle(agent.handle))
        return boxes.fetch(mailbox_dir, boxes.file_name(id), boxes.ALL)

    def attachment(self, agent: Address, id: str, index: int) -> tuple[str, int, Iterator[bytes]]:
        """The name, size and bytes of an attachment, once its digest has been checked."""
        place = self.place(agent.session)
        box, mail = self.fetch(agent, id)
        if not 0 <= index < len(mail.attachments):
            raise NotFoundError("the message has no such attachment")
        delivered_to = tracking.delivery_root(place, mail) if box == "sent" else place.path
        entry = mail.attachments[index]
        name, path = attachments.verified(delivered_to, entry)
        return name, entry["size"], fs.chunks(path)

    def letter(self, agent: Address, id: str) -> Letter:
        box, mail = self.fetch(agent, id)
        return LetterReader(self.root).letter(self.place(agent.session), agent.handle, box, mail)

    def patch_of(self, letter: Letter) -> Iterator[bytes]:
        """Its bytes, once they have been checked against the digest in this very copy of the header."""
        return fs.chunks(stored.path_of(letter.stored_in or self.place(letter.holder.session).path, letter.mail))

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
        """The person's unread mail, and the requests in `owed`, each a session and an id. Urgent first, then oldest.

        Mail whose header `is_covered` is left out, since a layer shows it in its own way.
        """
        letters = []
        for place in tree.places(self.root):
            # More than the limit, since urgent mail may come late, and some is left out.
            waiting = _recalled(place, f"unread {limit}", partial(self._unread, place, 20 * limit), warn)
            unread = (mail for mail in waiting if not message.has_expired(mail.header))
            asked = (fetch(place, HUMAN, "cur", f"{id}.md") for session, id in owed if session == place.session)
            by_name = {mail._name: mail for mail in (*unread, *asked) if mail and not is_covered(mail.header)}
            letters += [(place, mail) for mail in by_name.values()]
        shown = sorted(letters, key=lambda pair: (pair[1].priority != "urgent", message.order(pair[1])))[:limit]
        reader = LetterReader(self.root)
        return [reader.letter(place, HUMAN, "new", mail) for place, mail in shown]

    def dead_letters(self, limit: int, warn: Callable[[str], None]) -> list[DeadLetterPreview]:
        """The newest of those that have been neither put back nor called off."""
        waiting = [
            (place, letter)
            for place in tree.places(self.root)
            for letter in _recalled(place, "dead", partial(_dead_letters, place), warn)
            if letter.is_waiting()
        ]
        newest = heapq.nlargest(limit, waiting, key=lambda pair: pair[1].failed_at())
        return [_preview(place, letter) for place, letter in newest]
