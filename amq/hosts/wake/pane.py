"""Read the screen of an agent that runs in tmux, and type into it."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from amq.base import tmux
from amq.base.errors import AmqError
from amq.hosts.wake.keyboard import Keyboard, NotNow, require_echo
from amq.hosts.wake.options import Options

# The pane's terminal, whether its cursor shows, the cursor's row, and four flags of which any forbids typing.
_FACTS = "#{pane_tty} #{cursor_flag} #{cursor_y} #{pane_in_mode}#{pane_dead}#{pane_input_off}#{pane_synchronized}"


class Pane(Keyboard):
    """The pane that an agent's variables name. `id` is "" if the agent does not run in tmux."""

    def __init__(self, options: Options, environment: Mapping[str, str]) -> None:
        self._options = options
        self._parent = os.getppid()
        self._socket = tmux.socket_of(environment)
        self.id = environment.get("TMUX_PANE", "") if self._socket else ""

    def is_there(self) -> bool:
        return bool(self.id)

    def _tmux(self, *commands: Sequence[str]) -> str:
        return tmux.run(["tmux", "-u", "-S", self._socket], *commands, timeout=5)

    def _require_agent(self, tty: str) -> None:
        """Raise unless the pane's terminal is ours, and the agent is the program in its foreground."""
        try:
            fd = os.open(tty, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
            try:
                # This fails for any terminal but our own, so it catches a TMUX_PANE that was only inherited.
                foreground = os.tcgetpgrp(fd)
                require_echo(fd)
            finally:
                os.close(fd)
            owner = self._options.owner
            if owner:
                is_agent = foreground == os.getpgid(owner)
            else:  # The agent is not known, so any program counts but the shell and whatever started the waker.
                is_agent = foreground not in (os.getsid(0), os.getpgid(self._parent))
        except ProcessLookupError:  # The agent, or whatever started the waker, has ended.
            is_agent = not self._options.owner and foreground != os.getsid(0)
        except OSError:
            self.id = ""
            raise AmqError("the agent is not in a tmux pane") from None
        if not is_agent:
            raise NotNow("the agent is not in the foreground")

    def look(self) -> tuple[str, int | None]:
        # One call of tmux, so that the facts and the screen are of the same moment.
        facts, _, rest = self._tmux(
            ["display-message", "-p", "-t", self.id, _FACTS],
            ["list-clients", "-F", "#{pane_id} #{client_activity}"],
            ["display-message", "-p", "end"],
            ["capture-pane", "-p", "-e", "-t", self.id],
        ).partition("\n")
        clients, _, capture = rest.partition("end\n")
        try:
            tty, has_cursor, row, busy_flags = facts.split()
            key_times = [int(at) for pane, at in map(str.split, clients.splitlines()) if pane == self.id]
        except ValueError:
            raise AmqError("tmux does not describe the agent's pane") from None
        self._require_agent(tty)
        if "1" in busy_flags:
            raise NotNow("the pane is in copy mode, or not taking keys for itself")
        quiet = self._options.input_quiet_for
        if quiet and time.time() < max(key_times, default=0) + 1 + quiet:  # tmux rounds down to the second.
            raise NotNow("someone is typing")
        return capture, int(row) if has_cursor == "1" else None

    def type(self, words: str) -> None:
        if self._options.inject_mode == "paste":
            name = ("-b", f"amq-{os.getpid()}")
            self._tmux(["set-buffer", *name, words], ["paste-buffer", "-p", "-d", *name, "-t", self.id])
        else:
            self._tmux(["send-keys", "-t", self.id, "-l", "--", words])

    def press_enter(self) -> None:
        self._tmux(["send-keys", "-t", self.id, "Enter"])

    def show(self, notice: str) -> bool:
        with suppress(AmqError):  # The caller then shows it in another way.
            if self.id:  # tmux expands # and % in a message, unless they are doubled.
                self._tmux(["display-message", "-t", self.id, notice.replace("#", "##").replace("%", "%%")])
                return True
        return False
