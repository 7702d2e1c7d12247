"""Keep an agent's state true between hooks: a host fires none when a dialog is answered, and some none on an error."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from amq.base import clock
from amq.base.errors import AmqError
from amq.hosts import catalog, state
from amq.hosts.catalog import NO_SIGN, Sign
from amq.hosts.wake import screen
from amq.hosts.wake.keyboard import Keyboard
from amq.queue import presence

_POLL = 0.25  # How soon the end of the agent is noticed.
_LOOK_EVERY = 1.5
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

    def _from_the_host(self, hooks: dict[str, object], capture: tuple[str, int | None] | None, now: str) -> Sign:
        """What the screen's error lines, the host's files or the host itself say."""
        if not (host := catalog.find(str(hooks.get("host")))):
            return NO_SIGN
        if capture and (limit := host.limit_on_screen(screen.last_rows(capture[0]))) is not None:
            return "limited", limit
        if not self._pid:
            return NO_SIGN
        sign = host.state_in_files(self._pid, str(hooks.get("transcript", "")))
        return self._ask_host() if sign == NO_SIGN and now == "blocked" else sign

    def _from_the_prompt(self, capture: tuple[str, int | None], now: str) -> Sign:
        """A prompt on a screen that stands still means idle. One on a moving screen means that no dialog is open."""
        if capture[0] != self._shown:
            self._shown, self._shown_since = capture[0], time.monotonic()
        if screen.input_line(*capture) is None:
            return NO_SIGN
        if time.monotonic() > self._shown_since + _STILL:
            return "idle", ""
        return ("working", "") if now == "blocked" else NO_SIGN

    def _sign(self, now: presence.Activity) -> Sign:
        hooks = state.read(self._mailbox_dir)
        # Without `busy`, no turn is under way, and `blocked` stands for a login.
        if not hooks.get("busy") or (self._pid and hooks.get("pid") != self._pid):
            return NO_SIGN
        capture = self._capture()
        sign = self._from_the_host(hooks, capture, now.state)
        if sign != NO_SIGN or not capture:
            return sign
        return NO_SIGN if now.detail == "a login" else self._from_the_prompt(capture, now.state)

    def look(self) -> None:
        """A sign counts when two looks in a row find it, with no hook in between: hooks know better."""
        now = presence.activity(self._mailbox_dir)
        is_silent = now.state in ("working", "blocked") and clock.age(now.seen) > _LOOK_EVERY
        before, self._suspected = self._suspected, self._sign(now) if is_silent else NO_SIGN
        if not is_silent:
            self._shown = ""
        suspected, detail = self._suspected
        if suspected not in ("", now.state) and suspected == before[0]:
            presence.report(self._mailbox_dir, suspected, detail)

    def watch(self, is_wanted: Callable[[], bool]) -> None:
        due = 0.0
        while is_wanted():
            if time.monotonic() >= due:
                with suppress(AmqError, OSError):  # The state stays as the hooks left it, until the next look.
                    self.look()
                due = time.monotonic() + _LOOK_EVERY
            time.sleep(_POLL)

    def keep(self, is_alive: Callable[[], bool], first_state: str = "") -> None:
        """Hold the lock that shows the agent to be there, and watch, for as long as it is."""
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
