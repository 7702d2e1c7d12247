"""Wait for the replies to one message, and touch no other mail."""

from __future__ import annotations

import os

from amq.base import message, text
from amq.base.errors import NotFoundError, TimedOutError
from amq.base.message import Corrupt, Message
from amq.mail import read_receipts
from amq.mail.mailbox import boxes, tracking
from amq.queue import presence
from amq.requests import standing
from amq.requests.correspondence import Correspondence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from amq.mail.mailbox.inbox import Inbox
    from amq.mail.receive.reader import Reader
    from amq.mail.send.composing import Sent
    from amq.mail.send.routing import Route
    from amq.requests.standing import Standing

_SHORT_DECLINE = 300  # Bytes. A longer one is not quoted beside the answer, and so stays unread.
_QUOTED_DECLINES = 2
_ENDS = ("declined", "cancelled", "expired", "failed")


def as_command(*words: str) -> str:
    return text.command("amq", *words)


def _needs(fallback: Route, found: Standing) -> bool:
    has_had_it = any((one.place, one.handle) == (fallback.delivery, fallback.to[0]) for one in found.chain)
    return not has_had_it and (found.last.fate == "declined" or found.last.problem in standing.CANNOT_ANSWER)


class Question:
    """Finds the first reply of each recipient, even one that another reader of this mailbox has taken.

    Set `any_reply` to stop at the first, `fail_fast` to stop waiting for agents that are stuck, and `fallback` to
    have it forwarded from them.
    """

    any_reply = False
    fail_fast = False
    fallback: Route | None = None

    def __init__(self, inbox: Inbox, request: Message, delivery: str) -> None:
        self.inbox, self.id, self.to = inbox, request.id, request.to
        self.standings: list[Standing] = []
        self.replies: list[Message] = []  # Answers, and a decline or a question back that has ended the wait.
        self.request, self.delivery = request, delivery
        self.files: list[str] = []  # Those in its patch, if it has just been sent.
        self._passed_over: list[Message] = []  # Declines that the fallback has made up for.
        self.declines: list[Message] = []  # Of those, the ones that have been taken, to be shown beside the replies.
        self._noted: set[str] = set()

    @classmethod
    def of(cls, inbox: Inbox, sent: Sent) -> Question:
        question = cls(inbox, sent._as_message(), sent.root)
        question.files = sent.files
        return question

    @classmethod
    def resume(cls, inbox: Inbox, message_id: str) -> Question:
        sent = tracking.sent_message(inbox.root, inbox.me, _latest(inbox) if message_id == "last" else message_id)
        return cls(inbox, sent, tracking.delivery_root(inbox.root, sent))

    def _unanswered(self) -> list[Standing]:
        """An ack is no answer to one who waits for a reply."""
        return [s for s in self.standings if not (s.last.reply and s.last.fate == "answered")]

    @property
    def waiting_for(self) -> list[str]:
        return list(dict.fromkeys(s.last.handle for s in self._unanswered()))

    def _obstacle(self, last: Standing) -> str:
        """Why there is no point in waiting for this recipient, or ""."""
        if last.fate in _ENDS:
            return last.fate
        if last.question:
            return "question"
        return last.problem if self.fail_fast and last.problem in presence.STUCK else ""

    @property
    def is_answered(self) -> bool:
        left = self._unanswered()
        return len(left) < len(self.standings) if self.any_reply else not left

    def look(self, mail: Correspondence) -> bool:
        """See how it stands, by mail that has just been refreshed. True once there is nothing more to wait for."""
        self.standings = standing.of_sent(mail, self.request, self.delivery)
        if self.fallback and (let_down := [s.last for s in self.standings if _needs(self.fallback, s)]):
            from amq.requests import forwarding

            self._passed_over += [s.reply for s in let_down if s.reply]
            request = tracking.sent_message(self.inbox.root, self.inbox.me, self.id)
            forwarding.pass_on(request, let_down, self.fallback)
            self.standings = standing.of_sent(mail, self.request, self.delivery)
        obstacles = [self._obstacle(s.last) for s in self._unanswered()]
        return self.is_answered or all(obstacles) or "question" in obstacles

    def _tell_of_progress(self, on_progress: Callable[[str], None]) -> None:
        for found in self._unanswered():
            if (noted := found.last.progress) and noted.id not in self._noted:
                self._noted.add(noted.id)
                on_progress(f"{found.last.address}: {found.last.why()}")

    def wait(
        self,
        reader: Reader,
        timeout: float | None,
        *,
        give_up: Callable[[], bool] = bool,
        on_progress: Callable[[str], None] | None = None,
    ) -> None:
        """Look until there is nothing more to wait for, or the time is up."""
        mail = Correspondence(self.inbox.root, self.inbox.me, self.request.created, load=self.inbox.load)

        def settled() -> bool:
            reader.unread()  # Brings back what dead readers held.
            mail.refresh()
            is_over = self.look(mail)
            if on_progress:
                self._tell_of_progress(on_progress)
            return is_over or give_up()

        reader.wait(settled, timeout)

    def _whole(self, reply: Message) -> Message:
        return boxes.fetch(self.inbox.mailbox_dir, reply._name, ("new", "held", "cur"))[1]

    def take_replies(self, reader: Reader) -> None:
        """Those of the last look are then the reader's, to be shown."""
        said = {found._name: found for s in self.standings if (found := s.last.reply or s.last.question)}
        self.replies = [self._whole(found) for found in sorted(said.values(), key=message.order)]
        declines = map(self._whole, self._passed_over[:_QUOTED_DECLINES])
        self.declines = [decline for decline in declines if len(decline.body_bytes) <= _SHORT_DECLINE]
        for reply in (*self.replies, *self.declines):
            if os.path.lexists(f"{self.inbox.new}/{reply._name}"):
                reader.take(reply)

    def _advice(self, left: list[Standing], resume: str, command: Callable[..., str]) -> str:
        if asked := next((s.question for s in left if s.fate == "open" and s.question), None):
            return f"answer with `{command('reply', '--id', asked.id, '--body', 'TEXT')}`, then {resume}"
        if dead := [s for s in left if s.fate == "failed"]:
            receipt = read_receipts.is_dead(dead[0].mailbox_dir, dead[0].id) or {}
            see = read_receipts.dlq_advice(dead[0].mailbox_dir, receipt)
            names = ", ".join(s.handle for s in dead)
            return f"it is in the DLQ of {names}; {see}, and after a `dlq retry` there, {resume}"
        forward = f"`{command('forward', self.id, '--to', 'HANDLE')}`"
        if any(s.problem and s.fate == "open" for s in left):
            return f"pass it on with {forward}, or to go on waiting, {resume}"
        if any(s.fate not in _ENDS for s in left):
            return f"to go on waiting, {resume}"
        return f"pass it on with {forward}" if any(s.fate == "declined" for s in left) else "ask again if need be"

    def failure(self, resume: str, command: Callable[..., str] = as_command) -> TimedOutError:
        """Why there is no answer, and what to do. The arguments are the front end's ways to name the next step."""
        left = self._unanswered()
        obstacles = [self._obstacle(s.last) for s in left]
        code = "question" if "question" in obstacles else obstacles[0] if all(obstacles) else "timeout"
        code = "timeout" if code == "failed" else code
        lead = "timed out" if code == "timeout" else "stopped"
        reasons = "; ".join(f"{s.handle}: {s.why()}" for s in left[:10])
        advice = self._advice([s.last for s in left], resume, command)
        error = TimedOutError(
            f"{lead} waiting for {', '.join(self.waiting_for)} to answer {self.id} ({reasons}); {advice}", code
        )
        error.id = self.id
        return error


def _latest(inbox: Inbox) -> str:
    for name, path in sorted(boxes.files(inbox.mailbox_dir, "sent"), reverse=True):
        try:
            header = message.load(path, name, body=False).header
        except (Corrupt, OSError):
            continue
        if header.get("expects_reply") and "forwards" not in header:
            return name
    raise NotFoundError(f"{inbox.me} has not asked anything here; start with `amq ask --to HANDLE`")
