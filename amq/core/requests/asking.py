"""Wait for the replies to one message, and touch no other mail."""

from __future__ import annotations

import os
import time

from amq import clock, message
from amq.core.mailbox import boxes, tracking
from amq.core.receive import read_receipts
from amq.core.tree import layout
from amq.errors import NotFoundError, TimedOutError
from amq.message import Corrupt, Message, id_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from amq.codec import Json
    from amq.core.mailbox.inbox import Inbox
    from amq.core.receive.receiving import Reader
    from amq.core.send.sending import Sent

_CLOCK_SLACK = 3600 * clock.SECOND


class Question:
    """Finds the first reply of each recipient, even one that another reader of this mailbox has taken."""

    def __init__(self, inbox: Inbox, message_id: str, to: Sequence[str], delivery: str, created: str) -> None:
        self.inbox, self.id, self.to = inbox, message_id, list(to)
        self.replies: dict[str, Message] = {}
        self._dead: dict[str, Json] = {}  # The receipts of those who cannot answer.
        self._delivery = delivery
        self._seen: set[str] = set()
        self._cur_changed = 0
        # Ids begin with their time, so read mail from long before the question is skipped by name.
        self._floor = clock.stamp(max(0, (clock.instant(created) or 0) - _CLOCK_SLACK))[:19].replace(":", "-")

    @classmethod
    def of(cls, inbox: Inbox, sent: Sent) -> Question:
        return cls(inbox, sent.id, sent.to, sent.root, sent._created)

    @classmethod
    def resume(cls, inbox: Inbox, message_id: str) -> Question:
        sent = tracking.sent_message(inbox.root, inbox.me, _latest(inbox) if message_id == "last" else message_id)
        return cls(inbox, sent.id, sent.to, tracking.delivery_root(inbox.root, sent), sent.created)

    @property
    def waiting_for(self) -> list[str]:
        return [handle for handle in self.to if handle not in self.replies]

    def _read_mail(self) -> list[tuple[str, str]]:
        if not (cur := boxes.directory(self.inbox.mailbox_dir, "cur")):
            return []
        changed = os.stat(cur).st_mtime_ns
        if changed == self._cur_changed:
            return []
        # A change within the same tick of the file system's clock would leave the time as it is.
        self._cur_changed = changed if time.time_ns() - changed > 2 * clock.SECOND else 0
        return [(n, f"{cur}/{n}") for n in boxes.names(cur) if n >= self._floor or not message.is_own_id(id_of(n))]

    def _is_from_there(self, reply: Message) -> bool:
        """An agent on another host must not answer for its namesake here, or on a third."""
        origin = self.inbox.root.peers.get(reply.header.get("from_project", ""), "")
        if layout.is_stand_in(self._delivery) or (origin and layout.is_stand_in(origin)):
            return bool(origin) and f"{self._delivery}/".startswith(f"{origin}/")
        return True

    def _look(self, reader: Reader) -> None:
        mailbox_dir = self.inbox.mailbox_dir
        files = [(name, f"{self.inbox.new}/{name}") for name in reader.unread()]
        replies = []
        for name, path in (*files, *boxes.files(mailbox_dir, "held"), *self._read_mail()):
            if name in self._seen:
                continue
            try:
                found = self.inbox.load(path, name, body=False)
                if self.id in found.refs and found.sender in self.waiting_for and self._is_from_there(found):
                    replies.append(self.inbox.load(path, name))
                self._seen.add(name)
            except (Corrupt, OSError):
                pass  # It has moved on, or is not whole yet. Judging it is for `recv`.
        for reply in sorted(replies, key=message.order):
            self.replies.setdefault(reply.sender, reply)
        deaths = ((h, read_receipts.is_dead(layout.mailbox(self._delivery, h), self.id)) for h in self.waiting_for)
        self._dead = {handle: receipt for handle, receipt in deaths if receipt}

    def wait(
        self, reader: Reader, timeout: float | None, *, any_reply: bool = False, give_up: Callable[[], bool] = bool
    ) -> bool:
        """True once the answer is complete. The replies so far are then the reader's, to be shown."""

        def settled() -> bool:
            self._look(reader)
            return give_up() or list(self._dead) == self.waiting_for or (any_reply and bool(self.replies))

        reader.wait(settled, timeout)
        for reply in self.replies.values():
            if os.path.lexists(f"{self.inbox.new}/{reply._name}"):
                reader.take(reply)
        return bool(self.replies) if any_reply else not self.waiting_for

    def unanswered(self, resume: str) -> TimedOutError:
        advice = f"to go on waiting, {resume}"
        if first := next(iter(self._dead), None):
            see = read_receipts.dlq_advice(layout.mailbox(self._delivery, first), self._dead[first])
            advice = f"it is in the DLQ of {', '.join(self._dead)}; {see}, and after a `dlq retry` there, {resume}"
        error = TimedOutError(f"timed out waiting for {', '.join(self.waiting_for)} to answer {self.id}; {advice}")
        error.id = self.id
        return error


def _latest(inbox: Inbox) -> str:
    for name, path in sorted(boxes.files(inbox.mailbox_dir, "sent"), reverse=True):
        try:
            if message.load(path, name, body=False).header.get("expects_reply"):
                return name
        except (Corrupt, OSError):
            continue
    raise NotFoundError(f"{inbox.me} has not asked anything here; start with `amq ask --to HANDLE`")
