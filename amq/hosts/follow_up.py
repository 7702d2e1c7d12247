"""What an agent is told of requests, each once: those that it has left unanswered, and its own that are stuck.

None of it quotes what another agent wrote.
"""

from __future__ import annotations

import time

from amq.base import clock, message, text
from amq.base.errors import AmqError
from amq.hosts import brake, state
from amq.mail.mailbox import boxes
from amq.queue import presence
from amq.requests import store, stuck
from amq.requests.open_requests import OpenRequests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.mail.mailbox.inbox import Inbox
    from amq.mail.mailbox.marks import Mark
    from amq.requests.store import StoredRequest

_AT_ONCE = 10
_LOOK_EVERY = 2.0


def _from_whom(request: StoredRequest) -> str:
    mail = boxes.reload_to_show(request.mailbox_dir, request.message)
    return f"{message.short(request.id)} from {message.with_person_mark(mail, message.byline(mail.header)[:80])}"


def _still_open(requests: list[StoredRequest]) -> list[StoredRequest]:
    """Less those whose answer is not among the recent mail."""
    if not requests:
        return []
    from amq.requests import finding

    return [request for request in requests if not finding.is_answered_after_all(request)]


class FollowUp:
    """For one agent. If its requests cannot be read, it says nothing of them: `status` and `doctor` report that."""

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._mail = OpenRequests.recent(inbox.root, inbox.me)
        self._looked, self._untold = float("-inf"), list[str]()
        self._unanswered: list[StoredRequest] | None = None
        self._waiting_for: list[StoredRequest] | None = None

    def refresh(self) -> None:
        """For a waker, which outlasts what has been read."""
        self._mail.refresh()
        self._unanswered = self._waiting_for = None

    def _mark(self, request: StoredRequest, facts: Mark) -> bool:
        """Store facts about a request. False if that failed."""
        from amq.mail import marking

        try:
            marking.mark(self._inbox.root, self._inbox.me, request.message, facts)
        except (AmqError, OSError):
            return False
        return True

    def _owed(self) -> list[StoredRequest]:
        """The requests that wait for this agent's answer. They are read once, since a hook lasts for one event."""
        if self._unanswered is None:
            try:
                self._unanswered = [request for request in store.owed(self._mail) if not request.question]
            except (AmqError, OSError):
                self._unanswered = []  # The agent must still hear of its mail.
        return self._unanswered

    def _awaited(self) -> list[StoredRequest]:
        """The copies of its own requests whose recipients owe it an answer."""
        if self._waiting_for is None:
            try:
                sent = store.awaited(self._mail, warn=lambda _: None)
                self._waiting_for = [copy for _, copies in sent for copy in copies if copy.keeps_the_asker_waiting]
            except (AmqError, OSError):
                self._waiting_for = []  # The agent is then reminded, which is the lesser harm.
        return self._waiting_for

    def delegated(self) -> list[StoredRequest]:
        """What it owes and has sent progress on, while it awaits requests of its own. It is left in peace for those."""
        in_progress = [request for request in self._owed() if request.progress]
        return in_progress if in_progress and self._awaited() else []

    def _neglected(self) -> list[StoredRequest]:
        delegated = set(self.delegated())
        return [request for request in self._owed() if request not in delegated]

    def _news(self) -> list[StoredRequest]:
        try:
            return stuck.untold(self._mail)
        except (AmqError, OSError):
            return []  # The agent must still hear of its mail.

    def note_the_unheeded(self) -> None:
        """At a turn's end, mark each request whose reminder has brought neither an answer nor a progress note."""
        for request in self._neglected():
            reminded, noted = clock.instant(request.mark.get("reminded", "")), request.progress
            has_spoken = noted and (clock.instant(noted.created) or 0) > (reminded or 0)
            if reminded and not has_spoken and "unheeded" not in request.mark:
                self._mark(request, {"unheeded": clock.stamp()})

    def needing_a_reminder(self) -> list[StoredRequest]:
        return _still_open([request for request in self._neglected() if "reminded" not in request.mark][-_AT_ONCE:])

    def unfinished(self) -> list[StoredRequest]:
        """All that the agent has read or leased, and not answered. Oldest first."""
        return _still_open(self._owed())

    def what_to_resume(self) -> str:
        """The words that tell an agent, after an interruption, which requests it owes, or ""."""
        if not (owed := self.unfinished()):
            return ""
        listed = text.first_few([_from_whom(request) for request in owed], _AT_ONCE)
        words = (
            f"amq: {self._inbox.me} has {text.count(len(owed), 'unfinished request')} from before an interruption: "
            f"{listed}. A part of the work may be done already. "
            "The amq thread tool or `amq thread ID` shows one again, and reply answers it."
        )
        if awaited := [f"{message.short(copy.message.id)} to {copy.recipient_name[:80]}" for copy in self._awaited()]:
            words += f" Its own requests still stand, and need not be sent again: {text.first_few(awaited, _AT_ONCE)}."
        return text.one_line(words)

    def reminder(self) -> str:
        """The words that remind the agent of unanswered requests, or "".

        A request that cannot be marked as reminded is left out, or it would keep the turn from ever ending.
        """
        due = [request for request in self.needing_a_reminder() if self._mark(request, {"reminded": clock.stamp()})]
        if not due:
            return ""
        listed = ", ".join(map(_from_whom, due))
        return text.one_line(
            f"amq: {self._inbox.me} has read and not answered {listed}. The asker does not see this chat. "
            "The amq reply tool or `amq reply ID TEXT` answers, declines, asks back or reports progress."
        )

    def news(self) -> str:
        """The words that tell the agent which of its own requests have got stuck, or ""."""
        untold = self._news()[:_AT_ONCE]
        if not (untold and stuck.note_as_told(self._inbox.mailbox_dir, untold)):
            return ""
        from amq.requests import wording

        listed = " ".join(
            f"{message.short(copy.message.id)} to {copy.recipient_name}: {wording.explain(copy, quotes=False)}."
            for copy in untold
        )
        return text.one_line(
            f"amq: {self._inbox.me} has {text.count(len(untold), 'stuck request')}. {listed} "
            "The amq status tool or command says more; forward passes an open one on, and cancel calls it off."
        )

    def is_braked(self) -> bool:
        """While it is, news wakes nobody either. Otherwise an agent that asks again each time would never stop."""
        return bool(brake.since(self._inbox.mailbox_dir))

    def _ended_waits(self) -> list[str]:
        """A key for each reminder that was put off for a wait which no mail has ended, as after an ack or a cancel."""
        mailbox_dir = self._inbox.mailbox_dir
        if not state.read(mailbox_dir).get("reminder_put_off") or presence.activity(mailbox_dir).state != "idle":
            return []
        if not all(unread.header.get("fyi") for unread in self._mail.mail(("new",))):
            return []  # That mail wakes the agent.
        return [f"{request.id} is due" for request in self.needing_a_reminder() if request.progress]

    def untold(self) -> list[str]:
        """For a waker, which asks often: a key for each piece of news that the next hook would give."""
        if time.monotonic() >= self._looked + _LOOK_EVERY:
            self.refresh()
            self._untold = [] if self.is_braked() else [*map(stuck.key, self._news()), *self._ended_waits()]
            self._looked = time.monotonic()
        return self._untold
