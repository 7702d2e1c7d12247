"""Type the doorbell into the agent's tmux pane, when that can disturb nobody."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from amq.errors import AmqError
from amq.hosts.state import DOORBELL
from amq.hosts.wake import processes, screen
from amq.hosts.wake.options import Options

_FACTS = "#{pane_tty} #{cursor_flag} #{cursor_y} #{pane_in_mode}#{pane_dead}#{pane_input_off}#{pane_synchronized}"
_BEFORE_ENTER = 0.15  # Agents take an Enter that comes with the text for part of a paste.
_ECHO = 1.0


class NotNow(AmqError):
    """Nothing was typed, and the obstacle may pass at any moment."""


class Pane:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._parent = os.getppid()
        self._socket = os.environ.get("TMUX", "").rsplit(",", 2)[0]
        self.id = os.environ.get("TMUX_PANE", "") if self._socket else ""

    def _tmux(self, *words: str) -> str:
        return processes.run(["tmux", "-u", "-S", self._socket, *words], 5, capture=True)

    def _require_agent(self, tty: str) -> None:
        try:
            fd = os.open(tty, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
            try:
                front = os.tcgetpgrp(fd)  # It answers only for our own terminal, and TMUX_PANE can be inherited.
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

    def _line(self) -> str:
        """What is on the input line. Raises NotNow if keys might go anywhere else, or mix with a person's."""
        facts, _, rest = self._tmux(
            *("display-message", "-p", "-t", self.id, _FACTS, ";"),
            *("list-clients", "-F", "#{pane_id} #{client_activity}", ";"),
            *("display-message", "-p", "end", ";"),
            *("capture-pane", "-p", "-e", "-t", self.id),
        ).partition("\n")
        clients, _, capture = rest.partition("end\n")
        try:
            tty, has_cursor, row, obstacles = facts.split()
            keys = [int(at) for pane, at in map(str.split, clients.splitlines()) if pane == self.id]
        except ValueError:
            raise AmqError("tmux does not describe the agent's pane") from None
        self._require_agent(tty)
        if "1" in obstacles:
            raise NotNow("the pane is in copy mode, or not taking keys for itself")
        quiet = self._options.input_quiet_for
        if quiet and time.time() < max(keys, default=0) + 1 + quiet:  # tmux rounds down to the second.
            raise NotNow("someone is typing")
        if (typed := screen.input_line(capture, int(row) if has_cursor == "1" else None)) is None:
            raise NotNow("no prompt is in sight, or a dialog may be open")
        return typed

    def submit(self) -> None:
        """Press Enter only on a line that holds the doorbell and nothing else. Raises AmqError if it did not."""
        wanted = screen.squeeze(DOORBELL)
        if (typed := self._line()) != wanted:  # If it is there already, an earlier Enter was withheld or lost.
            if typed:
                raise NotNow("there is a draft on the input line")
            if self._options.inject_mode == "paste":
                name = ("-b", f"amq-{os.getpid()}")
                self._tmux("set-buffer", *name, DOORBELL, ";", "paste-buffer", "-p", "-d", *name, "-t", self.id)
            else:
                self._tmux("send-keys", "-t", self.id, "-l", "--", DOORBELL)
            deadline = time.monotonic() + _ECHO
            while typed != wanted:
                if time.monotonic() > deadline:
                    raise AmqError("the input line does not hold the doorbell alone, so it was not submitted")
                time.sleep(_BEFORE_ENTER)
                with suppress(NotNow):
                    typed = self._line()
        self._tmux("send-keys", "-t", self.id, "Enter")

    def show(self, notice: str) -> bool:
        """Put a notice on the status line, where it spoils no screen. False if that is not possible."""
        with suppress(AmqError):
            if self.id:
                self._tmux("display-message", "-t", self.id, notice.replace("#", "##").replace("%", "%%"))
                return True
        return False
