"""Which files amq may give to a host's model.

The MCP server and workers run outside the host's sandbox, and the host does not see which files they read. So they
hand over only the project's own work: nothing that Git ignores, that looks like a secret or that the host denies.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import BinaryIO

from amq.base import fs, secret_files
from amq.base.errors import AmqError
from amq.base.git import Git
from amq.hosts import denials
from amq.queue import across_worktrees, config, layout

_HARD_LINK = "it is a hard link, whose other name may be anywhere"


class Withheld(AmqError):
    """A file that the model may not have. `reason` is a phrase such as "Git ignores it"."""

    code = "withheld"

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(f"{path} is withheld: {reason}")
        self.reason: str = reason


class ReadRules:
    """Which files may be given to the model of a host that runs in `directory`, with this command line and `env`.

    They are those below `directory` or, with `whole_checkout`, in the Git checkout around it, and never those of the
    queue whose base root is `queue`. The files in `given`, such as a message's attachments, are always allowed.
    """

    def __init__(
        self,
        directory: str,
        queue: str,
        host: str,
        argv: Sequence[str],
        env: Mapping[str, str],
        *,
        whole_checkout: bool = False,
        given: Sequence[str] = (),
    ) -> None:
        self._directory = os.path.realpath(directory)
        self._queue = os.path.realpath(queue)
        self._denials = denials.of(host, directory, env, argv)
        self._checkout = layout.checkout_around(self._directory)
        self._whole_checkout = whole_checkout
        self._given = {os.path.realpath(path) for path in given}
        self._listed: set[str] = set()  # Git has said of these that it does not ignore them.
        self._is_queue_folder: dict[str, bool] = {}

    @cached_property
    def _top(self) -> str:
        """The folder whose files count as the project's. A home folder is nobody's project, so then it is ""."""
        around_home = config.ancestors(os.path.realpath(os.path.expanduser("~")))
        candidates = [self._checkout, self._directory] if self._whole_checkout else [self._directory]
        return next((folder for folder in candidates if folder and folder not in around_home), "")

    def _git(self, directory: str) -> Git:
        return Git(directory, env={"GIT_WORK_TREE": self._checkout})

    def why_denied(self, path: str) -> str:
        """Why the host's settings keep the model from reading this absolute path unasked, or ""."""
        return self._denials.reason(path)

    def _why_outside(self, path: str) -> str:
        if not self._top:
            return "it lies outside any project, since the agent runs in a home folder"
        return "" if f"{path}/".startswith(f"{self._top}/") else f"it lies outside {self._top}"

    def _why_internal(self, path: str) -> str:
        folder = os.path.dirname(path)
        if folder not in self._is_queue_folder:
            self._is_queue_folder[folder] = across_worktrees.below(self._queue, folder) is not None
        is_in_queue = self._is_queue_folder[folder] or f"{path}/".lower().startswith(f"{self._queue}/".lower())
        parts = path.removeprefix(self._top).lower().split("/")
        if is_in_queue or ".git" in parts or layout.DEFAULT_ROOT in parts:
            return "it is one of Git's or amq's own files"
        return ""

    def _why_ignored(self, path: str) -> str:
        if not self._checkout or path in self._listed:
            return ""
        git = self._git(self._checkout)
        # With the index, Git would refuse to judge a file in a submodule. Without it, tracked files count as ignored.
        if not git.output("check-ignore", "--no-index", "-z", "--stdin", input=os.fsencode(path) + b"\0", allow=(1,)):
            return ""
        is_tracked = git.output("--literal-pathspecs", "ls-files", "--recurse-submodules", "--", path)
        return "" if is_tracked else "Git ignores it"

    def _why_private_content(self, path: str) -> str:
        if os.path.isfile(path) and os.stat(path).st_nlink > 1:
            return _HARD_LINK
        return secret_files.reason(path)

    def why_not_in_a_patch(self, path: str) -> str:
        """Why a patch must leave out this absolute path, or "". Of a link, a patch has only where it leads."""
        if reason := self._why_outside(path) or self.why_denied(path):
            return reason
        return "" if os.path.islink(path) else self._why_private_content(path)

    def _resolve(self, path: str) -> str:
        """Where an absolute path leads. Raises Withheld if the names alone show that the model may not go there."""
        real = os.path.realpath(path)
        if real in self._given:
            return real
        reason = self._why_outside(real) or self.why_denied(real) or self._why_internal(real)
        if not reason and path != real:  # The settings may deny a link, wherever it leads.
            reason = self.why_denied(path)
        if reason:
            raise Withheld(path, reason)
        return real

    def open(self, path: str) -> BinaryIO:
        """Open the regular file that an absolute path leads to. Raises Withheld, or OSError if it cannot be read.

        What is opened is what was judged: if a link takes its place, or that of a folder above it, this fails.
        """
        real = self._resolve(path)
        if real in self._given:
            return os.fdopen(fs.open_through_no_link(real), "rb")
        if reason := self._why_private_content(real) or self._why_ignored(real):
            raise Withheld(path, reason)
        file = os.fdopen(fs.open_through_no_link(real), "rb")
        if os.fstat(file.fileno()).st_nlink > 1:  # One may have taken the file's place since it was judged.
            file.close()
            raise Withheld(path, _HARD_LINK)
        return file

    def files_below(self, path: str) -> list[str]:
        """The sorted absolute paths of the files at or below a path, less those withheld for their names.

        Raises Withheld if the path itself is. `open` may still refuse a file for its content.
        """
        real = self._resolve(path)
        if real in self._given:
            return [real]
        if self._checkout:
            git, listing = self._git(self._top), ("--literal-pathspecs", "ls-files", "-z")
            below = os.path.relpath(real, self._top)
            tracked = git.names(*listing, "--recurse-submodules", "--", below)
            untracked = git.names(*listing, "--others", "--exclude-standard", "--", below)
            paths = {f"{self._top}/{name}" for name in tracked + untracked}
            self._listed |= paths
        elif os.path.isfile(real):
            paths = {real}
        else:
            paths = {f"{folder}/{name}" for folder, _, names in os.walk(real) for name in names}
        return sorted(each for each in paths if not (self._why_internal(each) or self.why_denied(each)))
