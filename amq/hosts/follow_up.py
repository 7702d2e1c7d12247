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
    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._mail = OpenRequests.recent(inbox.root, inbox.me)
        self._looked, self._untold = float("-inf"), list[str]()
        self._unanswered: list[StoredRequest] | None = None

    def _mark(self, found: StoredRequest, facts: Mark) -> bool:
        from amq.mail import marking

        try:
            marking.mark(self._inbox.root, self._inbox.me, found.message, facts)
        except (AmqError, OSError):
            return False
        return True

    def _owed(self) -> list[StoredRequest]:
        """Worked out once: only hooks ask, and each lasts for one event."""
        if self._unanswered is None:
            try:
                self._unanswered = [found for found in store.owed(self._mail) if not found.question]
            except (AmqError, OSError):
                self._unanswered = []  # The agent must still hear of its mail.
        return self._unanswered

    def _news(self) -> list[StoredRequest]:
        try:
            return stuck.untold(self._mail)
        except (AmqError, OSError):
            return []

    def note_the_unheeded(self) -> None:
        """At the end of a turn: a reminder that brought neither an answer nor a note of progress has passed."""
        for found in self._owed():
            reminded, noted = clock.instant(found.mark.get("reminded", "")), found.progress
            has_spoken = noted and (clock.instant(noted.created) or 0) > (reminded or 0)
            if reminded and not has_spoken and "unheeded" not in found.mark:
                self._mark(found, {"unheeded": clock.stamp()})

    def needing_a_reminder(self) -> list[StoredRequest]:
        return [found for found in self._owed() if "reminded" not in found.mark][-_AT_ONCE:]

    def reminder(self) -> str:
        """One that cannot be noted is not given, or it would keep the turn from ever ending."""
        due = [found for found in self.needing_a_reminder() if self._mark(found, {"reminded": clock.stamp()})]
        if not due:
            return ""
        listed = ", ".join(
            f"{message.short(found.id)} from {message.byline(found.message.header)[:80]}" for found in due
        )
        return text.one_line(
            f"amq: {self._inbox.me} has read and not answered {listed}. The asker does not see this chat. "
            "The amq reply tool or `amq reply --id ID` answers, declines, asks back or reports progress."
        )

    def news(self) -> str:
        found = self._news()[:_AT_ONCE]
        if not (found and stuck.note_as_told(self._inbox.mailbox_dir, found)):
            return ""
        from amq.requests import wording

        listed = " ".join(
            f"{message.short(copy.message.id)} to {copy.recipient_name}: {wording.explain(copy, quotes=False)}."
            for copy in found
        )
        return text.one_line(
            f"amq: {self._inbox.me} has {text.count(len(found), 'stuck request')}. {listed} "
            "The amq status tool or command says more; forward passes an open one on, and cancel calls it off."
        )

    def is_braked(self) -> bool:
        """Then news waits for a turn too, or an agent that asks again at each would never stop."""
        return bool(brake.since(self._inbox.mailbox_dir))

    def untold(self) -> list[str]:
        """For a waker, which asks often: a key for each piece of news that the next hook would give."""
        if time.monotonic() >= self._looked + _LOOK_EVERY:
            self._mail.refresh()
            found = [] if self.is_braked() else self._news()
            self._looked, self._untold = time.monotonic(), list(map(stuck.key, found))
        return self._untold
