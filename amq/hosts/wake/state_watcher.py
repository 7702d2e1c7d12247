"""Keep an agent's state true when no hook reports a change.

No host runs a hook when the person answers a dialog, and some run none when a turn ends on an error. The agent would
then stay `blocked` or `working` for ever. So this looks for other signs of its state.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from amq.base import clock
from amq.base.errors import AmqError
from amq.hosts import catalog, state
from amq.hosts.catalog import NEEDS_LOGIN, NO_SIGN, Sign
from amq.hosts.wake import screen
from amq.hosts.wake.keyboard import Keyboard
from amq.queue import presence

_POLL = 0.25  # Seconds within which the end of the agent is noticed.
_LOOK_EVERY = 1.5  # Seconds.
_STILL = 5  # Seconds. A host at work animates its screen, so one that stands still for this long is idle.


class StateWatcher:
    """Corrects an agent's state from signs: what its screen shows, and what its host's files say.

    The files are read only if `pid`, the host's process, is given. `ask_host` gives a sign while a dialog is open.
    """

    def __init__(
        self,
        mailbox_dir: str,
        keyboard: Keyboard | None,
        pid: int = 0,
        ask_host: Callable[[], Sign] = lambda: NO_SIGN,
    ) -> None:
        self._mailbox_dir, self._keyboard, self._pid, self._ask_host = mailbox_dir, keyboard, pid, ask_host
        self._shown, self._shown_since = "", 0.0
        self._suspected = NO_SIGN

    def _capture(self) -> tuple[str, int | None] | None:
        with suppress(AmqError, OSError):  # The screen cannot be read just now, as while someone types.
            return self._keyboard.look() if self._keyboard and self._keyboard.is_there() else None
        return None

    def _from_the_host(self, hooks: dict[str, object], capture: tuple[str, int | None] | None, recorded: str) -> Sign:
        """What the screen's error lines, the host's files or the host itself say."""
        if not (host := catalog.find(str(hooks.get("host")))):
            return NO_SIGN
        if capture and (limit := host.limit_on_screen(screen.last_rows(capture[0]))) is not None:
            return "limited", limit
        if not self._pid:
            return NO_SIGN
        sign = host.state_in_files(self._pid, str(hooks.get("transcript", "")))
        return self._ask_host() if sign == NO_SIGN and recorded == "blocked" else sign

    def _from_the_prompt(self, capture: tuple[str, int | None], recorded: str) -> Sign:
        """A prompt on a screen that stands still means idle. One on a moving screen means that no dialog is open."""
        if capture[0] != self._shown:
            self._shown, self._shown_since = capture[0], time.monotonic()
        if screen.input_line(*capture) is None:
            return NO_SIGN
        if time.monotonic() > self._shown_since + _STILL:
            return "idle", ""
        return ("working", "") if recorded == "blocked" else NO_SIGN

    def _sign(self, activity: presence.Activity) -> Sign:
        """What the agent seems to be doing, given the `activity` that was last recorded."""
        hooks = state.read(self._mailbox_dir)
        # Outside a turn there is nothing to correct: an agent that is `blocked` then is waiting for the person.
        if not hooks.get("busy") or (self._pid and hooks.get("pid") != self._pid):
            return NO_SIGN
        capture = self._capture()
        sign = self._from_the_host(hooks, capture, activity.state)
        if sign != NO_SIGN or not capture:
            return sign
        return (
            NO_SIGN
            if (activity.state, activity.detail) == NEEDS_LOGIN
            else self._from_the_prompt(capture, activity.state)
        )

    def look(self) -> None:
        """Look once. The state is changed only if two looks in a row find the same sign, with no hook in between."""
        activity = presence.activity(self._mailbox_dir)
        is_silent = activity.state in ("working", "blocked") and clock.age(activity.seen) > _LOOK_EVERY
        suspected_before, _ = self._suspected
        self._suspected = self._sign(activity) if is_silent else NO_SIGN
        if not is_silent:
            self._shown = ""
        suspected, detail = self._suspected
        if suspected not in ("", activity.state) and suspected == suspected_before:
            presence.report(self._mailbox_dir, suspected, detail)

    def watch(self, is_wanted: Callable[[], bool]) -> None:
        """Look again and again, for as long as that `is_wanted`."""
        due = 0.0
        while is_wanted():
            if time.monotonic() >= due:
                with suppress(AmqError, OSError):  # The state stays as the hooks left it, until the next look.
                    self.look()
                due = time.monotonic() + _LOOK_EVERY
            time.sleep(_POLL)

    def keep(self, is_alive: Callable[[], bool], first_state: str = "") -> None:
        """While the agent `is_alive`, hold the lock that shows it as present, and watch its state."""
        with presence.hold(self._mailbox_dir, first_state):
            self.watch(is_alive)

    @contextmanager
    def beside(self) -> Iterator[None]:
        """As `keep`, in a thread, while the block runs."""
        left = threading.Event()
        with ExitStack() as held:
            held.callback(left.set)
            with suppress(AmqError, OSError):  # As on a full disk, where the agent must still be woken.
                held.enter_context(presence.hold(self._mailbox_dir))
            threading.Thread(target=self.watch, args=(lambda: not left.is_set(),), daemon=True).start()
            yield
