"""Try merges between commits, without touching a checkout, writing to the repository or running a merge driver."""

from __future__ import annotations

import os
import tempfile
from typing import NamedTuple, Self

from amq import layer
from amq.layers.team.branches.repository import Repository

_BAD_USAGE = 129
_MOST_COMMITS = 50  # Each costs a merge.
_MOST_FILES = 200  # They must fit on a command line.
# The user's own config could name a merge driver. Git merges a file whose driver it does not know as plain text.
_NO_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


class _Merge(NamedTuple):
    tree: str
    conflicts: list[str]


class TrialMerges:
    """Use it in a `with` block. Its methods may be called from several threads, and raise GitError."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository

    def __enter__(self) -> Self:
        self._folder = tempfile.TemporaryDirectory(prefix="amq-merge-")
        self._git = layer.ScratchRepository(self._repository.top, self._folder.name).git(env=_NO_CONFIG)
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    def _merge(self, ours: str, theirs: str) -> _Merge:
        flags = ("--write-tree", "--name-only", "--no-messages", "--allow-unrelated-histories", "-z")
        done = self._git.attempt("merge-tree", *flags, ours, theirs)
        if done.returncode == _BAD_USAGE:
            raise layer.GitError(f"trying a merge needs Git 2.38 or later, and this is {self._git.line('version')}")
        if done.returncode not in (0, 1) or not done.stdout:
            raise layer.GitError(f"git says: {' '.join(os.fsdecode(done.stderr).split())[:500]}")
        tree, *names = os.fsdecode(done.stdout).split("\0")[:-1]
        # A conflict may be about a folder, and have no file to name.
        return _Merge(tree, names or (["."] if done.returncode else []))

    def conflicts(self, ours: str, theirs: str) -> list[str]:
        """The files in which a merge of two commits would stop."""
        return self._merge(ours, theirs).conflicts

    def _holds(self, target: str, commit: str) -> bool:
        """Whether merging the commit into the target would change nothing."""
        merge = self._merge(target, commit)
        return not merge.conflicts and merge.tree == self._git.line("rev-parse", f"{target}^{{tree}}")

    def has_landed(self, commit: str) -> bool:
        """Whether the main checkout's branch has got all of a commit's changes, by a merge, a squash or a rebase.

        That stays so when those lines are changed again later.
        """
        main, fork = self._repository.head, self._repository.fork_point(commit)
        if not fork or fork in (commit, main):
            return fork == commit
        return self._holds(main, commit) or any(self._holds(each, commit) for each in self._landings(fork, commit))

    def _landings(self, fork: str, commit: str) -> list[str]:
        """The commits by which it may have landed: the first on the main branch that touch the same files."""
        files = self._git.names("diff-tree", "-r", "-z", "--name-only", "--no-renames", fork, commit)
        pathspecs = [f":(literal){name}" for name in files[:_MOST_FILES]]
        span = f"{fork}..{self._repository.head}"
        return self._git.line("rev-list", "--first-parent", "--reverse", span, "--", *pathspecs).split()[:_MOST_COMMITS]
