"""Run tmux commands."""

from __future__ import annotations

import subprocess
from collections.abc import Mapping, Sequence

from amq.base.errors import AmqError


class TmuxError(AmqError):
    """tmux could not be run, or has failed. `reason` is what the system or tmux said."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


class TmuxMissing(TmuxError):
    """The program could not be started."""


class TmuxTimeout(TmuxError):
    """The server gave no answer in time."""


def socket_of(environment: Mapping[str, str]) -> str:
    """The socket of the server in whose pane a process with these variables runs, or ""."""
    return environment.get("TMUX", "").rsplit(",", 2)[0]


def run(
    program: Sequence[str],
    *commands: Sequence[str],
    timeout: float,
    env: Mapping[str, str] | None = None,
    directory: str | None = None,
    input: bytes = b"",
) -> str:
    """What the commands print. The server runs them one after another, and stops at the first that fails.

    `program` is tmux with its own flags, such as the socket. Raises TmuxError.
    """
    words = [word for command in commands for word in (";", *command)][1:]
    try:
        # In a process group of its own, so that a signal meant for an agent does not reach it.
        done = subprocess.run(
            [*program, *words],
            env=env,
            cwd=directory,
            input=input,
            capture_output=True,
            timeout=timeout,
            process_group=0,
        )
    except subprocess.TimeoutExpired:
        raise TmuxTimeout("tmux took too long") from None
    except (OSError, ValueError) as error:
        reason = str(getattr(error, "strerror", error))
        raise TmuxMissing(f"tmux could not be run ({reason})", reason) from None
    if done.returncode:
        raise TmuxError(f"tmux failed with status {done.returncode}", done.stderr.decode(errors="replace").strip())
    return done.stdout.decode(errors="replace")
