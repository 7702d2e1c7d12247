"""When to wake an agent whose work was interrupted: by the end of its process, or by a limit on its model."""

from __future__ import annotations

import time

from amq.base import clock
from amq.hosts import state
from amq.queue import presence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

    from amq.base.codec import Json
    from amq.hosts.brake import MailThatWakes
    from amq.hosts.follow_up import FollowUp

FIRST_PAUSE, LAST_PAUSE = 60.0, 1800.0  # Seconds between tries at a limited agent, doubling from the one to the other.
_AFTER_THE_RESET = (1, 61)  # Seconds. Hosts leave the seconds out of a time, so the limit may last to the minute's end.

_FOR_A_TURN_TO_BEGIN = 30  # Seconds. Codex reports its start only at its first prompt, which may be the doorbell.


class Limit:
    """One spell for which an agent is `limited`, and when to try it next. Times are in seconds since 1970.

    It is kept in a file, since a waker that is a hook ends with each try.
    """

    def __init__(self, stored: Json) -> None:
        def number(key: str, default: float) -> float:
            value = stored.get(key)
            return value if isinstance(value, int | float) and 0 < value < 1e11 else default

        self.since, self.detail = stored.get("since"), stored.get("detail")  # Those of the agent's state.
        self.resets_at = number("resets_at", 0)  # 0 if the host has not said.
        self.refused_at = number("refused_at", 0)  # The spell's start, and then each try.
        self.pause = min(number("pause", FIRST_PAUSE), LAST_PAUSE)

    def learn(self, activity: presence.Activity) -> bool:
        """Take in the state of a limited agent. True if it had anything new."""
        if (self.since, self.detail) == (activity.since, activity.detail):
            return False
        from amq.hosts import reset_times

        said_at = time.time() - max(clock.age(activity.seen), 0)
        if self.since != activity.since:
            self.refused_at, self.pause = said_at, FIRST_PAUSE
        self.since, self.detail = activity.since, activity.detail
        self.resets_at = reset_times.read(activity.detail, said_at) or 0
        return True

    def _next_reset(self) -> float | None:
        times = (self.resets_at + delay for delay in _AFTER_THE_RESET)
        return next((moment for moment in times if moment > self.refused_at), None)

    @property
    def next_try(self) -> float:
        return self._next_reset() or self.refused_at + self.pause

    def note_try(self, now: float) -> None:
        if not self._next_reset():
            self.pause = min(2 * self.pause, LAST_PAUSE)
        self.refused_at = now


class Resumption:
    """For a waker. After each `look`, `is_due` says whether to give the agent `state.RESUME_BELL`.

    While it `is_limited`, nothing else is to wake it: each turn would fail, and leave a line in its conversation.
    """

    def __init__(self, mailbox_dir: str, follow_up: FollowUp, waking: MailThatWakes) -> None:
        self._mailbox_dir, self._follow_up, self._waking = mailbox_dir, follow_up, waking
        self._limit = Limit({})
        self._unread: set[str] | None = None
        self._has_the_person_written = False
        self._woken_at = float("-inf")
        self.is_limited = self.is_due = False

    def look(self, unread: Collection[str]) -> None:
        """`unread` is the mail that may wake the agent."""
        activity = presence.activity(self._mailbox_dir)
        new_mail = set(unread) - self._unread if self._unread is not None else set()
        self._unread = set(unread)
        self.is_limited = activity.state == "limited"
        if self.is_limited:
            # The person may have raised the limit, and should not have to wait for a reset that is days away.
            self._has_the_person_written |= self._waking.has_the_persons_mail(new_mail)
            is_due = self._is_time_to_try(activity) or self._has_the_person_written
        else:
            self._has_the_person_written = False
            is_due = self._owes_interrupted_work(activity)
        self.is_due = is_due and not self._follow_up.is_braked()

    def _is_time_to_try(self, activity: presence.Activity) -> bool:
        stored = Limit(state.read_limit(self._mailbox_dir))
        if stored.since == activity.since and stored.refused_at >= self._limit.refused_at:
            self._limit = stored  # Otherwise the file is of an earlier spell, or could not be written.
        if self._limit.learn(activity):
            state.write_limit(self._mailbox_dir, vars(self._limit))
            state.note_interruption(self._mailbox_dir)
        return time.time() >= self._limit.next_try

    def _owes_interrupted_work(self, activity: presence.Activity) -> bool:
        if not state.is_interrupted(self._mailbox_dir):
            return False
        self._follow_up.refresh()
        if activity.state != "working" and self._follow_up.unfinished():
            return time.monotonic() > self._woken_at + _FOR_A_TURN_TO_BEGIN
        state.clear_interruption(self._mailbox_dir)
        return False

    def note_wake(self) -> None:
        """The agent is being woken, so the next try at a limited one comes later."""
        self.is_due = self._has_the_person_written = False
        self._woken_at = time.monotonic()
        if self.is_limited:
            self._limit.note_try(time.time())
            state.write_limit(self._mailbox_dir, vars(self._limit))
