"""The rules of a request: what its fate is, what holds it up, and what may be done in each fate.

A request is mail that wants an answer. Its fate is not stored, but follows from the recipient's replies and from the
mark that a cancel, a forward or an ack leaves in the recipient's mailbox. Nothing here reads a file or the clock, or
words anything: `store` supplies the facts, and `wording` the English.

Code that must handle every fate uses `match`, and ends with `case _: unhandled(fate)`. After a fate is added, mypy
then names each such place.
"""

from __future__ import annotations

from amq.base import clock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Literal, Never, Protocol, TypeVar

    from amq.base.address import Address
    from amq.base.message import Message
    from amq.mail.mailbox.marks import Mark
    from amq.mail.mailbox.tracking import DeliveryState
    from amq.queue.presence import Activity

    Fate = Literal["open", "answered", "declined", "cancelled", "forwarded", "expired", "failed"]
    Action = Literal["progress", "ask_back", "decline", "forward", "cancel", "wait", "retry", "judge"]
    Problem = Literal["failed", "expired", "gone", "limited", "blocked", "paused", "unheeded", "quiet", "stalled"]
    NeedKind = Literal["mail", "request", "stalled", "circle", "blocked", "lease", "pause", "dead_letter"]
    Agent = TypeVar("Agent")

    class Recipient(Protocol):
        """What `Request.find_stall` must know of a recipient. Each answer costs a read. No time is ""."""

        def is_the_person(self) -> bool: ...

        def runs_only_as(self) -> list[Address]:
            """Where it runs, if that is only in other roots than the request's."""

        def got_it_at(self) -> str: ...

        def last_tried_at(self) -> str:
            """When a lease on the request last failed, or it came back from the dead-letter queue."""

        def last_answered_at(self) -> str:
            """The time of the newest reply that it has yet to read."""

        def waits_on_others(self) -> bool:
            """Whether it has an open request of its own."""

        def waits_on_the_asker(self) -> bool:
            """Whether its own requests lead back to this one."""


FATES: tuple[Fate, ...] = ("open", "answered", "declined", "cancelled", "forwarded", "expired", "failed")
BLOCKED_FOR = 30  # Seconds. A person who is at the terminal answers a dialog sooner.
IDLE_FOR = 180  # Seconds for which an agent may be idle after its last progress note.
STALLS_AFTER = 300  # Seconds without work or progress.
LONGEST_SILENT_TURN = 1800  # Seconds. A turn with no activity for so long has hung, or has ended unnoticed.


def unhandled(value: Never) -> Never:
    """`typing.assert_never`, for commands that start too quickly to import `typing`."""
    raise AssertionError(value)


def allowed_actions(fate: Fate) -> tuple[Action, ...]:
    """What may be done with a request in each fate. A plain reply is always allowed, as a follow-up.

    `wait` means that a reply may still come, and `retry` that the request may be taken out of the dead-letter queue.
    `judge` is to give a verdict on its patch. A reviewer may change its mind after it has answered.
    """
    match fate:
        case "open":
            return ("progress", "ask_back", "decline", "forward", "cancel", "wait", "judge")
        case "answered":
            return ("wait", "judge")  # An ack may have closed it, and the reply may follow.
        case "declined":
            return ("forward", "judge")
        case "cancelled":
            return ("cancel",)  # Cancelling is safe to repeat.
        case "forwarded":
            return ("cancel", "wait")
        case "expired":
            return ("cancel",)
        case "failed":
            return ("forward", "cancel", "retry")
        case _:
            unhandled(fate)


def is_open(fate: Fate) -> bool:
    """Whether the recipient still owes an answer."""
    match fate:
        case "open":
            return True
        case "answered" | "declined" | "cancelled" | "forwarded" | "expired" | "failed":
            return False
        case _:
            unhandled(fate)


def is_final(fate: str) -> bool:
    """Whether this is the fate of a request that its recipient will never work on again. False for any other text.

    When a request's fate does not allow an action, that fate is the `code` of the error.
    """
    return any(fate == known and not is_open(known) and "retry" not in allowed_actions(known) for known in FATES)


def closes(reply: Message, request_id: str) -> bool:
    """Whether a reply that cites a request is the last word on it.

    A progress note is not, nor is a question back. The answer to a question back cites the whole conversation, the
    request included, so it names in `answers` the one message that it answers.
    """
    if reply.header.get("outcome") in ("progress", "question"):
        return False
    return bool(reply.header.get("answers", request_id) == request_id)


def _last_word(replies: Sequence[Message], request_id: str) -> Message | None:
    """The first reply that closes a request.

    An answered request cannot be declined, so a decline came first, even if a clock that was set back says otherwise.
    """
    closing = [reply for reply in replies if closes(reply, request_id)]
    declines = [reply for reply in closing if reply.header.get("outcome") == "declined"]
    return next(iter(declines or closing), None)


def is_a_separate_request(mail: Message, request_id: str) -> bool:
    """Whether the asker's mail cites a request, and yet is a request of its own, with its own replies.

    A question in a side exchange, such as about a progress note, is not: that exchange goes back to the request.
    A new patch always is, since what is said of it says nothing of the old one.
    """
    is_an_aside = "answers" in mail.header or mail.header.get("outcome") == "question"
    is_an_aside = is_an_aside and not mail.has_patch
    return mail.is_request and request_id in mail.refs and not is_an_aside


def reachable(start: Agent, waits_on: Callable[[Agent], set[Agent]]) -> set[Agent]:
    """Everyone on whom `start` waits, directly or through others. It is among them only if it waits in a circle."""
    reached: set[Agent] = set()
    to_visit = [start]
    while to_visit:
        new = waits_on(to_visit.pop()) - reached
        reached |= new
        to_visit += new
    return reached


class Stall:
    """Nobody will get to a request by themselves. Its recipient `runs_only_as` these agents, or else is silent."""

    def __init__(self, runs_only_as: Sequence[Address] = ()) -> None:
        self.runs_only_as = runs_only_as


class Request:
    """One request and one of its recipients, at the time `now`, in seconds since 1970.

    `id` is that of the recipient's copy, which differs from the message's after a forward. `replies` are the
    recipient's messages that cite that copy, oldest first.

    A subclass supplies three more facts. They cost a lock or a read each, so they are asked for only when needed.
    """

    def __init__(self, message: Message, id: str, mark: Mark, replies: Sequence[Message], now: float) -> None:
        self.message = message
        self.id = id
        self.mark = mark
        self.stall: Stall | None = None  # For whoever has called `find_stall` to fill in.
        self.is_delegated = False  # Likewise, from `find_delegation`.
        self._now = now
        self.replies = replies
        self._timely_replies = [reply for reply in replies if self._is_before_expiry(reply.created)]
        # The answer or the decline that has closed it. One that came after the request expired does not count.
        self.reply = _last_word(self._timely_replies, id)
        self.has_replied = any(closes(reply, id) for reply in replies)  # In time or not.

    @property
    def delivery(self) -> DeliveryState:
        """Where the recipient's copy is."""
        raise NotImplementedError

    @property
    def agent(self) -> Activity:
        """What the recipient is doing."""
        raise NotImplementedError

    def is_dealt_with(self, question: Message) -> bool:
        """Whether the recipient's question back has been answered or called off."""
        raise NotImplementedError

    def _seconds_since(self, moment: str) -> float:
        """0 if the text is not a time."""
        instant = clock.instant(moment)
        return 0 if instant is None else self._now - instant / clock.SECOND

    @property
    def _expires(self) -> str:
        return str(self.message.header.get("expires", ""))

    def _is_before_expiry(self, moment: str) -> bool:
        expires = clock.instant(self._expires)
        return expires is None or (clock.instant(moment) or 0) <= expires

    @property
    def fate(self) -> Fate:
        """A cancel or a forward outranks a reply, and a reply an ack. Whatever came after the expiry is ignored."""
        marked = self.mark.get("fate") if self._is_before_expiry(self.mark.get("at", "")) else None
        match marked:
            case "cancelled" | "forwarded":
                return marked
            case "answered" | None:
                pass
            case _:
                if TYPE_CHECKING:  # At run time, a fate that a later version of amq has marked is ignored.
                    unhandled(marked)
        if self.reply:
            return "declined" if self.reply.header.get("outcome") == "declined" else "answered"
        if marked == "answered":
            return marked
        if self._seconds_since(self._expires) > 0:
            return "expired"
        return "failed" if self.delivery == "dead" else "open"

    @property
    def is_open(self) -> bool:
        return is_open(self.fate)

    def allows(self, action: Action) -> bool:
        fate = self.fate
        if action == "cancel" and self.has_replied and fate != "cancelled":
            return False  # The recipient has finished with it, even if too late, so there is no work to stop.
        return action in allowed_actions(fate)

    @property
    def late_answer(self) -> Message | None:
        """An answer that does not count, but shows that the work was done. It may have crossed a cancel."""
        match fate := self.fate:
            case "cancelled" | "forwarded" | "expired":
                reply = _last_word(self.replies, self.id)
                return reply if reply and reply.header.get("outcome") != "declined" else None
            case "open" | "answered" | "declined" | "failed":
                return None
            case _:
                unhandled(fate)

    def _latest_reply(self, outcome: Literal["progress", "question"]) -> Message | None:
        newest_first = reversed(self._timely_replies)
        return next((reply for reply in newest_first if reply.header.get("outcome") == outcome), None)

    @property
    def progress(self) -> Message | None:
        """The recipient's latest progress note."""
        return self._latest_reply("progress")

    @property
    def question(self) -> Message | None:
        """The recipient's question back, while the asker owes it an answer."""
        question = self._latest_reply("question")
        return question if question and not self.is_dealt_with(question) else None

    @property
    def problem(self) -> Problem | None:
        """Why the asker will get no answer unless someone steps in."""
        match fate := self.fate:
            case "open":
                return self._problem_with_the_recipient()
            case "failed" | "expired":
                return None if self.has_replied or "fate" in self.mark else fate
            case "answered" | "declined" | "cancelled" | "forwarded":
                return None
            case _:
                unhandled(fate)

    @property
    def runs_only_as(self) -> Sequence[Address]:
        """Where the recipient runs, if the request has stalled for being in another root."""
        return self.stall.runs_only_as if self.stall else ()

    @property
    def cannot_answer(self) -> bool:
        """Whether waiting for this recipient is in vain from the start."""
        return bool(self.runs_only_as) or self.problem in ("gone", "limited")

    @property
    def keeps_the_asker_waiting(self) -> bool:
        """After a question back it is the recipient who waits. That question is a request of its own."""
        return self.is_open and not self.question

    def _is_recent(self, moment: str) -> bool:
        """A time far ahead is that of a wrong clock, and must not hide a request until that clock is right."""
        return clock.instant(moment) is not None and abs(self._seconds_since(moment)) < STALLS_AFTER

    def find_stall(self, recipient: Recipient) -> Stall | None:
        """No open request is out of sight: it is being worked on, waits on another of its recipient's, or has stalled.

        A request to the person never stalls, since it needs the person from the start.
        """
        if not self.is_open or recipient.is_the_person():
            return None
        note, agent = self.progress, self.agent
        if self.delivery == "held" or (note and self._is_recent(note.created)):
            return None
        if elsewhere := recipient.runs_only_as():
            return Stall(elsewhere)
        if agent.state == "working" and self._seconds_since(agent.seen) < LONGEST_SILENT_TURN:
            return None
        if any(map(self._is_recent, (recipient.got_it_at(), *agent.busy_until))):
            return None
        if self._is_recent(recipient.last_tried_at()) or self._is_recent(recipient.last_answered_at()):
            return None  # In the second case its wait has only just ended.
        if recipient.waits_on_others() and not recipient.waits_on_the_asker():
            return None
        return Stall()

    def find_delegation(self, recipient: Recipient) -> bool:
        """Whether a recipient that seems negligent has sent progress, and waits on requests of its own."""
        if not (self.is_open and self.progress and (self._has_ignored_a_reminder() or self._is_idle_after_progress())):
            return False
        if self._is_recent(recipient.last_answered_at()):
            return True  # Its wait has only just ended, and it is being woken.
        return recipient.waits_on_others() and not recipient.waits_on_the_asker()

    def _problem_with_the_recipient(self) -> Problem | None:
        agent = self.agent
        if self.runs_only_as:
            return "stalled"
        if agent.state in ("gone", "limited"):
            return agent.state
        if agent.state == "blocked" and self._seconds_since(agent.since) >= BLOCKED_FOR:
            return "blocked"
        if agent.is_paused and self.delivery == "queued":
            return "paused"
        if self._has_ignored_a_reminder() and not self.is_delegated:
            return "unheeded"
        if agent.is_quiet or (self._is_idle_after_progress() and not self.is_delegated):
            return "quiet"
        return "stalled" if self.stall else None

    def _has_ignored_a_reminder(self) -> bool:
        """The mark says when the turn after a reminder ended without a reply. Any later reply makes up for that."""
        ignored_at = clock.instant(self.mark.get("unheeded", ""))
        if not ignored_at:
            return False
        return all((clock.instant(reply.created) or 0) <= ignored_at for reply in self._timely_replies)

    def _is_idle_after_progress(self) -> bool:
        """A progress note postpones the reminder. An idle agent will send no more notes, so report it in time."""
        note, agent = self.progress, self.agent
        if not note or agent.state != "idle" or self.question:
            return False
        return min(self._seconds_since(note.created), self._seconds_since(agent.since)) >= IDLE_FOR
