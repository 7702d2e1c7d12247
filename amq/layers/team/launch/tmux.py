"""One tmux session for each session of a project, with a window for each agent."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Mapping

import amq

_PATIENCE = 20


class Tmux:
    """The server of this terminal, else the default one. One that this starts takes `env` as its own."""

    def __init__(self, env: Mapping[str, str], socket: str = "") -> None:
        self._env = env
        self._program = ["tmux", "-S", socket] if socket else ["tmux"]

    def _run(self, *words: str, directory: str = "/") -> str:
        argv, nothing = [*self._program, *words], subprocess.DEVNULL
        try:
            done = subprocess.run(
                argv, env=self._env, cwd=directory, stdin=nothing, capture_output=True, timeout=_PATIENCE
            )
        except subprocess.TimeoutExpired:
            raise amq.TimedOutError(f"tmux gave no answer in {_PATIENCE} s; check it with `tmux ls`") from None
        except OSError as error:
            raise amq.AmqError(
                f"tmux cannot be run ({error.strerror}); install it, or use --launcher commands"
            ) from None
        if done.returncode:
            reason = done.stderr.decode(errors="replace").strip()
            raise amq.AmqError(f"tmux failed ({reason}); check it with `tmux ls`, or use --launcher commands")
        return done.stdout.decode(errors="replace")

    def is_available(self) -> bool:
        try:
            version = re.search(r"(\d+)\.(\d+)", self._run("-V"))
        except amq.AmqError:
            return False
        return not version or (int(version[1]), int(version[2])) >= (3, 2)  # A build from its source may give none.

    def panes(self) -> dict[int, str]:
        """By the process of each living pane, the id of its session. Empty if no server runs."""
        try:
            lines = self._run("list-panes", "-a", "-F", "#{pane_pid} #{session_id} #{pane_dead}").splitlines()
        except amq.TimedOutError:
            raise
        except amq.AmqError:
            return {}
        return {int(pid): session for pid, session, is_dead in map(str.split, lines) if is_dead == "0"}

    def open(self, session: str, window: str, script: str, directory: str) -> int:
        """Run a script in a new window, and return its process. The person's further windows open in `directory`."""
        rest = ["-d", "-n", window, "-P", "-F", "#{pane_pid}", "/bin/sh", "-c", script]
        try:
            return int(self._run("new-window", "-t", f"={session}:", *rest, directory=directory))
        except amq.TimedOutError:
            raise
        except amq.AmqError:  # There is no such session, or its last window has just closed.
            columns, rows = map(str, shutil.get_terminal_size((120, 40)))
            return int(self._run("new-session", "-s", session, "-x", columns, "-y", rows, *rest, directory=directory))

    def attach(self, session: str) -> None:
        """Returns when the person detaches or, inside tmux, at once."""
        verb = "switch-client" if self._env.get("TMUX") else "attach-session"
        subprocess.run([*self._program, verb, "-t", session], env=self._env)


def session_name(project: str, session: str) -> str:
    digest = hashlib.sha256(os.fsencode(os.path.realpath(project))).hexdigest()[:6]
    return f"amq-{re.sub(r'[^A-Za-z0-9_-]+', '_', os.path.basename(project))[:30]}-{session}-{digest}"
