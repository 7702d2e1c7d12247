"""Look at one inbox for many waiting calls, so that mail costs one look and wakes only the call that it suits."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from amq.base.errors import AmqError
from amq.mail.receive.reader import Reader
from amq.requests.correspondence import RECEIVED
from amq.requests.reply_index import IndexedMail

if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.mail.mailbox.inbox import Inbox
    from amq.mail.receive.backlog import Backlog
    from amq.requests.asking import Question


class MailWait:
    """A call that waits for any message that its backlog would give it."""

    def __init__(self, backlog: Backlog) -> None:
        self.backlog, self.wanted = backlog, backlog.wanted
        self.is_new = True  # It has not yet been offered the mail that the other waits passed over.


class ReplyWait:
    """A call that waits for the answers to a question. When its time is up, set `is_late`: the next look ends it."""

    def __init__(self, question: Question) -> None:
        self.question = question
        self.is_late = False
        self.has_ended = False
        self.error: Exception | None = None
        self.cited = -1  # How many messages cited the question at the last look; -1 before the first.


Wait = MailWait | ReplyWait


class Dispatcher:
    """Looks at an inbox for all its waits.

    Hold `lock` to look, and also to collect a question's answers, since that uses the headers which were read here.
    """

    def __init__(self, inbox: Inbox) -> None:
        self.lock = threading.Lock()
        self._reader = Reader(inbox)
        self.due = self._reader.due
        self._unwanted: set[str] = set()  # Unread mail that every wait of the last look has passed over.
        self._mail = IndexedMail(inbox.root, inbox.me, load=inbox.load)

    def look(self, waits: Sequence[Wait], *, rescan: bool) -> list[Wait]:
        """The waits to wake. Only a `rescan` notices what ends a question without mail, such as a cancel."""
        unread = self._reader.unread()
        self._mail.refresh()
        takers = self._takers([wait for wait in waits if isinstance(wait, MailWait)], unread)
        return [*takers, *(wait for wait in waits if isinstance(wait, ReplyWait) and self._ends(wait, rescan))]

    def _takers(self, waits: list[MailWait], unread: list[str]) -> list[MailWait]:
        """For each message, the first wait that wants it and has got no other."""
        has_filters = any(wait.wanted for wait in waits)
        headers = {mail._name: mail.header for mail in self._mail.box("new")} if has_filters else {}
        newcomers = [wait for wait in waits if wait.is_new]
        takers: dict[MailWait, None] = {}
        unwanted = set()
        for name in unread:
            header = headers.get(name)
            candidates = newcomers if name in self._unwanted else waits
            suited = (wait for wait in candidates if not wait.wanted or (header and wait.wanted(header)))
            if not (first := next(suited, None)):
                if header:  # A file without one may yet become whole, and be wanted.
                    unwanted.add(name)
            elif taker := next((wait for wait in (first, *suited) if wait not in takers), None):
                takers[taker] = None
                taker.backlog.known = headers
            if len(takers) == len(waits):
                break
        self._unwanted = unwanted
        for wait in newcomers:
            wait.is_new = False
        return list(takers)

    def _ends(self, wait: ReplyWait, rescan: bool) -> bool:
        """Whether the wait ends with this look. An error ends it too, and is left in it for its caller to raise."""
        question, is_late = wait.question, wait.is_late
        if wait.has_ended:
            return False
        cited = len(self._mail.citing(question.id, RECEIVED))
        if rescan or is_late or cited != wait.cited:
            wait.cited = cited
            try:
                wait.has_ended = question.look(self._mail) or is_late
            except (AmqError, OSError) as error:
                wait.has_ended, wait.error = True, error
        return wait.has_ended
