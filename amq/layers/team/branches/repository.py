"""The project's repository and the agents' branches in it. Nothing here reads the files of a worktree."""

from __future__ import annotations

import os
from typing import NamedTuple

import amq
from amq import layer
from amq.layers.team import paths, squashes, worktrees

_AGENTS_REFS = "refs/heads/amq/"
# What Git keeps in a checkout's Git directory while a command waits to be continued. The first match counts.
UNFINISHED = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "`git am`",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "BISECT_LOG": "bisect",
}


class AgentBranch(NamedTuple):
    """What an agent's worktree has checked out, or its branch `amq/SESSION/HANDLE` if the worktree is missing.

    `branch` is "" if HEAD is detached, `head` if there is no commit yet, and `path` if the worktree is missing.
    `unfinished` names the Git command that is in progress there, such as "rebase".
    """

    handle: str
    session: str
    branch: str
    head: str
    path: str = ""
    unfinished: str = ""

    @property
    def name(self) -> str:
        """As the person types it, from anywhere in the tree."""
        return f"{self.handle}@{self.session or '/'}"


class _Checkout(NamedTuple):
    path: str
    branch: str
    head: str


def _checkouts(git: layer.Git) -> list[_Checkout]:
    checkouts = []
    for entry in git.line("worktree", "list", "--porcelain").strip("\n").split("\n\n"):
        facts = dict(line.partition(" ")[::2] for line in entry.split("\n"))
        head = facts.get("HEAD", "")
        is_unborn = not head.strip("0")
        branch = facts.get("branch", "").removeprefix("refs/heads/")
        checkouts.append(_Checkout(facts.get("worktree", ""), branch, "" if is_unborn else head))
    return checkouts


def _unfinished_in(git_dir: str) -> str:
    return next((command for name, command in UNFINISHED.items() if os.path.lexists(f"{git_dir}/{name}")), "")


def _branch_being_rebased(git_dir: str) -> str:
    for folder in ("rebase-merge", "rebase-apply"):
        name = os.fsdecode(layer.read_file(f"{git_dir}/{folder}/head-name", 8192) or b"").strip()
        if name.startswith("refs/heads/"):
            return name.removeprefix("refs/heads/")
    return ""


class Repository:
    """The repository of a queue's project, as it is when this is made. Raises GitError if there is none.

    `top` is the main checkout, which is the one that holds the project. `into` is its branch, or "" if its HEAD is
    detached. `head` is its commit, or "" before the first. `unfinished` is as in `AgentBranch`. To its `git`, what
    `amq land --squash` has landed looks merged.
    """

    def __init__(self, queue: layer.Queue) -> None:
        self.queue = queue
        self.project, _ = worktrees.around(queue.project_dir)
        self.top = worktrees.top_of(self.project)
        self.git = layer.Git(self.top, env=worktrees.NO_FETCHING | squashes.ENVIRONMENT)
        self.common = worktrees.common_dir(self.top)
        self.into = self.git.line("symbolic-ref", "--quiet", "HEAD", allow=(1,)).removeprefix("refs/heads/")
        self.head = self._commit("HEAD")
        self.unfinished = _unfinished_in(worktrees.git_dir_of(self.top) or self.common)
        self._branches: dict[tuple[str, str], AgentBranch] | None = None
        self._own_commits: dict[str, list[str]] = {}

    def _commit(self, ref: str) -> str:
        return self.git.line("rev-parse", "--quiet", "--verify", f"{ref}^{{commit}}", allow=(1,))

    def _checked_out(self, handle: str, session: str, checkout: _Checkout) -> AgentBranch:
        git_dir = worktrees.git_dir_of(checkout.path)
        branch, head, unfinished = checkout.branch, checkout.head, _unfinished_in(git_dir)
        if unfinished == "rebase" and (rebased := _branch_being_rebased(git_dir)):
            branch, head = rebased, self._commit(f"refs/heads/{rebased}")  # A rebase detaches HEAD until it ends.
        return AgentBranch(handle, session, branch, head, checkout.path, unfinished)

    def _read_branches(self) -> dict[tuple[str, str], AgentBranch]:
        branches = {}
        for line in self.git.line("for-each-ref", "--format=%(objectname) %(refname)", _AGENTS_REFS).splitlines():
            head, _, ref = line.partition(" ")
            session, _, handle = ref.removeprefix(_AGENTS_REFS).partition("/")
            if layer.is_handle(session) and layer.is_handle(handle):
                branches[handle, session] = AgentBranch(handle, session, ref.removeprefix("refs/heads/"), head)
        own_folder, made_by_the_person = f"{os.path.realpath(self.project)}/{worktrees.FOLDER}", []
        for checkout in _checkouts(self.git):
            if paths.same(checkout.path, self.top) or not worktrees.belongs_to(checkout.path, self.common):
                continue
            folder, session, handle = f"//{checkout.path}".rsplit("/", 2)
            if not paths.same(folder.removeprefix("//"), own_folder):
                made_by_the_person.append(checkout)
            elif layer.is_handle(session) and layer.is_handle(handle):
                branches[handle, session] = self._checked_out(handle, session, checkout)
        return self._installed_in(made_by_the_person) | branches

    def _installed_in(self, checkouts: list[_Checkout]) -> dict[tuple[str, str], AgentBranch]:
        """The agents to which `amq install` has given one of these worktrees."""
        branches = {}
        for handle in self.queue.roster() if checkouts else []:
            recorded = self.queue.checkout_of(handle)
            for checkout in checkouts:
                if paths.same(checkout.path, recorded):
                    session = next(iter(self.queue.sessions_of(handle)), "")
                    branches[handle, session] = self._checked_out(handle, session, checkout)
        return branches

    def branches(self) -> list[AgentBranch]:
        """Those of all sessions, in the order of their names."""
        if self._branches is None:
            self._branches = self._read_branches()
        return sorted(self._branches.values(), key=lambda agent: (agent.session, agent.handle))

    def branch_of(self, handle: str, session: str) -> AgentBranch | None:
        return next((agent for agent in self.branches() if (agent.handle, agent.session) == (handle, session)), None)

    def find(self, typed: str, cwd: str = "") -> AgentBranch:
        """The branch that `coder` or `coder@qa` means to a caller in the directory `cwd`. Raises AmqError if none.

        A plain handle means the agent in the caller's session, or in the session whose worktree the caller is in.
        From elsewhere it means the only one of that name that has a branch, or else the only one that runs.
        """
        handle, session = layer.split_address(typed)
        if session is None:
            session = self.queue.session or worktrees.around(cwd)[1] or None
        namesakes = [agent for agent in self.branches() if agent.handle == handle and session in (None, agent.session)]
        if not namesakes:
            raise amq.NotFoundError(f"{typed.strip()} has no worktree and no branch; {self._who_has_one()}")
        if len(namesakes) == 1:
            return namesakes[0]
        running = [agent for agent in namesakes if agent.session in self.queue.sessions_of(handle)]
        if len(running) == 1:
            return running[0]
        names = " or ".join(agent.name for agent in namesakes)
        raise amq.UsageError(f"{handle} has a branch in several sessions; name {names}")

    def _who_has_one(self) -> str:
        if names := [agent.name for agent in self.branches()]:
            return f"name one of {', '.join(names)}"
        return "`amq setup --worktrees` gives each agent its own"

    def distance(self, commit: str) -> tuple[int, int]:
        """How many commits it has that the main checkout lacks, and how many of the main checkout's it lacks."""
        if not self.head:
            return int(self.git.line("rev-list", "--count", commit, "--")), 0
        ahead, behind = self.git.line("rev-list", "--left-right", "--count", f"{commit}...{self.head}", "--").split()
        return int(ahead), int(behind)

    def fork_point(self, commit: str) -> str:
        """The last commit that it shares with the main checkout, or ""."""
        return self.git.line("merge-base", self.head, commit, allow=(1,)) if self.head and commit else ""

    def own_commits(self, commit: str) -> list[str]:
        """Those of its history that the main checkout lacks."""
        if commit in ("", self.head):
            return []
        if commit not in self._own_commits:
            others = [f"^{self.head}"] if self.head else []
            self._own_commits[commit] = self.git.line("rev-list", commit, *others, "--").split()
        return self._own_commits[commit]
