"""What an agent is told of requests, each once: those that it has left unanswered, and its own that are stuck.

None of it quotes what another agent wrote.
"""

from __future__ import annotations

import time

from amq.base import clock, message, text
from amq.base.errors import AmqError
from amq.hosts import brake
from amq.requests import store, stuck
from amq.requests.open_requests import OpenRequests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.mail.mailbox.inbox import Inbox
    from amq.mail.mailbox.marks import Mark
    from amq.requests.store import StoredRequest

_AT_ONCE = 10
_LOOK_EVERY = 2.0


class FollowUp:
    """For one agent. If its requests cannot be read, it says nothing of them: `status` and `doctor` report that."""

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._mail = OpenRequests.recent(inbox.root, inbox.me)
        self._looked, self._untold = float("-inf"), list[str]()
        self._unanswered: list[StoredRequest] | None = None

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

    def _news(self) -> list[StoredRequest]:
        try:
            return stuck.untold(self._mail)
        except (AmqError, OSError):
            return []  # The agent must still hear of its mail.

    def note_the_unheeded(self) -> None:
        """At a turn's end, mark each request whose reminder has brought neither an answer nor a progress note."""
        for request in self._owed():
            reminded, noted = clock.instant(request.mark.get("reminded", "")), request.progress
            has_spoken = noted and (clock.instant(noted.created) or 0) > (reminded or 0)
            if reminded and not has_spoken and "unheeded" not in request.mark:
                self._mark(request, {"unheeded": clock.stamp()})

    def needing_a_reminder(self) -> list[StoredRequest]:
        due = [request for request in self._owed() if "reminded" not in request.mark][-_AT_ONCE:]
        if not due:
            return []
        from amq.requests import finding

        return [request for request in due if not finding.is_answered_after_all(request)]

    def reminder(self) -> str:
        """The words that remind the agent of unanswered requests, or "".

        A request that cannot be marked as reminded is left out, or it would keep the turn from ever ending.
        """
        due = [request for request in self.needing_a_reminder() if self._mark(request, {"reminded": clock.stamp()})]
        if not due:
            return ""
        listed = ", ".join(
            f"{message.short(request.id)} from {message.byline(request.message.header)[:80]}" for request in due
        )
        return text.one_line(
            f"amq: {self._inbox.me} has read and not answered {listed}. The asker does not see this chat. "
            "The amq reply tool or `amq reply --id ID` answers, declines, asks back or reports progress."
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

    def untold(self) -> list[str]:
        """For a waker, which asks often: a key for each piece of news that the next hook would give."""
        if time.monotonic() >= self._looked + _LOOK_EVERY:
            self._mail.refresh()
            untold = [] if self.is_braked() else self._news()
            self._looked, self._untold = time.monotonic(), list(map(stuck.key, untold))
        return self._untold
