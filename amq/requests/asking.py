"""Wait for the replies to one message, and touch no other mail."""

from __future__ import annotations

import os

from amq.base import message, text
from amq.base.errors import AmqError, DeliveryError, NotFoundError, Step, TimedOutError, describe
from amq.base.message import Corrupt, Message
from amq.mail import outbox, read_receipts
from amq.mail.mailbox import boxes, tracking
from amq.requests import model, store, wording
from amq.requests.reply_index import IndexedMail
from amq.requests.stalls import Survey

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Literal

    from amq.mail.mailbox.inbox import Inbox
    from amq.mail.receive.reader import Reader
    from amq.mail.send.composing import Sent
    from amq.mail.send.routing import Route
    from amq.requests.correspondence import Correspondence
    from amq.requests.store import StoredRequest

    # Why there is no point in waiting for a recipient. Most of these become the code of a TimedOutError.
    Obstacle = model.Fate | model.Problem | Literal["question"]

_SHORT_DECLINE = 300  # Bytes. A longer one is not quoted beside the answer, and so stays unread.
_QUOTED_DECLINES = 2


def as_command(*words: str) -> str:
    """How advice names a next step, unless the front end has a way of its own."""
    return text.command("amq", *words)


def _needs_the_fallback(request: StoredRequest, fallback: Route) -> bool:
    """Whether its recipient will not answer, and the fallback agent has not had it yet."""
    if any((copy.root_path, copy.handle) == (fallback.delivery, fallback.to[0]) for copy in request.chain):
        return False
    return request.last.fate == "declined" or request.last.cannot_answer


def _reply_to_show(request: StoredRequest) -> Message | None:
    return request.reply or request.late_answer or request.question


class Question:
    """A sent message whose replies are awaited. It was delivered to the root at `delivery`.

    It finds the first reply of each recipient, even one that another reader of this mailbox has taken. Set `any_reply`
    to stop at the first, `fail_fast` to stop waiting for agents that are stuck, and `fallback` to have the message
    forwarded from those who will not answer. Set `uses_short_ids` where a failure is shown as text.
    """

    any_reply = False
    fail_fast = False
    uses_short_ids = False
    fallback: Route | None = None

    def __init__(self, inbox: Inbox, request: Message, delivery: str) -> None:
        self.inbox, self.id, self.to = inbox, request.id, request.to
        self.request, self.delivery = request, delivery
        self.copies: list[StoredRequest] = []  # One for each recipient, as of the last `look`.
        self.replies: list[Message] = []  # Answers, and a decline or a question back that has ended the wait.
        self.files: list[str] = []  # Those in its patch, if it has just been sent.
        self.uncommitted: list[str] = []
        self.declines: list[Message] = []  # Short declines that led to the fallback, to be shown beside the replies.
        self._declines_before_fallback: list[Message] = []
        self._fallback_failure = ""  # Why it could not be forwarded, and to whom.
        self._reported_notes: set[str] = set()  # The ids of progress notes, and the keys of stalls.

    @classmethod
    def of(cls, inbox: Inbox, sent: Sent) -> Question:
        """For a message that has just been sent."""
        question = cls(inbox, sent._as_message(), sent.root)
        question.files, question.uncommitted = sent.files, sent.uncommitted
        return question

    @classmethod
    def resume(cls, inbox: Inbox, message_id: str) -> Question:
        """For a message that was sent earlier; "last" is the latest question."""
        name = _latest_question(inbox) if message_id == "last" else message_id
        sent = tracking.sent_message(inbox.root, inbox.me, name)
        return cls(inbox, sent, tracking.delivery_root(inbox.root, sent))

    def id_to_show(self, id: str) -> str:
        return message.short_ids([id, *self.inbox.ids()])[id] if self.uses_short_ids else id

    def _unanswered(self) -> list[StoredRequest]:
        """An ack closes a request, but is no answer to one who waits for a reply."""
        return [copy for copy in self.copies if not (copy.last.reply and copy.last.fate == "answered")]

    @property
    def waiting_for(self) -> list[str]:
        return list(dict.fromkeys(copy.last.handle for copy in self._unanswered()))

    def _obstacle(self, request: StoredRequest) -> Obstacle | None:
        if not request.allows("wait"):
            return request.fate
        if request.question:
            return "question"
        if self.fail_fast and (request.cannot_answer or request.problem == "blocked"):
            return request.problem
        return None

    @property
    def is_answered(self) -> bool:
        unanswered = self._unanswered()
        return len(unanswered) < len(self.copies) if self.any_reply else not unanswered

    def _read_copies(self, mail: Correspondence) -> None:
        self.copies = store.of_sent(mail, self.request, self.delivery)
        Survey(mail.root).judge(copy.last for copy in self.copies if copy.has_a_fate)

    def look(self, mail: Correspondence) -> bool:
        """See how it stands, by mail that has just been refreshed. True once there is nothing more to wait for."""
        self._read_copies(mail)
        if self.fallback:
            self._fall_back(mail, self.fallback)
        obstacles = [self._obstacle(copy.last) for copy in self._unanswered()]
        return self.is_answered or all(obstacles) or "question" in obstacles

    def _fall_back(self, mail: Correspondence, fallback: Route) -> None:
        """Forward it from any recipients who will not answer."""
        let_down = [copy.last for copy in self.copies if _needs_the_fallback(copy, fallback)]
        if not let_down:
            return
        from amq.requests import forwarding

        try:
            with_body = tracking.sent_message(self.inbox.root, self.inbox.me, self.id)
            forwarding.reassign(with_body, let_down, fallback)
        except DeliveryError as error:  # The fallback agent has it, so its answer is worth waiting for.
            self.inbox.warn(describe(error))
            self.fallback = None
        except (AmqError, OSError) as error:
            if not model.is_final(getattr(error, "code", "")):  # That would be a cancel or a forward that came first.
                cause = describe(error).removeprefix("nothing was sent: ")
                self._fallback_failure = f"it could not be forwarded to {fallback.to[0]}: {cause}"
                # The question has gone, so the wait must end with its id, and not with this error.
                self.fallback, self.fail_fast = None, True
        if not self._fallback_failure:
            self._declines_before_fallback += [copy.reply for copy in let_down if copy.reply]
        self._read_copies(mail)

    def _report_new_progress(self, on_progress: Callable[[str], None]) -> None:
        for copy in self._unanswered():
            note = copy.last.progress
            news = {note.id} if note else set()
            if copy.last.stall:
                news.add(f"stalled {copy.last.mailbox_dir}")
            if not news <= self._reported_notes:
                self._reported_notes |= news
                on_progress(f"{copy.last.recipient_name}: {wording.explain(copy.last)}")

    def wait(
        self,
        reader: Reader,
        timeout: float | None,
        *,
        give_up: Callable[[], bool] | None = None,
        on_progress: Callable[[str], None] | None = None,
    ) -> None:
        """Look until there is nothing more to wait for, the time is up, or `give_up` says to."""
        mail = IndexedMail(self.inbox.root, self.inbox.me, load=self.inbox.load)

        def is_over() -> bool:
            reader.unread()  # This brings back any reply that a reader held when it died.
            mail.refresh()
            has_ended = self.look(mail)
            if on_progress:
                self._report_new_progress(on_progress)
            return has_ended or bool(give_up and give_up())

        reader.wait(is_over, timeout)

    def _with_body(self, reply: Message) -> Message:
        return boxes.fetch(self.inbox.mailbox_dir, reply._name, ("new", "held", "cur"))[1]

    def take_replies(self, reader: Reader) -> None:
        """Fill in `replies` and `declines` from the last look, and have the reader take those that are unread."""
        by_name = {reply._name: reply for copy in self.copies if (reply := _reply_to_show(copy.last))}
        self.replies = [self._with_body(reply) for reply in sorted(by_name.values(), key=message.order)]
        declines = map(self._with_body, self._declines_before_fallback[:_QUOTED_DECLINES])
        self.declines = [decline for decline in declines if len(decline.body_bytes) <= _SHORT_DECLINE]
        for reply in (*self.replies, *self.declines):
            if os.path.lexists(f"{self.inbox.new}/{reply._name}"):
                reader.take(reply)

    def _advice(self, unanswered: list[StoredRequest], resume: str, command: Callable[..., str]) -> str:
        """The one next step that is most likely to bring an answer."""
        for copy in unanswered:
            if copy.is_open and (question := copy.question):
                reply = command("reply", "--id", self.id_to_show(question.id), "--body", "TEXT")
                return f"answer with `{reply}`, then {resume}"
        if dead := [copy for copy in unanswered if copy.allows("retry")]:
            receipt = read_receipts.is_dead(dead[0].mailbox_dir, dead[0].id)
            see = read_receipts.dlq_advice(dead[0].mailbox_dir, receipt)
            names = ", ".join(copy.handle for copy in dead)
            return f"it is in the DLQ of {names}; {see}, and after a `dlq retry` there, {resume}"
        root = self.inbox.root
        moved = unanswered[0].runs_only_as if len(unanswered) == 1 else ()
        target = moved[0].written_in(root.session, root.peers) if moved else "HANDLE"
        forward = f"`{command('forward', self.id_to_show(self.id), '--to', target)}`"
        if any(copy.problem and copy.is_open for copy in unanswered):
            return f"pass it on with {forward}, or to go on waiting, {resume}"
        if any(copy.allows("wait") for copy in unanswered):
            return f"to go on waiting, {resume}"
        if any(copy.allows("forward") for copy in unanswered):
            return f"pass it on with {forward}"
        if any(copy.late_answer for first in self.copies for copy in first.chain):
            return "the work may have been done, so reply to that answer if it must be undone"
        return "ask again if need be"

    def _error_code(self, unanswered: list[StoredRequest]) -> str:
        """The first recipient's obstacle, if every recipient has one. A question back outranks all others."""
        obstacles = [self._obstacle(copy.last) for copy in unanswered]
        if "question" in obstacles:
            return "question"
        first = obstacles[0] if all(obstacles) else None
        return "timeout" if first is None or first == "failed" else first

    def failure(self, resume: str, command: Callable[..., str] = as_command) -> TimedOutError:
        """Why there is no answer, and what to do. The arguments are the front end's ways to name the next step."""
        unanswered = self._unanswered()
        code = self._error_code(unanswered)
        lead = "timed out" if code == "timeout" else "stopped"
        reasons = "; ".join(f"{copy.handle}: {wording.explain(copy)}" for copy in unanswered[:10])
        advice = self._advice([copy.last for copy in unanswered], resume, command)
        if self._fallback_failure:
            advice = f"{self._fallback_failure}; ask that agent anew, or to go on waiting, {resume}"
        id = self.id_to_show(self.id)
        what = "to answer" if id in advice else f"to answer {id}"
        error = TimedOutError(f"{lead} waiting for {', '.join(self.waiting_for)} {what} ({reasons}); {advice}", code)
        error.id = self.id
        return error


def _latest_question(inbox: Inbox) -> str:
    """The file name of the newest sent message that expects a reply."""
    for name, path in outbox.newest_first(inbox.mailbox_dir):
        try:
            header = message.load(path, name, body=False).header
        except (Corrupt, OSError):
            continue  # It could not be waited for either. `doctor` reports it.
        if header.get("expects_reply") and "forwards" not in header:
            return name
    step = Step("start with `amq ask --to HANDLE`", "call ask with to and body")
    raise NotFoundError(f"{inbox.me} has not asked anything here", remedy=[step])
