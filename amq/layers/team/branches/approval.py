"""Whether an agent's branch is approved: whether a reviewer has approved exactly what it would bring to main."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import amq
from amq import layer
from amq.layers.team.branches import authorship
from amq.layers.team.branches.merging import TrialMerges, trial_merges
from amq.layers.team.branches.repository import AgentBranch, Repository


class BranchReview(NamedTuple):
    """`by` has the reviewers behind the `state`. `doubt` says why an approval could not be checked, if one could not.

    A request for changes outweighs any approval, until its reviewer gives another verdict.
    """

    state: Literal["approved", "changes_requested", "other_content", "unreviewed"]
    by: Sequence[str] = ()
    doubt: str = ""


def _handles(reviews: Iterable[layer.Review]) -> list[str]:
    return sorted({review.by.handle for review in reviews})


def _is_by_the_owner(review: layer.Review, agent: AgentBranch, repository: Repository) -> bool:
    """A namesake in another session is someone else only if it has a branch of its own."""
    reviewer = review.by
    if reviewer.project or reviewer.handle != agent.handle:
        return False
    return reviewer.session == agent.session or not repository.branch_of(reviewer.handle, reviewer.session)


def _is_by_an_author(review: layer.Review, agent: AgentBranch, repository: Repository) -> bool:
    """Whether the branch has taken over a commit that the reviewer made on its own."""
    reviewers = None if review.by.project else repository.branch_of(review.by.handle, review.by.session)
    return bool(reviewers and authorship.has_work_of(repository, agent.head, reviewers))


def _name(agent: AgentBranch) -> str:
    """A detached HEAD gets a name that no branch can have."""
    return agent.branch or f"HEAD of {agent.name}"


def commits_by_name(repository: Repository, agents: Sequence[AgentBranch]) -> dict[str, set[str]]:
    """The branches, as `layer.reviews_of` takes them."""
    return {_name(agent): set(repository.own_commits(agent.head)) for agent in agents}


def reviews_of(repository: Repository, agents: Sequence[AgentBranch]) -> dict[AgentBranch, list[layer.Review]]:
    """The verdicts that bear on each branch, less its owner's, who may have had a teammate send the patch."""
    by_name = layer.reviews_of(repository.queue, commits_by_name(repository, agents))
    return {
        agent: [review for review in by_name[_name(agent)] if not _is_by_the_owner(review, agent, repository)]
        for agent in agents
    }


def _time_of_landed_work(repository: Repository, agent: AgentBranch) -> int:
    """When the commit was made that `amq land` last brought in for this agent, in seconds since 1970. 0 if none."""
    if not (repository.into and repository.head):
        return 0
    search = ("--walk-reflogs", "--fixed-strings", f"--grep-reflog=amq land {agent.name}:", "--max-count=1")
    entry = repository.git.line("log", *search, "--date=unix", "--format=%H %gd", f"refs/heads/{repository.into}", "--")
    if not entry:
        return 0
    landing, selector = entry.split()
    landed_at = int(selector.rpartition("@{")[2].removesuffix("}"))
    # The agent's commit is the second parent of a merge or a squash, and after a fast-forward the landing itself.
    commit = repository.git.line("rev-parse", "--quiet", "--verify", f"{landing}^2", allow=(1,)) or landing
    made_at = int(repository.git.line("log", "-1", "--format=%ct", commit, "--") or 0)
    return min(made_at, landed_at)  # An agent can give its commit any date.


def _without_earlier_rounds(reviews: Sequence[layer.Review], landed_work_at: int) -> list[layer.Review]:
    """A patch that is older than work which has landed was a draft of that, even if it was rewritten afterwards."""
    earliest = landed_work_at * 10**9
    return [review for review in reviews if (layer.parse_time(review.sent_at) or earliest) >= earliest]


def _is_spent(review: layer.Review, merges: TrialMerges) -> bool:
    """Whether the patch has landed, so that its verdict says nothing of the agent's next piece of work."""
    if merges.knows(review.head):
        return merges.has_landed(review.head)
    try:
        commit = merges.commit_of(review.patch_path(), review.base) if merges.knows(review.base) else ""
    except layer.GitError:
        raise
    except amq.AmqError:
        return False  # The patch has gone, so nothing shows that it has landed.
    return bool(commit) and merges.has_landed(commit)


def judge(
    repository: Repository, merges: TrialMerges, agent: AgentBranch, reviews: Sequence[layer.Review]
) -> BranchReview:
    """What these verdicts say of the commit `agent.head`. Raises GitError if Git cannot tell."""
    commit = agent.head
    if reviews:
        reviews = _without_earlier_rounds(reviews, _time_of_landed_work(repository, agent))
    objections = [review for review in reviews if review.verdict != "approved" and not _is_spent(review, merges)]
    if objections:
        return BranchReview("changes_requested", _handles(objections))
    approvals = [review for review in reviews if review.verdict == "approved"]
    if not (approvals and commit and repository.head) or merges.has_landed(commit):
        return BranchReview("unreviewed")
    covering, doubt = [], ""
    for review in approvals:
        try:
            if layer.patch_covers(review.patch_path(), review.base, repository.top, commit, repository.head):
                covering.append(review)
        except amq.AmqError as error:
            doubt = str(error)
    if covering:
        independent = [review for review in covering if not _is_by_an_author(review, agent, repository)]
        return BranchReview("approved", _handles(independent)) if independent else BranchReview("unreviewed")
    if outdated := [review for review in approvals if not _is_spent(review, merges)]:
        return BranchReview("other_content", _handles(outdated), doubt)
    return BranchReview("unreviewed")


def review_of(repository: Repository, agent: AgentBranch) -> BranchReview:
    """Of the commit `agent.head`, against `repository.head`. It reads no file of a worktree."""
    if not (reviews := reviews_of(repository, [agent])[agent]):
        return BranchReview("unreviewed")
    with trial_merges(repository) as merges:
        return judge(repository, merges, agent, reviews)


def judge_the_approved(repository: Repository, agents: Sequence[AgentBranch]) -> dict[AgentBranch, BranchReview]:
    """Of those branches on which some reviewer's verdict is an approval."""
    approved = {
        agent: reviews
        for agent, reviews in reviews_of(repository, agents).items()
        if any(review.verdict == "approved" for review in reviews)
    }
    if not approved:
        return {}
    with trial_merges(repository) as merges:
        return {agent: judge(repository, merges, agent, reviews) for agent, reviews in approved.items()}
