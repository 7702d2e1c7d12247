"""The ways to reach an agent, best first."""

from __future__ import annotations

import os
import shutil
import termios
import time
from collections.abc import Callable
from contextlib import suppress

from amq import text
from amq.errors import AmqError
from amq.hosts import state
from amq.hosts.wake import processes
from amq.hosts.wake.options import Options
from amq.hosts.wake.tmux import NotNow, Pane

_BUSY_FOR = 120  # A turn that is interrupted runs no hook, so "busy" cannot be believed for ever.
_HANDOVER = 5  # The rewake hook lets go of its lock in the act of waking.


class Routes:
    def __init__(self, agent: str, options: Options, log: Callable[[str], None]) -> None:
        if options.inject_via and not shutil.which(options.inject_via):
            raise AmqError(f'the injector "{options.inject_via}" is not a program; check its path and its mode')
        self._agent, self._options, self._log = agent, options, log
        self._pane = Pane(options)
        self._armed_at = float("-inf")
        # A waker with an owner starts before its agent does, so a record that is there already is another's.
        self._inherited = state.read(agent) if options.owner else {}
        may_type = self._pane.id and options.inject_mode != "none"
        typing = ("paste" if options.inject_mode == "paste" else "raw") if may_type else "none"
        self.mode = "inject-via" if options.inject_via else typing

    def _host(self) -> dict[str, object]:
        return {} if (record := state.read(self._agent)) == self._inherited else record

    def host_will_tell(self) -> bool:
        """Whether the host's hooks are about to mention any mail themselves."""
        with suppress(OSError):
            if state.is_rewake_armed(self._agent):
                self._armed_at = time.monotonic()
        host = self._host()
        is_recent = isinstance(at := host.get("at"), int) and abs(time.time() - at) < _BUSY_FOR
        return time.monotonic() < self._armed_at + _HANDOVER or bool(host.get("busy") and is_recent)

    def tell(self) -> None:
        """Give the agent the doorbell. Raises NotNow to be tried again soon, and AmqError if no route is left."""
        options, host, programs = self._options, self._host(), []
        if host.get("host") == "codex" and isinstance(thread := host.get("session_id"), str) and thread:
            programs.append(["codex", "queue", "--thread", thread, "--message", state.DOORBELL])
        if options.inject_via:
            programs.append([options.inject_via, *options.inject_arg, options.inject_cmd or state.DOORBELL])
        failure = AmqError("")
        for argv in programs:
            try:
                processes.run(argv, options.inject_timeout)
                return self._log(f"told the agent through {argv[0]}")
            except AmqError as error:
                self._log(str(failure := error))
        if not self._pane.id or options.inject_mode == "none":
            raise failure
        try:
            self._pane.submit()
        except NotNow as error:
            if programs:  # Trying again soon would run the failing program several times a second.
                raise AmqError(f"{failure}, and {error}") from None
            raise
        self._log("told the agent through tmux")

    def ring(self, notice: str = "") -> bool:
        """Sound the terminal's bell and show the notice, giving the agent no input. False without a terminal."""
        notice = text.one_line(notice)
        try:
            with open(os.open("/dev/tty", os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK), "wb", buffering=0) as tty:
                if not notice or self._pane.show(notice):
                    shown = ""
                elif termios.tcgetattr(tty)[3] & termios.ICANON:
                    shown = f"\r\n{notice}\r\n"
                else:  # Text would garble a program that draws its own screen: use the title and a notification.
                    shown = f"\x1b]2;{notice}\x1b\\\x1b]9;{notice}\x1b\\"
                tty.write(f"\a{shown}".encode())
        except (OSError, termios.error):
            return False
        return True
