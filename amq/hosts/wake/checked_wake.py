"""Type the doorbell, and see to it that a turn follows or that the person learns why none does."""

from __future__ import annotations

import time
from collections.abc import Mapping

from amq.base.errors import AmqError
from amq.hosts.wake.keyboard import DraftInTheWay, Keyboard, NotNow, PersonIsTyping
from amq.queue import presence

CANNOT_BE_WOKEN = "it cannot be woken"  # How the detail of `blocked` begins, if this module has reported that.
_TRIES = 3
_LINE_LEAVES_WITHIN = 3.0  # Seconds after Enter.
_HOOK_RUNS_WITHIN = 10.0
_OBSTACLE_LASTS = 20.0  # Seconds with no key pressed, after which a person is taken to have left a draft or a menu.
_POLL = 0.15


class CheckedWake:
    """Wakes one agent by typing, and reports it as `blocked` for as long as that does not work."""

    def __init__(self, mailbox_dir: str, keyboard: Keyboard) -> None:
        self._mailbox_dir, self._keyboard = mailbox_dir, keyboard
        self._failures = 0
        self._obstacle, self._obstacle_since = "", 0.0
        self._has_reported = False

    def wake(self, doorbell: str, hook_record: Mapping[str, object]) -> None:
        """Raises NotNow if it is not safe to type, and AmqError once three tries have started no turn.

        `hook_record` is empty for an agent whose hooks have not run.
        """
        last_seen = self._last_seen()
        # In a long turn, a host keeps the line for later, and runs no hook for it until then.
        expects_a_hook = bool(hook_record) and not self._is_in_a_turn(hook_record)
        try:
            while not self._try(doorbell, last_seen, expects_a_hook=expects_a_hook):
                self._failures += 1
                if self._failures >= _TRIES:  # From then on, each reminder is one more try.
                    self._report(f"{_TRIES} tries started no turn")
                    raise AmqError("typing started no turn")
        except NotNow as obstacle:
            self._note(obstacle, hook_record)
            raise
        self.forget()

    def forget(self) -> None:
        """The agent is awake, or nothing is left to wake it for."""
        if self._has_reported and presence.activity(self._mailbox_dir).detail.startswith(CANNOT_BE_WOKEN):
            presence.report(self._mailbox_dir, "idle")
        self._failures, self._obstacle, self._has_reported = 0, "", False

    def _is_in_a_turn(self, hook_record: Mapping[str, object]) -> bool:
        return bool(hook_record.get("busy")) and presence.activity(self._mailbox_dir).state == "working"

    def _last_seen(self) -> str:
        """This changes with each hook, and whenever the agent takes or sends mail."""
        return presence.stored(self._mailbox_dir).last_seen

    def _try(self, doorbell: str, last_seen: str, *, expects_a_hook: bool) -> bool:
        """True if a turn has followed. If none has, the doorbell is taken off the input line."""
        if self._keyboard.submit(doorbell) and self._does_a_turn_follow(last_seen, expects_a_hook=expects_a_hook):
            return True
        self._keyboard.take_back()
        return self._last_seen() != last_seen  # A host that is very busy may have begun its turn only now.

    def _does_a_turn_follow(self, last_seen: str, *, expects_a_hook: bool) -> bool:
        """A hook says so. Where none is expected, all that can be known is that the line has been taken."""
        began, was_taken = time.monotonic(), False
        while True:
            time.sleep(_POLL)
            if self._last_seen() != last_seen:
                return True
            is_taken = not self._keyboard.holds_a_doorbell()
            if is_taken and was_taken and not expects_a_hook:  # Twice, since one look may fall into a redrawing.
                return True
            if time.monotonic() > began + (_HOOK_RUNS_WITHIN if is_taken else _LINE_LEAVES_WITHIN):
                return False
            was_taken = is_taken

    def _note(self, obstacle: NotNow, hook_record: Mapping[str, object]) -> None:
        """Report an obstacle that lasts."""
        if str(obstacle) != self._obstacle:
            self._obstacle, self._obstacle_since = str(obstacle), time.monotonic()
        if isinstance(obstacle, PersonIsTyping) or time.monotonic() < self._obstacle_since + _OBSTACLE_LASTS:
            return
        # Without hooks, a program that shows no prompt may simply be at work.
        if (hook_record or isinstance(obstacle, DraftInTheWay)) and not self._is_in_a_turn(hook_record):
            self._report(self._obstacle)

    def _report(self, reason: str) -> None:
        if presence.activity(self._mailbox_dir).state not in presence.STUCK:  # A dialog or a quota says more.
            presence.report(self._mailbox_dir, "blocked", f"{CANNOT_BE_WOKEN}: {reason}")
            self._has_reported = True
