"""Hold what an agent sends through MCP to the files that its model may have.

Any other file takes the `amq` command, which the host can confine or ask its user about.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import IO

from amq.base import codec, process
from amq.base.errors import AmqError, UsageError
from amq.hosts.readable import ReadRules, Withheld
from amq.mail.draft import Draft
from amq.queue import config, roots
from amq.queue.context import current_directory


class Attachable:
    """For one call of an agent whose host, "" if it is unknown, runs as the process `host_pid`."""

    def __init__(self, root: roots.Root, host: str, host_pid: int) -> None:
        self._queue = root.base
        self._host, self._host_pid = host, host_pid
        self._here = current_directory()

    @cached_property
    def rules(self) -> ReadRules:
        """Made on first use, since most calls name no file and need not read the host's settings."""
        # Codex passes few of its variables on to a server, so they are read from the host itself.
        environment = process.environment(self._host_pid) | dict(os.environ)
        argv = process.command_line(self._host_pid)
        directory = config.absolute(".", self._here)
        return ReadRules(directory, self._queue, self._host, argv, environment, whole_checkout=True)

    def _open(self, typed: str) -> IO[bytes]:
        path = config.absolute(typed, self._here)
        try:
            return self.rules.open(path)
        except Withheld as withheld:
            problem = f"nothing was sent: this tool cannot attach {path}, as {withheld.reason}"
            step = "if your user wants it sent, run `amq send` with `--attach` in your shell"
            raise UsageError(f"{problem}; {step}", "withheld") from None
        except (OSError, ValueError) as error:
            problem = getattr(error, "strerror", str(error))
            raise AmqError(f"cannot attach {path} ({problem}); name a readable file") from None

    @contextmanager
    def checked(self, draft: Draft) -> Iterator[Draft]:
        """Inside the block the draft can be sent. Raises UsageError for an attachment that the agent may not have.

        The files are opened as they are judged, so that a link which takes one's place afterwards changes nothing.
        """
        draft.withhold = lambda path: self.rules.why_not_in_a_patch(path)  # Only a patch makes the rules needed.
        typed, draft.attach = dict.fromkeys(draft.attach), ()
        with ExitStack() as files:
            for path in typed:
                draft.attach_open(codec.well_formed(os.path.basename(path)), files.enter_context(self._open(path)))
            yield draft
