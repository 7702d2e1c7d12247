"""Keep an agent's state true when no hook reports a change.

No host runs a hook when the person answers a dialog, and some run none when a turn ends on an error. The agent would
then stay `blocked` or `working` for ever. Nor does a hook tell of the dialogs of a start, which come before any hook
may run. So this looks for other signs of its state.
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
from amq.hosts.wake import dialog_reader, screen, screen_server
from amq.hosts.wake.checked_wake import CANNOT_BE_WOKEN
from amq.hosts.wake.keyboard import Keyboard
from amq.mail.mailbox.inbox import Inbox
from amq.queue import presence

AT_A_DIALOG: Sign = ("blocked", "a dialog on its screen")  # None of its words, since anyone may read the queue.
_POLL = 0.25  # Seconds within which the end of the agent is noticed.
_LOOK_EVERY = 1.5  # Seconds.
_STILL = 5  # Seconds. A host at work animates its screen, so one that stands still for this long is idle.


class StateWatcher:
    """Corrects an agent's state from signs: what its screen shows, and what its host's files say.

    The files are read only if `pid`, the host's process, is given. `ask_host` gives a sign while a dialog is open.
    For as long as it watches a screen, it also serves that to the person's other processes.
    """

    def __init__(
        self,
        inbox: Inbox,
        keyboard: Keyboard | None,
        pid: int = 0,
        ask_host: Callable[[], Sign] = lambda: NO_SIGN,
    ) -> None:
        self._inbox, self._mailbox_dir = inbox, inbox.mailbox_dir
        self._keyboard, self._pid, self._ask_host = keyboard, pid, ask_host
        self._shown, self._shown_since = "", 0.0
        self._suspected = NO_SIGN
        self._idle_look_due = 0.0
        self._has_seen_the_dialog = False  # The one at which the agent is `blocked`.

    def _capture(self) -> tuple[str, int | None] | None:
        with suppress(AmqError, OSError):  # The screen is not the agent's just now, as while that is suspended.
            return self._keyboard.see() if self._keyboard and self._keyboard.is_there() else None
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
            return ("working", "") if self._has_seen_the_dialog else NO_SIGN
        if time.monotonic() > self._shown_since + _STILL:
            return "idle", ""
        return ("working", "") if recorded == "blocked" else NO_SIGN

    def _is_time_to_look_at_an_idle_screen(self) -> bool:
        if not self._keyboard or (self._suspected == NO_SIGN and time.monotonic() < self._idle_look_due):
            return False
        self._idle_look_due = time.monotonic() + self._keyboard.idle_pause
        return True

    def _sign(self, activity: presence.Activity) -> Sign:
        """What the agent seems to be doing, given the `activity` that was last recorded. NO_SIGN if that may stand."""
        hooks, recorded = state.read(self._mailbox_dir), (activity.state, activity.detail)
        is_our_host = not self._pid or hooks.get("pid") == self._pid
        is_in_a_turn = bool(hooks.get("busy")) and is_our_host and activity.state not in ("idle", "unknown")
        if not (is_in_a_turn or self._is_time_to_look_at_an_idle_screen()):
            return NO_SIGN
        capture = self._capture()
        hosts_sign = self._from_the_host(hooks, capture, activity.state) if is_in_a_turn else NO_SIGN
        if "limited" in (hosts_sign[0], activity.state):  # Only an answer of its model ends that, and a hook tells.
            return hosts_sign if hosts_sign[0] == "limited" else NO_SIGN
        cannot_be_woken = activity.detail.startswith(CANNOT_BE_WOKEN)
        if capture and dialog_reader.read(*capture):
            self._has_seen_the_dialog = activity.state == "blocked"
            return NO_SIGN if activity.state == "blocked" and not cannot_be_woken else AT_A_DIALOG
        if recorded == AT_A_DIALOG:  # Only a watcher that sees the screen can tell that this has ended.
            return ("working" if is_in_a_turn else "idle", "") if capture else NO_SIGN
        # Outside a turn there is nothing more to correct: an agent that is `blocked` then is waiting for the person.
        if not is_in_a_turn or cannot_be_woken:
            return NO_SIGN
        if hosts_sign != NO_SIGN or not capture or recorded == NEEDS_LOGIN:
            return NO_SIGN if hosts_sign[0] == activity.state else hosts_sign
        return self._from_the_prompt(capture, activity.state)

    def look(self) -> None:
        """Look once. The state is changed only if two looks in a row find the same sign, with no hook in between."""
        activity = presence.activity(self._mailbox_dir)
        is_silent = activity.state != "gone" and clock.age(activity.seen) > _LOOK_EVERY
        if activity.state != "blocked":
            self._has_seen_the_dialog = False
        suspected_before, _ = self._suspected
        sign = self._sign(activity) if is_silent else NO_SIGN
        self._suspected = NO_SIGN if sign == (activity.state, activity.detail) else sign
        if not is_silent:
            self._shown = ""
        if self._suspected != NO_SIGN and sign[0] == suspected_before:
            presence.report(self._mailbox_dir, *sign)

    def watch(self, is_wanted: Callable[[], bool]) -> None:
        """Look again and again, for as long as that `is_wanted`."""
        due = 0.0
        while is_wanted():
            if time.monotonic() >= due:
                with suppress(AmqError, OSError):  # The state stays as the hooks left it, until the next look.
                    self.look()
                due = time.monotonic() + _LOOK_EVERY
            time.sleep(_POLL)

    def _serving_the_screen(self) -> ExitStack:
        served = ExitStack()
        self._capture()  # A pane that the agent has only inherited is found out by this.
        if self._keyboard and self._keyboard.is_there():
            with suppress(OSError):  # The state folder cannot be written, and `peek` says that it sees no screen.
                served.enter_context(screen_server.serving(self._inbox.root, self._inbox.me, self._keyboard))
        return served

    def keep(self, is_alive: Callable[[], bool], first_state: str = "") -> None:
        """While the agent `is_alive`, hold the lock that shows it as present, and watch its state."""
        with presence.hold(self._mailbox_dir, first_state), self._serving_the_screen():
            self.watch(is_alive)

    @contextmanager
    def beside(self) -> Iterator[None]:
        """As `keep`, in a thread, while the block runs."""
        left = threading.Event()
        with ExitStack() as held:
            held.callback(left.set)
            with suppress(AmqError, OSError):  # As on a full disk, where the agent must still be woken.
                held.enter_context(presence.hold(self._mailbox_dir))
            held.enter_context(self._serving_the_screen())
            threading.Thread(target=self.watch, args=(lambda: not left.is_set(),), daemon=True).start()
            yield
