"""An agent's work: its branch, what is not committed, what it conflicts with, and who has approved it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, NamedTuple

import amq
from amq import layer
from amq.layers.team.branches import approval, uncommitted
from amq.layers.team.branches.approval import BranchReview
from amq.layers.team.branches.merging import TrialMerges, trial_merges
from amq.layers.team.branches.repository import AgentBranch, Repository


class Conflict(NamedTuple):
    """`branch` is the other side, or its commit if it has no branch. `handle` is its agent, or "" for main."""

    branch: str
    handle: str
    files: list[str]


@dataclass
class Work:
    """`into` is the main checkout's branch. What could not be found out is None, and `problems` says why.

    `has_landed` is true if the main branch has all its committed changes, though perhaps by other commits.
    """

    agent: AgentBranch
    into: str
    ahead: int | None = None
    behind: int | None = None
    has_landed: bool = False
    uncommitted: list[str] | None = None
    conflicts: list[Conflict] | None = None
    review: BranchReview | None = None
    problems: list[str] = field(default_factory=list)

    @property
    def approved_by(self) -> list[str]:
        return list(self.review.by) if self.review and self.review.state == "approved" else []

    def to_json(self) -> dict[str, Any]:
        conflicts = [
            {"with": conflict.branch, "handle": conflict.handle or None, "files": conflict.files}
            for conflict in self.conflicts or ()
        ]
        return {
            "branch": self.agent.branch or None,
            "head": self.agent.head or None,
            "ahead": self.ahead,
            "behind": self.behind,
            "uncommitted": self.uncommitted,
            "conflicts": None if self.conflicts is None else conflicts,
            "approved_by": self.approved_by,
            "review": {"state": self.review.state, "by": list(self.review.by)} if self.review else None,
            "into": self.into or None,
            "worktree": self.agent.path or None,
            "in_progress": self.agent.unfinished or None,
            "problems": self.problems,
        }


@contextmanager
def _noting_failure(*works: Work) -> Iterator[None]:
    """One part that cannot be read must not hide the others."""
    try:
        yield
    except amq.AmqError as error:
        for work in works:
            if str(error) not in work.problems:
                work.problems.append(str(error))


def _read_uncommitted(work: Work, repository: Repository) -> None:
    if work.agent.path:
        with _noting_failure(work):
            work.uncommitted = uncommitted.paths_in(work.agent.path, repository.common)


def _compare_with_main(work: Work, repository: Repository, merges: TrialMerges) -> None:
    if not (head := work.agent.head):
        work.conflicts = []
        return
    with _noting_failure(work):
        work.ahead, work.behind = repository.distance(head)
        files: list[str] = []
        if work.ahead and work.behind:
            tree, files = merges.merge(repository.head, head)
            # What was squashed by hand conflicts with later changes to its lines, although it has landed.
            work.has_landed = merges.has_landed(head) if files else tree == merges.main_tree
        is_in_conflict = files and not work.has_landed
        work.conflicts = [Conflict(repository.into or repository.head, "", files)] if is_in_conflict else []


def _read_review(work: Work, repository: Repository, merges: TrialMerges, reviews: list[layer.Review]) -> None:
    with _noting_failure(work):
        work.review = approval.judge(repository, merges, work.agent, reviews)
        if work.review.doubt:
            work.problems.append(work.review.doubt)


def _conflicts_between(one: Work, other: Work, merges: TrialMerges) -> list[str] | None:
    """A branch that is more up to date also has the main branch's changes. A conflict with those is not its own."""
    with _noting_failure(one, other):
        files = merges.merge(one.agent.head, other.agent.head).conflicts
        for work, teammate in ((one, other), (other, one)):
            with_main = {name for conflict in work.conflicts or () for name in conflict.files}
            if files and with_main:
                inherited = with_main.difference(merges.files_of(teammate.agent.head))
                files = [name for name in files if name not in inherited]
        return files
    return None


def _note_conflict(work: Work, teammate: AgentBranch, files: list[str] | None) -> None:
    if files is None:
        work.conflicts = None
    elif files and work.conflicts is not None:
        work.conflicts.append(Conflict(teammate.branch or teammate.head, teammate.handle, files))


def of_agents(repository: Repository, agents: Sequence[AgentBranch]) -> list[Work]:
    """The work of each. Its teammates are the agents of its session. Git is run for several at once."""
    sessions = {agent.session for agent in agents}
    teammates = [agent for agent in repository.branches() if agent.session in sessions]
    works = {agent: Work(agent, repository.into) for agent in (*teammates, *agents)}
    with trial_merges(repository) as merges, ThreadPoolExecutor(os.cpu_count()) as pool:
        comparisons = [pool.submit(_compare_with_main, work, repository, merges) for work in works.values()]
        tasks = [pool.submit(_read_uncommitted, works[agent], repository) for agent in agents]
        for agent, reviews in approval.reviews_of(repository, agents).items():
            tasks.append(pool.submit(_read_review, works[agent], repository, merges, reviews))
        for comparison in comparisons:
            comparison.result()
        unlanded = [work for work in works.values() if work.ahead and not work.has_landed]
        pairs = [
            (one, other)
            for one, other in combinations(unlanded, 2)
            if one.agent.session == other.agent.session and (one.agent in agents or other.agent in agents)
        ]
        between = [pool.submit(_conflicts_between, one, other, merges) for one, other in pairs]
        found = [trial.result() for trial in between]  # All of them, before any conflict that they read is added to.
        for (one, other), files in zip(pairs, found, strict=True):
            _note_conflict(one, other.agent, files)
            _note_conflict(other, one.agent, files)
        for task in tasks:
            task.result()
    return [works[agent] for agent in agents]
