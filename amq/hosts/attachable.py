"""Which files an agent may send through MCP.

The MCP server runs outside the agent's sandbox, and the host does not see which files a tool reads. So it sends only
the agent's own work. Anything else takes the `amq` command, which the host can confine or ask its user about.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import IO

from amq.base import codec, fs, process, secret_files
from amq.base.errors import AmqError, UsageError
from amq.base.git import Git
from amq.hosts import denials
from amq.mail.draft import Draft
from amq.queue import across_worktrees, config, layout, roots
from amq.queue.context import Context, current_directory


class Attachable:
    """For one call of an agent whose host, "" if it is unknown, runs as the process `host_pid`."""

    def __init__(self, root: roots.Root, host: str, host_pid: int) -> None:
        self._queue = os.path.realpath(root.base)
        self._host, self._host_pid = host, host_pid
        self._here = current_directory()

    @cached_property
    def _git_top(self) -> str:
        return Context(lambda _: None, os.path.realpath(config.absolute(".", self._here)), {}).git_top

    @cached_property
    def _top(self) -> str:
        """The agent's checkout or, outside Git, its directory. A home folder is nobody's work, so then it is ""."""
        around_home = config.ancestors(os.path.realpath(os.path.expanduser("~")))
        for directory in filter(None, (self._git_top, os.path.realpath(self._here))):
            if directory not in around_home:
                return directory
        return ""

    @cached_property
    def _denials(self) -> denials.Denials:
        # Codex passes few of its variables on to a server, so they are read from the host itself.
        environment = process.environment(self._host_pid) | dict(os.environ)
        return denials.of(self._host, self._here, environment, process.command_line(self._host_pid))

    def denial(self, path: str) -> str:
        """Why the host's settings keep the agent from reading this file, or ""."""
        return self._denials.reason(path)

    def _is_inside(self, path: str) -> bool:
        return bool(self._top) and path.startswith(f"{self._top}/")

    def _why_not_in_a_patch(self, path: str) -> str:
        """Of a link, a patch has only where it leads, so what lies there is not looked at."""
        if not self._is_inside(path):
            return "it lies outside this agent's checkout"
        if reason := self._denials.reason(path):
            return reason
        if os.path.islink(path):
            return ""
        if os.path.isfile(path) and os.stat(path).st_nlink > 1:
            return "it is a hard link, whose other name may be anywhere"
        return secret_files.reason(path)

    def _is_ignored(self, path: str) -> bool:
        if not self._git_top:
            return False
        git = Git(self._git_top, env={"GIT_WORK_TREE": self._git_top})
        # With the index, Git would refuse to judge a file in a submodule. Without it, tracked files count as ignored.
        if not git.output("check-ignore", "--no-index", "-z", "--stdin", input=os.fsencode(path) + b"\0", allow=(1,)):
            return False
        return not git.output("--literal-pathspecs", "ls-files", "--", path)

    def _why_not(self, path: str, real: str) -> str:
        """`real` is where the `path` leads."""
        if reason := self._why_not_in_a_patch(real) or self._denials.reason(path):
            return reason
        parts = real.removeprefix(self._top).lower().split("/")
        if ".git" in parts or layout.DEFAULT_ROOT in parts or across_worktrees.below(self._queue, real) is not None:
            return "it is one of Git's or amq's own files"
        return "Git ignores it" if self._is_ignored(real) else ""

    def _open(self, typed: str) -> IO[bytes]:
        path = config.absolute(typed, self._here)
        try:
            real = os.path.realpath(path)
            if reason := self._why_not(path, real):
                step = "if your user wants it sent, run `amq send` with `--attach` in your shell"
                raise UsageError(f"nothing was sent: this tool cannot attach {path}, as {reason}; {step}", "withheld")
            return os.fdopen(fs.open_through_no_link(real), "rb")
        except (OSError, ValueError) as error:
            problem = getattr(error, "strerror", error)
            raise AmqError(f"cannot attach {path} ({problem}); name a readable file") from None

    @contextmanager
    def checked(self, draft: Draft) -> Iterator[Draft]:
        """Inside the block the draft can be sent. Raises UsageError for an attachment that the agent may not have.

        The files are opened as they are judged, so that a link which takes one's place afterwards changes nothing.
        """
        draft.withhold = self._why_not_in_a_patch
        typed, draft.attach = dict.fromkeys(draft.attach), ()
        with ExitStack() as files:
            for path in typed:
                draft.attach_open(codec.well_formed(os.path.basename(path)), files.enter_context(self._open(path)))
            yield draft
