"""One tmux session for each session of a project, with a window for each agent."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence

import amq
from amq import layer
from amq.layers.team import paths
from amq.layers.team.launch import window

_PATIENCE = 20
# A server keeps the variables of whoever started it, and hands them to every later window. So tmux gets only what
# it, its settings and a login shell need.
_FOR_THE_SERVER = re.compile(
    r"HOME|USER|LOGNAME|SHELL|ZDOTDIR|PATH|(DY)?LD_LIBRARY_PATH|TMPDIR|TZ|EDITOR|VISUAL"
    r"|LANG|LANGUAGE|LC_(ALL|COLLATE|CTYPE|MESSAGES|MONETARY|NUMERIC|TIME)|LOCPATH|LOCALE_ARCHIVE"
    r"|TERM|COLORTERM|TERMINFO|TERMINFO_DIRS|TMUX|TMUX_PANE|TMUX_TMPDIR"
    r"|XDG_[A-Z]+_(HOME|DIRS?)|DISPLAY|WAYLAND_DISPLAY|DBUS_SESSION_BUS_ADDRESS|WSL_DISTRO_NAME|WSL_INTEROP"
)


class Tmux:
    """The server of the terminal whose variables are `env`, else the default one."""

    def __init__(self, env: Mapping[str, str], socket: str = "") -> None:
        self._env = env
        self._path = os.path.abspath(path) if (path := shutil.which("tmux")) else "tmux"
        self._program = [self._path, "-S", socket] if socket else [self._path]
        self._buffers: dict[int, str] = {}  # By the process of the window that is to take it.
        self.changed_settings: list[str] = []  # In words, for the person.

    def _run(self, *commands: Sequence[str], directory: str = "/", input: bytes = b"") -> str:
        """Errors say what the person can do about them."""
        env = {name: value for name, value in self._env.items() if _FOR_THE_SERVER.fullmatch(name)}
        try:
            return layer.tmux.run(
                self._program, *commands, timeout=_PATIENCE, env=env, directory=directory, input=input
            )
        except layer.tmux.TmuxTimeout:
            raise amq.TimedOutError(f"tmux gave no answer in {_PATIENCE} s; check it with `tmux ls`") from None
        except layer.tmux.TmuxMissing as error:
            raise amq.AmqError(f"tmux cannot be run ({error.reason}); install it, or use --launcher commands") from None
        except layer.tmux.TmuxError as error:
            step = "check `tmux ls` and your tmux.conf, or use --launcher commands"
            raise amq.AmqError(f"tmux failed ({error.reason}); {step}") from None

    def _ask(self, command: Sequence[str]) -> str | None:
        """None if tmux answers with a failure, as it does when no server runs."""
        try:
            return self._run(command)
        except amq.TimedOutError:
            raise
        except amq.AmqError:
            return None

    def is_available(self) -> bool:
        try:
            version = re.search(r"(\d+)\.(\d+)", self._run(["-V"]))
        except amq.AmqError:
            return False  # `launch` then prints commands instead, or says that tmux is not available.
        return not version or (int(version[1]), int(version[2])) >= (3, 2)  # A build from its source may give none.

    def panes(self) -> dict[int, str]:
        """By the process of each living pane, the id of its session. Empty if no server runs."""
        listed = self._ask(["list-panes", "-a", "-F", "#{pane_pid} #{session_id} #{pane_dead}"]) or ""
        # From tmux 3.8, a dead pane has no process id.
        return {int(pid): session for pid, session in re.findall(r"^(\d+) (\$\d+) 0$", listed, re.MULTILINE)}

    def open(self, session: str, name: str, start: bytes, directory: str) -> int:
        """Open a window for what `window.pack` has packed, and return its process.

        The person's further windows open in `directory`.
        """
        buffer, target = f"amq-start-{os.urandom(8).hex()}", f"={session}:"
        # Given several words, tmux runs them itself, whatever its `default-shell` and `default-command` are.
        program = [sys.executable, "-I", "-S", window.__file__, self._path, buffer]
        rest = ["-d", "-n", name, "-P", "-F", "amq #{pane_pid} #{exit-unattached}", *program]
        columns, rows = map(str, shutil.get_terminal_size((120, 40)))
        new_window = ["new-window", "-t", target, *rest]
        new_session = ["new-session", "-s", session, "-x", columns, "-y", rows, *rest]
        # tmux acts on the first two settings as soon as this client leaves, so they are part of the same call.
        # The buffer comes after the window, which deletes it even if this process is killed.
        then = [
            ["set-option", "-t", target, "destroy-unattached", "off"],
            ["set-option", "-s", "exit-unattached", "off"],
            ["load-buffer", "-b", buffer, "-"],
            ["wait-for", "-S", buffer],
        ]
        try:
            said = self._run(new_window, *then, directory=directory, input=start)
        except amq.TimedOutError:
            raise
        except amq.AmqError:  # There is no such session, or its last window has just closed.
            said = self._run(new_session, *then, directory=directory, input=start)
        # The person's hooks may print too.
        if not (opened := re.search(r"^amq (\d+) (\d?)$", said, re.MULTILINE)):
            self._ask(["delete-buffer", "-b", buffer])
            raise amq.AmqError("tmux named no process for its window; check your tmux.conf, or use --launcher commands")
        self._buffers[pid := int(opened[1])] = buffer
        if opened[2] == "1":
            self.changed_settings.append("tmux's exit-unattached would end the team, so it is off in this server")
        return pid

    def give_up(self, pid: int) -> None:
        """For a window that has not come up: leave none of the terminal's variables in the server."""
        self._ask(["delete-buffer", "-b", self._buffers[pid]])

    def attach(self, session: str) -> None:
        """Returns when the person detaches or, inside tmux, at once."""
        verb = "switch-client" if self._env.get("TMUX") else "attach-session"
        subprocess.run([*self._program, "-N", verb, "-t", session], env=self._env)  # With -N it starts no server.


def session_name(project: str, session: str) -> str:
    digest = paths.digest(project, 6)
    return f"amq-{re.sub(r'[^A-Za-z0-9_-]+', '_', os.path.basename(project))[:30]}-{session}-{digest}"
