"""Try merges between commits, without touching a checkout, writing to the repository or running a merge driver."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

from amq import layer
from amq.layers.team import squashes
from amq.layers.team.branches.repository import Repository

OLDEST_GIT = (2, 38)  # For `git merge-tree --write-tree`.
SOME_FOLDER = "."  # Some conflicts are about a folder, and Git names no file for them.
_MOST_COMMITS = 50  # Each costs a merge.
_MOST_FILES = 200  # They must fit on a command line.
# The user's own config could name a merge driver. Git merges a file whose driver it does not know as plain text.
_ENVIRONMENT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", **squashes.ENVIRONMENT}


class Merge(NamedTuple):
    """The `tree` that a merge would give, and the files at which it would stop."""

    tree: str
    conflicts: list[str]


def try_merge(git: layer.Git, ours: str, theirs: str, *flags: str) -> Merge:
    """No checkout is touched. Raises GitError."""
    done = git.attempt("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", *flags, ours, theirs)
    if done.returncode not in (0, 1) or not done.stdout:
        layer.require_git(OLDEST_GIT, "trying a merge")
        raise layer.GitError(f"git says: {' '.join(os.fsdecode(done.stderr).split())[:500]}")
    tree, *names = os.fsdecode(done.stdout).split("\0")[:-1]
    if done.returncode and not names:
        return Merge(tree, [SOME_FOLDER])
    return Merge(tree, names)


class TrialMerges:
    """Get one from `trial_merges`. Its methods take commits' ids, raise GitError, and are safe in several threads."""

    def __init__(self, repository: Repository, folder: str) -> None:
        self._main = repository.head
        self._fork_points: dict[str, str] = {}
        self._scratch = layer.ScratchRepository(repository.top, folder)
        self._git = self._scratch.git(env=_ENVIRONMENT)
        self._scratch.copy_squashes()

    def merge(self, ours: str, theirs: str) -> Merge:
        return try_merge(self._git, ours, theirs, "--allow-unrelated-histories")

    @cached_property
    def main_tree(self) -> str:
        return self._git.line("rev-parse", f"{self._main}^{{tree}}")

    def _fork_point(self, commit: str) -> str:
        if self._main and commit not in self._fork_points:
            self._fork_points[commit] = self._git.line("merge-base", self._main, commit, allow=(1,))
        return self._fork_points.get(commit, "")

    def files_of(self, commit: str) -> list[str]:
        """The files that a commit has changed since it left the main branch."""
        if not (fork := self._fork_point(commit)):
            return self._git.names("ls-tree", "-r", "-z", "--name-only", commit)
        return self._git.names("diff-tree", "-r", "-z", "--name-only", "--no-renames", fork, commit)

    def _holds(self, target: str, commit: str) -> bool:
        """Whether merging the commit into the target would change nothing."""
        merge = self.merge(target, commit)
        return not merge.conflicts and merge.tree == self._git.line("rev-parse", f"{target}^{{tree}}")

    def has_landed(self, commit: str) -> bool:
        """Whether the main branch has got all of a commit's changes, by a merge, a squash or a rebase.

        That stays so when those lines are changed again later.
        """
        fork = self._fork_point(commit)
        if not fork or fork in (commit, self._main):
            return fork == commit
        pathspecs = [f":(literal){name}" for name in self.files_of(commit)[:_MOST_FILES]]
        since_the_fork = ("rev-list", "--first-parent", "--reverse", f"{fork}..{self._main}")
        # If it has landed, then by a commit that touches the same files.
        candidates = self._git.line(*since_the_fork, "--", *pathspecs).split()
        return any(self._holds(each, commit) for each in {*candidates[:_MOST_COMMITS], *candidates[-1:]})

    def knows(self, claimed: str) -> bool:
        """Whether a text from a message is the id of a commit."""
        is_id = layer.is_git_id(claimed)
        return is_id and self._git.attempt("cat-file", "-e", f"{claimed}^{{commit}}").returncode == 0

    def commit_of(self, patch_path: str, base: str) -> str:
        """A commit on `base` with the changes of a patch, which only these methods know. "" if it does not apply."""
        index = f"{tempfile.mkdtemp(dir=self._scratch.path)}/index"
        author = ("user.name=amq", "user.email=amq@localhost")
        git = self._scratch.git(env=_ENVIRONMENT | {"GIT_INDEX_FILE": index}, settings=author)
        git.output("read-tree", base)
        if git.attempt("apply", "--cached", "--whitespace=nowarn", patch_path).returncode:
            return ""
        return git.line("commit-tree", "-m", "reviewed", "-p", base, git.line("write-tree", "--missing-ok"))


@contextmanager
def trial_merges(repository: Repository) -> Iterator[TrialMerges]:
    with layer.scratch_folder() as folder:
        yield TrialMerges(repository, folder)
