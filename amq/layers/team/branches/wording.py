"""An agent's branch and work in words, for `peek`, the page and the brief."""

from __future__ import annotations

from typing import TYPE_CHECKING

from amq.layers.team import paths

if TYPE_CHECKING:
    from amq.layers.team.branches.repository import AgentBranch
    from amq.layers.team.branches.work import Work

_SHORT_ID = 8
MAIN_CHECKOUT = "the main checkout"  # In place of its branch, if it has none.


def place(agent: AgentBranch) -> str:
    """Its branch, or that it has none."""
    return agent.branch or f"no branch (detached at {agent.head[:_SHORT_ID]})"


def distance(ahead: int, behind: int, into: str) -> str:
    main = into or MAIN_CHECKOUT
    if ahead and behind:
        return f"{ahead:,} ahead of {main} and {behind:,} behind"
    if ahead:
        return f"{ahead:,} ahead of {main}"
    return f"{behind:,} behind {main}" if behind else f"level with {main}"


def _summary(work: Work) -> str:
    parts = [place(work.agent)]
    if not work.agent.head:
        parts.append("no commit yet")
    elif work.ahead is not None and work.behind is not None:
        parts.append(distance(work.ahead, work.behind, work.into))
    if work.has_landed:
        parts.append("but its changes have landed")
    return ", ".join(parts)


def _review(work: Work) -> str:
    if not work.review:
        return ""
    reviewers = ", ".join(work.review.by)
    return {
        "approved": f"Approved by {reviewers}. To land it: amq land {work.agent.name}",
        "changes_requested": f"Changes requested by {reviewers}",
        "other_content": f"Not approved as it is: {reviewers} approved other content",
        "unreviewed": "",
    }[work.review.state]


def lines(work: Work) -> list[str]:
    """The branch, and then only what there is to say. They have names that agents chose, so escape them."""
    said = [_summary(work)]
    if not work.agent.path:
        said.append("Its worktree is missing, or cut off from this repository; `amq launch` mends that")
    if work.agent.unfinished:
        said.append(f"A {work.agent.unfinished} is in progress")
    if work.uncommitted:
        said.append(f"Not committed: {paths.some_of(work.uncommitted)}")
    for conflict in work.conflicts or ():
        other = conflict.handle or work.into or MAIN_CHECKOUT
        said.append(f"Conflicts with {other}: {paths.some_of(conflict.files)}")
    if review := _review(work):
        said.append(review)
    return said + [f"Not known: {problem}" for problem in work.problems]
