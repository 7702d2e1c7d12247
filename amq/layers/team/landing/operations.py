"""Land an agent's branch: judge it, merge and check it in a scratch worktree, and only then move the main branch."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import amq
from amq import layer
from amq.layers.team import changes, paths, preparing, squashes, submodules, worktrees
from amq.layers.team.branches import approval, merging, uncommitted
from amq.layers.team.branches.repository import AgentBranch, Repository
from amq.layers.team.landing import checking, main_checkout, sending_back
from amq.layers.team.landing.interruption import MoveRecord
from amq.layers.team.landing.outcome import Outcome, Refusal
from amq.layers.team.landing.scratch import Scratch
from amq.layers.team.launch import consent
from amq.layers.team.upkeep import own_work

_MOST_TRIES = 3


class _Options(NamedTuple):
    prepare: Sequence[str]
    check: Sequence[str]
    timeout: float
    squash: bool
    force: bool
    progress: Callable[[str], None]


@contextmanager
def _own_turn(repository: Repository, progress: Callable[[str], None]) -> Iterator[None]:
    lock = f"{repository.common}/amq-landing/turn"
    if os.environ.get("AMQ_JOB") and f"/{Scratch.FOLDER}/" in f"{os.getcwd()}/":
        raise amq.AmqError("a landing's own check or hook cannot land, since it would wait for itself")
    with ExitStack() as held:
        try:
            held.enter_context(layer.locked(lock, 0))
        except amq.TimedOutError:
            progress("Waiting for another landing to end")
            held.enter_context(layer.locked(lock))
        yield


def _require_a_branch(repository: Repository) -> None:
    """The main checkout must be at rest on a branch that has a commit."""
    if repository.unfinished:
        problem = f"a {repository.unfinished} is in progress in {repository.top}; finish or abort it"
    elif not repository.into:
        problem = f"HEAD is detached in {repository.top}; switch to the branch to land on"
    elif not repository.head:
        problem = f"the branch {repository.into} has no commit yet; make one, or switch to the branch to land on"
    else:
        return
    raise amq.AmqError(f"{problem}, and land again", "checkout_not_ready")


def _agent_at_rest(repository: Repository, handle: str, session: str) -> AgentBranch:
    agent = repository.find(f"{handle}@{session or '/'}")
    if agent.unfinished:
        problem = f"a {agent.unfinished} is in progress in {agent.path}; have {handle} finish or abort it"
    elif not agent.branch:
        problem = f"HEAD is detached in {agent.path}; have {handle} switch to a branch"
    elif not agent.head:
        problem = f"the branch {agent.branch} has no commit yet; have {handle} commit its work"
    elif not repository.fork_point(agent.head):
        problem = f"{agent.branch} shares no history with {repository.into}; switch to the branch that it came from"
    else:
        return agent
    raise amq.AmqError(f"{problem}, and land again", "branch_not_ready")


def _require_all_committed(repository: Repository, agent: AgentBranch) -> None:
    names = uncommitted.paths_in(agent.path, repository.common) if agent.path else []
    if names and agent.session:
        names = own_work.without_copies(worktrees.Worktree(repository.project, agent.session, agent.handle), names)
    if not names:
        return
    step = "Have it commit them, or add --force to land without them."
    if not submodules.recorded(agent.path).keys().isdisjoint(names):  # Committing that would take a change back.
        step += " If a merge has only left a submodule behind, have it run `git submodule update` instead."
    raise Refusal("uncommitted", f"{agent.handle} has not committed {paths.some_of(names, 10)}. {step}")


def _fetch_submodule_commits(
    repository: Repository, agent: AgentBranch, changed: Mapping[str, changes.Change], *, force: bool
) -> list[str]:
    """A commit that the agent has made in a submodule is only in its worktree. Returns the paths of those."""
    wanted = {path: change.new.id for path, change in changed.items() if change.new.is_submodule}
    unpushed = submodules.unpushed(agent.path, wanted) if agent.path else {}
    for path, commit in unpushed.items():
        if not (submodules.copy_commit(agent.path, repository.top, path, commit) or force):
            submodule = paths.some_of([path])
            cause = f"The commit {commit[:8]} of the submodule {submodule} is only in {agent.handle}'s worktree."
            raise Refusal("uncommitted", f"{cause} Have it pushed, or check that submodule out in yours.")
    return list(unpushed)


def _approvers(repository: Repository, agent: AgentBranch, *, force: bool) -> list[str]:
    """Who has approved this commit's content. Work that nobody has reviewed may land too."""
    review = approval.review_of(repository, agent)
    reviewers, step = " and ".join(review.by), "Have it reviewed again, or add --force."
    if review.state == "changes_requested" and not force:
        raise Refusal("changes_requested", f"{reviewers} asked for changes. {step}")
    if review.state == "other_content" and not force:
        cause = f"What {reviewers} approved is not what {agent.branch} would bring."
        raise Refusal("other_content_approved", f"{cause} {step}")
    return list(review.by) if review.state == "approved" else []


def _merged_tree(repository: Repository, agent: AgentBranch) -> tuple[str, list[str]]:
    """The tree that a merge would give, and the files in which it would stop. No checkout is touched."""
    try:
        merge = merging.try_merge(repository.git, repository.head, agent.head)
    except layer.GitError as error:
        raise amq.AmqError(f"Git could not merge {agent.branch} ({error}); mend that, and land again") from None
    return merge.tree, ["a renamed folder"] if merge.conflicts == [merging.SOME_FOLDER] else merge.conflicts


def _merge_and_check(repository: Repository, agent: AgentBranch, tree: str, scratch: Scratch, options: _Options) -> str:
    """Returns the commit that is to land."""
    options.progress(f"Merging {agent.branch} with {repository.into} in a scratch worktree")
    has_hooks = scratch.add(tree)
    if options.check or has_hooks:
        try:
            preparing.make_ready(repository.queue, repository.project, scratch.path, options.prepare, layer.warn)
        except preparing.PrepareFailed as error:
            if not error.failure.has_started:
                raise
            raise Refusal("check_failed", f"On the merged files, {error}.", error.failure.output.strip()) from None
    commit = scratch.merge(agent, tree, squash=options.squash)
    if options.check:
        checking.run(options.check, repository.project, scratch, options.timeout, options.progress)
    return commit


def _try_once(repository: Repository, agent: AgentBranch, options: _Options) -> Outcome | None:
    """None if the main branch has moved meanwhile, so that what was checked is out of date."""
    into = repository.into
    with Scratch(repository) as scratch:
        tree, conflicts = _merged_tree(repository, agent)
        changed = changes.between(repository.git, repository.head, tree)
        if not (changed or conflicts):
            return Outcome(False, into, None, "nothing_to_land", f"{agent.branch} has nothing that {into} lacks.")
        _approvers(repository, agent, force=options.force)
        if conflicts:
            raise Refusal("conflict", f"It conflicts with {into} in {paths.some_of(conflicts, 50)}.")
        main_checkout.require_room(repository, changed)  # It is asked again at the end, but a check takes long.
        unpushed = _fetch_submodule_commits(repository, agent, changed, force=options.force)
        commit = _merge_and_check(repository, agent, tree, scratch, options)
        approvers = _approvers(repository, agent, force=options.force)  # A verdict may have come during the check.
        if options.squash:
            squashes.record(repository.top, commit, agent.head)
        if not main_checkout.fast_forward(repository, commit, agent.name, f"{scratch.folder}/former-hooks"):
            return None
    if any(change.new.is_submodule for change in changed.values()):
        layer.warn("it changes a submodule; run `git submodule update --init --recursive`")
    if unpushed:
        submodules_named = paths.some_of(unpushed, 10)
        layer.warn(f"it needs commits in {submodules_named} that may be on no remote; push those before {into}")
    facts = [
        layer.plural(len(changed), "file"),
        f"approved by {' and '.join(approvers)}" if approvers else "not approved",
        f"{checking.in_words(options.check)} passed" if options.check else "no check",
    ]
    return Outcome(
        True, into, commit, None, f"Landed {agent.branch} on {into}, now at {commit[:8]}: {', '.join(facts)}."
    )


def _land_commit(repository: Repository, agent: AgentBranch, options: _Options) -> Outcome:
    """`agent.head` is what lands, wherever the agent's branch goes meanwhile."""
    into = repository.into
    for _ in range(_MOST_TRIES):
        if outcome := _try_once(repository, agent, options):
            return outcome
        repository = Repository(repository.queue)
        _require_a_branch(repository)
        if repository.into != into:
            cause = f"the checkout was switched from {into} to {repository.into} meanwhile"
            raise amq.AmqError(f"{cause}; switch to the branch to land on, and land again", "checkout_not_ready")
        options.progress(f"{into} has moved meanwhile")
    raise Refusal("branch_moved", f"{into} moved during each of {_MOST_TRIES} tries. Land again when it is at rest.")


def _refused(repository: Repository, agent: AgentBranch, refusal: Refusal, by: str) -> Outcome:
    summary, request = f"{agent.branch} has not landed. {refusal.summary}", None
    is_its_own = by in (agent.handle, agent.name)
    if refusal.reason in ("conflict", "check_failed") and not is_its_own:
        try:
            request = sending_back.send(repository, agent, refusal, by)
            summary += f" {agent.handle} has been asked to mend that, in request {layer.short_id(request)}."
        except amq.AmqError as error:
            summary += f" {agent.handle} could not be told: {error}."
    return Outcome(False, repository.into, None, refusal.reason, summary, refusal.output, request)


def land(
    queue: layer.Queue,
    handle: str,
    *,
    by: str = "user",
    head: str = "",
    check: Sequence[str] | None = None,
    timeout: float = checking.TIMEOUT,
    squash: bool = False,
    force: bool = False,
    progress: Callable[[str], None] = lambda line: None,
) -> Outcome:
    """Bring the branch of an agent of this root into the branch of the main checkout, or change nothing.

    With `head`, the agent's branch must be at that commit. `check` takes the place of the plan's. A request about a
    conflict or a failed check is from `by`, which is a handle of this root or `HANDLE@SESSION`.
    Raises AmqError for what no change to the branch would mend.
    """
    layer.require_git(merging.OLDEST_GIT, "amq land")
    repository = Repository(queue)
    commands = consent.approved_commands(repository.project)
    options = _Options(commands.prepare, check or commands.check, timeout, squash, force, progress)
    with _own_turn(repository, progress):
        _require_a_branch(Repository(queue))
        MoveRecord(repository).undo()
        repository = Repository(queue)  # Another landing, or the Git of a killed one, may have moved the branch.
        agent = _agent_at_rest(repository, handle, queue.session)
        try:
            if head and head != agent.head:
                raise Refusal("branch_moved", f"It has changed since {head[:8]}. Look at it again.")
            if not force:
                _require_all_committed(repository, agent)
            return _land_commit(repository, agent, options)
        except Refusal as refusal:
            return _refused(repository, agent, refusal, by)
