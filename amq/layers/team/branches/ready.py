"""The branches that are ready to land. `status`, the page and the alerts ask at each look, and Git is slow to answer.

So a memo has the last answer, for as long as no ref, worktree, verdict or patch has changed. A landing never uses it.
"""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import amq
from amq import layer
from amq.layers.team import worktrees
from amq.layers.team.branches.repository import UNFINISHED, AgentBranch, Repository

_OF_THE_REPOSITORY = ("config", "packed-refs", "shallow", "info/grafts", "FETCH_HEAD", "worktrees")
_OF_A_CHECKOUT = ("HEAD", "gitdir", "commondir", "config.worktree", *UNFINISHED)


class Ready(NamedTuple):
    """`branches` are approved and have not landed. Each has those who have approved it. `into` is the main branch."""

    into: str
    branches: dict[AgentBranch, Sequence[str]]


def _all_below(folder: str) -> list[str]:
    """The folder itself too, even if it is missing."""
    below = (f"{parent}/{name}" for parent, folders, files in os.walk(folder) for name in (*folders, *files))
    return [folder, *below]


def _deciding_files(repository: Repository) -> list[str]:
    """The files by which Git finds the repository, its branches and its worktrees. Many of them are missing."""
    common, top = repository.common, repository.top
    files = [f"{common}/{name}" for name in _OF_THE_REPOSITORY]
    for refs in ("refs/heads", "logs/refs/heads", "refs/amq", "reftable"):
        files += _all_below(f"{common}/{refs}")
    linked = os.listdir(f"{common}/worktrees") if os.path.isdir(f"{common}/worktrees") else []
    for git_dir in (common, *(f"{common}/worktrees/{name}" for name in linked)):
        files += [f"{git_dir}/{name}" for name in _OF_A_CHECKOUT]
        if git_dir != common:
            files += [f"{worktrees.checkout_of(git_dir)}/.git", f"{git_dir}/reftable"]
    if not os.path.isdir(f"{top}/.git"):
        files.append(f"{top}/.git")
    folder = os.path.realpath(repository.project)
    while folder.startswith(f"{top}/"):  # A repository that is made in between would take the project over.
        files.append(f"{folder}/.git")
        folder = os.path.dirname(folder)
    return files


def _has_its_patch(review: layer.Review) -> bool:
    try:
        return bool(review.patch_path())
    except amq.AmqError:
        return False


def _facts_in_the_queue(queue: layer.Queue, commits: Mapping[str, set[str]]) -> int:
    """A checksum of the verdicts on these branches, and of the agents that have a worktree of the person's making."""
    checkouts = {handle: queue.checkout_of(handle) for handle in queue.roster()}
    installed = [
        (handle, checkout, queue.sessions_of(handle))
        for handle, checkout in checkouts.items()
        if checkout != queue.project_dir
    ]
    by_branch = layer.reviews_of(queue, commits) if commits else {}
    verdicts = [(name, review, _has_its_patch(review)) for name, reviews in by_branch.items() for review in reviews]
    return layer.cache.checksum(ascii((queue.project_dir, installed, verdicts)).encode())


def _remembered(queue: layer.Queue, memo: layer.cache.Memo) -> Ready | None:
    if not (kept := memo.load()):
        return None
    files, stamp, commits, facts, into, branches = kept
    if not layer.cache.holds(stamp, layer.cache.stamp(files)) or facts != _facts_in_the_queue(queue, commits):
        return None
    return Ready(into, {AgentBranch(*fields): approvers for fields, approvers in branches})


def to_land(queue: layer.Queue) -> Ready:
    """Raises AmqError if the repository cannot be read."""
    memo = queue.memo("landings")
    if ready := _remembered(queue, memo):
        return ready
    from amq.layers.team.branches import approval

    began = time.time_ns()
    repository = Repository(queue)
    files = _deciding_files(repository)
    had_before = [file for file in files if os.path.lexists(file)]
    # A branch in the middle of a merge or a rebase is about to change.
    agents = [
        agent for agent in repository.branches() if agent.head not in ("", repository.head) and not agent.unfinished
    ]
    commits = approval.commits_by_name(repository, agents)
    facts = _facts_in_the_queue(queue, commits)
    judged = approval.judge_the_approved(repository, agents)
    ready = Ready(repository.into, {agent: list(one.by) for agent, one in judged.items() if one.state == "approved"})
    stamp = layer.cache.stamp(files, read_at=began)
    # A stamp does not show a file that went while Git was asked.
    if stamp and all(map(os.path.lexists, had_before)) and not any(review.doubt for review in judged.values()):
        branches = [(agent[:], approvers) for agent, approvers in ready.branches.items()]
        memo.save((files, stamp, commits, facts, ready.into, branches))
    return ready
