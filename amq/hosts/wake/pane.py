"""The keyboard of the agent's tmux pane."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from amq.base import tmux
from amq.base.errors import AmqError
from amq.hosts.wake.keyboard import Keyboard, NotNow, require_echo
from amq.hosts.wake.options import Options

_FACTS = "#{pane_tty} #{cursor_flag} #{cursor_y} #{pane_in_mode}#{pane_dead}#{pane_input_off}#{pane_synchronized}"


class Pane(Keyboard):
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
        try:
            fd = os.open(tty, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
            try:
                front = os.tcgetpgrp(fd)  # It answers only for our own terminal, and TMUX_PANE can be inherited.
                require_echo(fd)
            finally:
                os.close(fd)
            owner = self._options.owner
            is_agent = front == os.getpgid(owner) if owner else front not in (os.getsid(0), os.getpgid(self._parent))
        except ProcessLookupError:  # A launcher that has exited.
            is_agent = not self._options.owner and front != os.getsid(0)
        except OSError:
            self.id = ""
            raise AmqError("the agent is not in a tmux pane") from None
        if not is_agent:
            raise NotNow("the agent is not in the foreground")

    def look(self) -> tuple[str, int | None]:
        facts, _, rest = self._tmux(
            ["display-message", "-p", "-t", self.id, _FACTS],
            ["list-clients", "-F", "#{pane_id} #{client_activity}"],
            ["display-message", "-p", "end"],
            ["capture-pane", "-p", "-e", "-t", self.id],
        ).partition("\n")
        clients, _, capture = rest.partition("end\n")
        try:
            tty, has_cursor, row, busy_flags = facts.split()
            keys = [int(at) for pane, at in map(str.split, clients.splitlines()) if pane == self.id]
        except ValueError:
            raise AmqError("tmux does not describe the agent's pane") from None
        self._require_agent(tty)
        if "1" in busy_flags:
            raise NotNow("the pane is in copy mode, or not taking keys for itself")
        quiet = self._options.input_quiet_for
        if quiet and time.time() < max(keys, default=0) + 1 + quiet:  # tmux rounds down to the second.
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
            if self.id:
                self._tmux(["display-message", "-t", self.id, notice.replace("#", "##").replace("%", "%%")])
                return True
        return False
