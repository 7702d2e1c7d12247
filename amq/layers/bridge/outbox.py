"""The mail that waits in one stand-in. A message leaves it only on the far host's signed answer."""

from __future__ import annotations

import hashlib
import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import amq
from amq import layer
from amq.layers.bridge import objects
from amq.layers.bridge.envelope import Answer, Mail, Refused
from amq.layers.bridge.journal import Journal
from amq.layers.bridge.unanswered import MAIL, Key, Unanswered

_CITES_FILES = b'"attachments"'


class Outgoing(NamedTuple):
    mail: Mail
    data: bytes
    files: dict[str, int]  # The size of each attachment, by its path.


class Outbox:
    def __init__(self, queue: layer.Queue, project: str, unanswered: Unanswered, journal: Journal) -> None:
        self.stand_in, self._project = queue.stand_in(project), project
        self._unanswered, self._journal = unanswered, journal
        self.changed: set[tuple[str, str]] = set()  # Mailboxes to look into.
        self._inboxes: dict[tuple[str, str], str] = {}
        self.next: deque[Key] = deque()
        self._picked: set[Key] = set()  # From being found until being published.
        self.has_spare_files = True

    def scan(self) -> None:
        while self.changed:
            box = self.changed.pop()
            try:
                self._inboxes[box] = self.stand_in.inbox(*box)
                found = ((*box, id, MAIL) for id in self.stand_in.waiting(*box))
                fresh = [key for key in found if key not in self._picked and key not in self._unanswered]
            except amq.AmqError as error:
                self._journal.say(str(error))
                continue
            self._picked.update(fresh)
            self.next += fresh

    def published(self, keys: Sequence[Key], seq: int = -1, extra: float = 0) -> None:
        if keys := [key for key in keys if key in self._picked]:  # An answer may have been quicker.
            self._unanswered.add(keys, seq, extra)
            self._picked.difference_update(keys)

    def give_up(self, key: Key, error: Refused | amq.AmqError) -> None:
        """For good if it is Refused, and otherwise for now."""
        try:
            if not isinstance(error, Refused):
                raise error
            self._refuse(key, str(error))
        except amq.AmqError as failure:
            self._journal.say(f"{key[2]} waits: {failure}")
            self.published([key])

    def _refuse(self, key: Key, reason: str) -> None:
        self.stand_in.refuse(*key[:3], reason)
        self._forget([key])
        self._journal.say(f"{key[2]} to {key[1]}@{self._project} is dead: {reason}")

    def _forget(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self._unanswered.settle(key)
            self._picked.discard(key)

    def load(self, key: Key, room: int) -> Outgoing | None:
        """None if it has gone, or cannot be sent."""
        session, handle, id, _ = key
        try:
            if (data := self._read(self._inboxes[session, handle], id)) is None:
                self._forget([key])
                return None
            cited = objects.attachments(layer.header_of(data)) if _CITES_FILES in data else {}
            files = {self.stand_in.attachment(session, digest): size for digest, size in cited.items()}
        except (Refused, amq.AmqError) as error:
            self.give_up(key, error)
            return None
        inline = len(data) <= room
        parts = objects.count(len(data), inline, files)
        return Outgoing(Mail(session, handle, id, _digest(data), len(data), inline, parts), data, files)

    def _read(self, inbox: str, id: str) -> bytes | None:
        path = f"{inbox}/{id}.md"
        try:
            if "/" not in id and os.lstat(path).st_size > objects.MAX_MESSAGE:
                raise Refused("it is over the limit of 10 MiB")
        except (OSError, ValueError):
            return None
        return None if "/" in id else layer.read_file(path, objects.MAX_MESSAGE)

    def _is_stored(self, inbox: str, answer: Answer, postponed: Callable[[str], None]) -> bool:
        data = self._read(inbox, answer.id)
        if data is None or _digest(data) != answer.sha256:
            return False  # A repeat, or an answer about other bytes than those that wait now.
        if answer.verdict == "refused":
            self._refuse((*answer[:3], MAIL), f"{self._project} refused it: {answer.reason[:500]}")
        elif answer.verdict != "stored":
            postponed(f"it could not store mail for {answer.handle}: {answer.reason[:500]}")
        self.has_spare_files |= _CITES_FILES in data
        return answer.verdict == "stored"

    def settle(self, answers: Sequence[Answer], postponed: Callable[[str], None]) -> None:
        by_mailbox = defaultdict(list)
        for answer in answers:
            by_mailbox[answer[:2]].append(answer)
        for box, group in by_mailbox.items():
            inbox, stored = self.stand_in.inbox(*box), []
            for answer in group:
                try:
                    if self._is_stored(inbox, answer, postponed):
                        stored.append(answer.id)
                except (Refused, amq.AmqError) as error:
                    self._journal.say(f"{answer.id} waits: {error}")
            self.stand_in.remove(*box, stored)
            self._forget((*box, id, MAIL) for id in stored)
            self._journal.counts["confirmed"] += len(stored)
            if stored:
                postponed("")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
