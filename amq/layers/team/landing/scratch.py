"""The worktree in which a branch is merged and checked. It holds nothing but copies, and is deleted each time."""

from __future__ import annotations

import glob
import os
import shutil
import stat
from collections.abc import Sequence
from typing import Self

import amq
from amq import layer
from amq.layers.team import paths, processes, programs, squashes, worktrees
from amq.layers.team.branches.repository import AgentBranch, Repository
from amq.layers.team.landing import hooks
from amq.layers.team.landing.outcome import Refusal, last_words

_NAME = "amq.landing"  # Git names its own folder for the worktree after this. No handle has a dot.
_MARK = "AMQ_LANDING"
_GRACE = 2.0


def _delete(folder: str) -> None:
    """Build tools leave folders that nobody may write to. Symlinks are not followed."""
    os.chmod(folder, stat.S_IRWXU)
    for parent, names, _ in os.walk(folder):
        for name in names:
            if not os.path.islink(f"{parent}/{name}"):
                os.chmod(f"{parent}/{name}", stat.S_IRWXU)
    shutil.rmtree(folder)


class Scratch:
    """Use it in a `with` block, while holding the landing's lock.

    `path` is the top of the worktree, and `project` the project's place in it. `folder` is around it, and goes with it.
    """

    FOLDER = f"{worktrees.FOLDER}/.landing"

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self.folder = f"{os.path.realpath(repository.project)}/{self.FOLDER}"
        self.path = f"{self.folder}/{_NAME}"
        prefix = worktrees.prefix_of(repository.project)
        self.project = os.path.normpath(f"{self.path}/{prefix}")
        self._mark = paths.digest(self.folder)
        # Hooks may run the branch's code. What has AMQ_JOB is never taken for the person.
        self._env = squashes.ENVIRONMENT | {_MARK: self._mark, "AMQ_JOB": "landing"}
        self._git = layer.Git(self.path, env=self._env)

    def __enter__(self) -> Self:
        if os.path.realpath(self.folder) != self.folder:
            raise amq.AmqError(f"a symlink leads {self.folder} elsewhere; remove that link")
        if os.path.lexists(self.folder):  # A landing was killed, and what it had started may still run.
            processes.end(lambda: processes.by_mark(_MARK).get(self._mark, set()), _GRACE)
            programs.end_leftovers(self.project)
        self._remove()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._remove()
        except amq.AmqError as error:
            layer.warn(str(error))  # That must not hide whether the branch has landed.

    def _remove(self) -> None:
        """Not by `git worktree remove`, which refuses a worktree that was only half made."""
        for folder in (*glob.glob(f"{glob.escape(self._repository.common)}/worktrees/{_NAME}*"), self.folder):
            try:
                if os.path.isdir(folder) and not os.path.islink(folder):
                    _delete(folder)
            except OSError as error:
                raise amq.AmqError(f"{layer.describe_error(error)}; delete {folder}") from None

    def add(self, tree: str) -> bool:
        """Make the worktree, with the files of this tree. Returns whether any hook will judge a commit there."""
        repository = self._repository
        if not os.path.exists(ignore_file := f"{repository.project}/{worktrees.FOLDER}/.gitignore"):
            layer.write_file(ignore_file, b"*\n", 0o644)
        layer.make_dir(self.folder)
        words = ["worktree", "add", "--quiet", "--no-checkout", "--detach", self.path, repository.head]
        layer.Git(repository.top, env=self._env).output(*words)
        self._reset(tree)
        return hooks.link_judges(repository.top, f"{self.folder}/hooks")

    def _reset(self, commit: str) -> None:
        """The worktree inherits the person's sparse checkout, but the check needs every file."""
        self._git.output("read-tree", "--reset", "-u", "--no-sparse-checkout", "--no-recurse-submodules", commit)

    def _run_with_hooks(self, *words: str, input: bytes = b"") -> None:
        settings = [f"core.hooksPath={self.folder}/hooks", "maintenance.auto=false", "core.sparseCheckout=false"]
        done = layer.Git(self.path, hooks=True, env=self._env, settings=settings).attempt(*words, input=input)
        if not done.returncode:
            return
        cause = "Git, or one of the repository's hooks, refuses the merge. Mend what it names, and land again."
        if b"Not possible to fast-forward" in done.stderr:
            step = f"Land with --squash, or have the branch rebased on {self._repository.into}."
            cause = f"The repository's settings allow only a fast-forward, and this is none. {step}"
        raise Refusal("git_refused", cause, last_words(done))

    def _merge_options(self) -> Sequence[str]:
        """Git would take these by itself in the main checkout, but here HEAD is detached."""
        return self._git.line("config", f"branch.{self._repository.into}.mergeOptions", allow=(1,)).split()

    def _commit_squash(self, agent: AgentBranch) -> None:
        """It has the author of the branch's first commit, and the messages of them all."""
        commits = f"{self._repository.head}..{agent.head}"
        log = ["log", "--reverse", "--no-merges", "--encoding=UTF-8", "-z", commits]
        messages = [message.strip() for message in self._git.names(*log, "--format=%B", "--")]
        authors = self._git.names(*log, "--format=%an <%ae>", "--")
        message = "\n\n".join(messages).strip() or f"Squash branch '{agent.branch}'"
        words = ["commit", "--quiet", "--cleanup=whitespace", "--file=-"]
        if authors:
            words.append(f"--author={authors[0]}")
        self._run_with_hooks(*words, input=os.fsencode(message))

    def merge(self, agent: AgentBranch, tree: str, *, squash: bool) -> str:
        """Have Git merge the agent's commit, under the repository's hooks and settings. Returns the resulting commit.

        It must come to `tree`. The worktree is left with exactly that, whatever `prepare` or a hook has edited.
        """
        self._reset(self._repository.head)
        words = ["merge", *self._merge_options(), "--quiet", "--no-edit", "--no-autostash"]
        if squash:
            self._run_with_hooks(*words, "--ff", "--squash", agent.head)
            self._commit_squash(agent)
        else:
            message = f"Merge branch '{agent.branch}' into {self._repository.into}"
            self._run_with_hooks(*words, "--no-squash", "--commit", "-m", message, agent.head)
        commit = self._git.line("rev-parse", "HEAD")
        if altered := self._repository.git.line("diff-tree", "-r", "--name-only", tree, commit):
            cause = "A hook or a merge option has changed these files in the commit, so it is not what was reviewed."
            raise Refusal("git_refused", f"{cause} Have {agent.handle} commit those changes.", altered)
        self._reset(commit)
        return commit

    def is_changed(self, path: str) -> bool:
        """Whether the merge has changed this file of the project's."""
        words = ["diff", "--quiet", self._repository.head, "HEAD", "--", f":(literal){self.project}/{path}"]
        return self._git.attempt(*words).returncode == 1

    def edited_files(self) -> list[str]:
        """The tracked files that differ from the commit."""
        return self._git.names("diff", "--name-only", "-z", "--ignore-submodules=all", "HEAD", "--")
