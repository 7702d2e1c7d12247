"""Read the screen of an agent that runs in tmux, and type into it."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from amq.base import process, text, tmux
from amq.base.errors import AmqError
from amq.hosts.wake.keyboard import Key, Keyboard, NotNow, PersonIsTyping, require_echo
from amq.hosts.wake.options import Options

# The pane's terminal, whether its cursor shows, the cursor's row, and four flags of which any forbids typing.
_FACTS = "#{pane_tty} #{cursor_flag} #{cursor_y} #{pane_in_mode}#{pane_dead}#{pane_input_off}#{pane_synchronized}"


def _attach_command(socket: str, pane: str) -> str:
    return f"`{text.command('tmux', '-S', socket, 'attach', '-t', pane)}`"


def way_to(tty: str, environment: Mapping[str, str]) -> str:
    """In words, how a person gets to this terminal, in which a program has these variables."""
    socket, pane = tmux.socket_of(environment), environment.get("TMUX_PANE", "")
    if socket and pane:
        with suppress(tmux.TmuxError):  # The variables were only inherited, from a server that has ended.
            ask_for_tty = ["display-message", "-p", "-t", pane, "#{pane_tty}"]
            if tmux.run(["tmux", "-S", socket], ask_for_tty, timeout=2).strip() == tty:
                return _attach_command(socket, pane)
    return f"the terminal {tty}"


class Pane(Keyboard):
    """The pane that an agent's variables name. `id` is "" if the agent does not run in tmux.

    This process must run in that pane too, unless it is `in_daemon`, which has no terminal of its own.
    """

    idle_pause = 4.5  # Each look starts a process.

    def __init__(self, options: Options, environment: Mapping[str, str], *, in_daemon: bool = False) -> None:
        self._options, self._in_daemon = options, in_daemon
        self._parent = os.getppid()
        self._socket = tmux.socket_of(environment)
        self.id = environment.get("TMUX_PANE", "") if self._socket else ""

    def is_there(self) -> bool:
        return bool(self.id)

    def where(self) -> str:
        return _attach_command(self._socket, self.id)

    def _tmux(self, *commands: Sequence[str]) -> str:
        return tmux.run(["tmux", "-u", "-S", self._socket], *commands, timeout=5)

    def _foreground(self, tty: str, fd: int) -> int:
        """The process group that gets the pane's keys. Raises OSError for a TMUX_PANE that was only inherited."""
        if not self._in_daemon:
            return os.tcgetpgrp(fd)  # This fails for any terminal but our own.
        if not (group := process.foreground_group(self._options.owner, tty)):
            raise OSError(f"{tty} is not the agent's terminal")
        return group

    def _require_agent(self, tty: str) -> None:
        """Raise unless the pane's terminal is the agent's, and the agent is the program in its foreground."""
        try:
            fd = os.open(tty, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
            try:
                foreground = self._foreground(tty, fd)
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

    def see(self) -> tuple[str, int | None]:
        return self._capture(to_type=False)

    def look(self) -> tuple[str, int | None]:
        return self._capture(to_type=True)

    def _capture(self, *, to_type: bool) -> tuple[str, int | None]:
        if not self.id:  # tmux would take that for whichever pane is current.
            raise AmqError("the agent is not in a tmux pane")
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
        if to_type and "1" in busy_flags:
            raise NotNow("the pane is in copy mode, or not taking keys for itself")
        quiet = self._options.input_quiet_for if to_type else 0
        if quiet and time.time() < max(key_times, default=0) + 1 + quiet:  # tmux rounds down to the second.
            raise PersonIsTyping
        return capture, int(row) if has_cursor == "1" else None

    def type(self, words: str) -> None:
        if self._options.inject_mode == "paste":
            name = ("-b", f"amq-{os.getpid()}")
            self._tmux(["set-buffer", *name, words], ["paste-buffer", "-p", "-d", *name, "-t", self.id])
        else:
            self._tmux(["send-keys", "-t", self.id, "-l", "--", words])

    def press(self, key: Key, times: int = 1) -> None:
        self._tmux(["send-keys", "-t", self.id, *[key] * times])

    def show(self, notice: str) -> bool:
        with suppress(AmqError):  # The caller then shows it in another way.
            if self.id:  # tmux expands # and % in a message, unless they are doubled.
                self._tmux(["display-message", "-t", self.id, notice.replace("#", "##").replace("%", "%%")])
                return True
        return False
