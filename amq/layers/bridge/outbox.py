"""The mail that waits for one project, in its stand-in. A message is removed only on the far host's signed answer."""

from __future__ import annotations

import hashlib
import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import amq
from amq import layer
from amq.layers.bridge import objects
from amq.layers.bridge.envelope import MAIL, Answer, ItemKey, Mail, MailboxId, Refused
from amq.layers.bridge.journal import Journal
from amq.layers.bridge.unanswered import NOT_PUBLISHED, Unanswered

_ATTACHMENTS_KEY = b'"attachments"'  # A message without these bytes has none, so its header need not be parsed.


class Outgoing(NamedTuple):
    mail: Mail
    data: bytes
    files: dict[str, int]  # The size of each attachment, by its path.


class Outbox:
    def __init__(self, queue: layer.Queue, project: str, unanswered: Unanswered, journal: Journal) -> None:
        self.stand_in = queue.stand_in(project)
        self._project = project
        self._unanswered = unanswered
        self._journal = journal
        self.to_scan: set[MailboxId] = set()
        self.to_send: deque[ItemKey] = deque()
        self._inboxes: dict[MailboxId, str] = {}
        self._unpublished: set[ItemKey] = set()  # Found by a scan, and not yet published.
        self.may_have_unneeded_attachments = True

    def scan(self) -> None:
        """Add the new mail in the mailboxes of `to_scan` to `to_send`."""
        while self.to_scan:
            mailbox = self.to_scan.pop()
            session, handle = mailbox
            try:
                self._inboxes[mailbox] = self.stand_in.inbox(session, handle)
                waiting = [ItemKey(session, handle, id, MAIL) for id in self.stand_in.waiting(session, handle)]
            except amq.AmqError as error:
                self._journal.warn(str(error))
                continue
            new = [key for key in waiting if key not in self._unpublished and key not in self._unanswered]
            self._unpublished.update(new)
            self.to_send += new

    def mark_published(self, keys: Sequence[ItemKey], seq: int, download_seconds: float = 0) -> None:
        unanswered = [key for key in keys if key in self._unpublished]  # An answer may have come already.
        if unanswered:
            self._unanswered.add(unanswered, seq, download_seconds)
            self._unpublished.difference_update(unanswered)

    def retry_later(self, key: ItemKey) -> None:
        self.mark_published([key], NOT_PUBLISHED)

    def _postpone(self, key: ItemKey, error: amq.AmqError) -> None:
        self._journal.warn(f"{key.id} waits: {error}")
        self.retry_later(key)

    def give_up(self, key: ItemKey, refusal: Refused) -> None:
        """Make the message a dead letter. If even that fails, it is tried again later."""
        try:
            self._make_dead_letter(key, str(refusal))
        except amq.AmqError as error:
            self._postpone(key, error)

    def _make_dead_letter(self, key: ItemKey, reason: str) -> None:
        self.stand_in.refuse(key.session, key.handle, key.id, reason)
        self._forget([key])
        self._journal.warn(f"{key.id} to {key.handle}@{self._project} is dead: {reason}")

    def _forget(self, keys: Iterable[ItemKey]) -> None:
        for key in keys:
            self._unanswered.remove(key)
            self._unpublished.discard(key)

    def load(self, key: ItemKey, max_inline: int) -> Outgoing | None:
        """None if the message has gone, or cannot be sent. One over `max_inline` bytes will cross as objects."""
        try:
            data = _read(self._inboxes[key.mailbox], key.id)
            if data is None:
                self._forget([key])
                return None
            sizes = objects.attachments(layer.header_of(data)) if _ATTACHMENTS_KEY in data else {}
            files = {self.stand_in.attachment(key.session, digest): size for digest, size in sizes.items()}
        except Refused as refusal:
            self.give_up(key, refusal)
            return None
        except amq.AmqError as error:
            self._postpone(key, error)
            return None
        inline = len(data) <= max_inline
        parts = objects.count(len(data), inline, files)
        return Outgoing(Mail(key.session, key.handle, key.id, _digest(data), len(data), inline, parts), data, files)

    def _take_answer(self, inbox: str, answer: Answer, set_problem: Callable[[str], None]) -> bool:
        """True if the far host has stored the message that waits here, so that it can be removed."""
        data = _read(inbox, answer.id)
        if data is None or _digest(data) != answer.sha256:
            return False  # A repeat, or an answer about other bytes than those that wait now.
        if answer.verdict == "refused":
            key = ItemKey(answer.session, answer.handle, answer.id, MAIL)
            self._make_dead_letter(key, f"{self._project} refused it: {answer.reason[:500]}")
        elif answer.verdict != "stored":
            set_problem(f"it could not store mail for {answer.handle}: {answer.reason[:500]}")
        if _ATTACHMENTS_KEY in data:
            self.may_have_unneeded_attachments = True
        return answer.verdict == "stored"

    def take_answers(self, answers: Sequence[Answer], set_problem: Callable[[str], None]) -> None:
        """Remove the mail that the far host has stored, and make dead letters of what it has refused."""
        by_mailbox = defaultdict(list)
        for answer in answers:
            by_mailbox[answer.session, answer.handle].append(answer)
        for (session, handle), its_answers in by_mailbox.items():
            try:
                self._take_answers_in(session, handle, its_answers, set_problem)
            except amq.AmqError as error:  # Its mail is sent again. The other mailboxes must not wait for that.
                set_problem(str(error))

    def _take_answers_in(
        self, session: str, handle: str, answers: Sequence[Answer], set_problem: Callable[[str], None]
    ) -> None:
        inbox, stored = self.stand_in.inbox(session, handle), []
        for answer in answers:
            try:
                if self._take_answer(inbox, answer, set_problem):
                    stored.append(answer.id)
            except (Refused, amq.AmqError) as error:
                self._journal.warn(f"{answer.id} waits: {error}")
        self.stand_in.remove(session, handle, stored)
        self._forget(ItemKey(session, handle, id, MAIL) for id in stored)
        self._journal.counts.confirmed += len(stored)
        if stored:
            set_problem("")


def _read(inbox: str, id: str) -> bytes | None:
    """None if no such message waits. The id may come from the far host, so it may be no file name at all."""
    if "/" in id:
        return None
    path = f"{inbox}/{id}.md"
    try:
        size = os.lstat(path).st_size
    except (OSError, ValueError):
        return None
    if size > objects.MAX_MESSAGE:
        raise Refused("it is over the limit of 10 MiB")
    return layer.read_file(path, objects.MAX_MESSAGE)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
