"""Before a launch starts an agent: make its worktree, bring it up to date, and give it what it needs."""

from __future__ import annotations

import os
import shlex

import amq
from amq import layer
from amq.layers.team import paths, preparing
from amq.layers.team.branches.repository import Repository
from amq.layers.team.launch.launching import Launch
from amq.layers.team.launch.members import Member
from amq.layers.team.upkeep import making, updating
from amq.layers.team.upkeep.record import WorktreeRecord
from amq.layers.team.worktrees import Worktree

_SHOWN_LINES = 10


def _fill(call: layer.Call, launch: Launch, tree: Worktree, timeout: float) -> None:
    """`prepare` runs until it has succeeded once, and again when the plan names another."""
    record = WorktreeRecord.read(tree)
    prepare = [] if launch.team.prepare == record.prepared_by else launch.team.prepare

    def note(problem: str) -> None:
        record.prepare_problem = problem and f"`{shlex.join(prepare)}` {problem}"
        record.prepared_by = [] if problem else prepare
        record.write(tree)

    def warn(problem: str) -> None:
        layer.warn(f"in {tree.handle}'s worktree, {problem}")

    if prepare:
        call.hint(f"Preparing {tree.handle}'s worktree: {shlex.join(prepare)}")
        note("was interrupted")
    try:
        preparing.make_ready(launch.queue, tree.project, tree.path, prepare, warn, timeout)
    except preparing.PrepareFailed as error:
        note(error.failure.in_one_line())
        if not call.json:
            for line in error.failure.output.splitlines()[-_SHOWN_LINES:]:
                layer.tell(f"  {line}")
        step = "mend that, and `amq launch` tries it again"
        raise amq.AmqError(f"the plan's prepare command {record.prepare_problem}; {step}") from None
    if prepare:
        note("")


def make_ready(call: layer.Call, launch: Launch, member: Member, timeout: float) -> None:
    """For an agent that is about to start, under a plan that has consent."""
    if not (tree := member.worktree):
        return
    is_new = making.make(tree)
    try:
        member.update = updating.update(Repository(launch.queue), tree)
    except layer.GitError as error:
        member.update = updating.Update(held_by=f"amq cannot tell what it holds: {error}", has_own_work=True)
    # The hook may run the worktree's files, so it is not tried again among an agent's changes.
    if WorktreeRecord.read(tree).hook_problem and (is_new or not member.update.has_own_work):
        making.run_hook(tree)
    if warning := making.hook_warning(tree):
        layer.warn(warning)
    if not paths.is_within(member.directory, tree.path):
        raise amq.AmqError(f"a symlink leads {member.directory} out of the worktree; remove that link")
    _fill(call, launch, tree, timeout)
    os.makedirs(member.directory, exist_ok=True)  # Git has no empty or untracked ones.


def measure_running(launch: Launch) -> None:
    """Note how far behind the running agents are. Their worktrees are not touched, and not scanned."""
    running = [member for member in launch.members if member.is_running and member.worktree]
    if not running:
        return
    try:
        repository = Repository(launch.queue)
        for member in running:
            agent = repository.branch_of(member.handle, launch.queue.session)
            if agent and agent.head and (behind := repository.distance(agent.head)[1]):
                member.update = updating.Update(behind=behind, held_by="its agent is running")
    except layer.GitError as error:
        layer.warn(f"amq cannot tell how far behind the worktrees are: {error}")


def in_words(update: updating.Update) -> str:
    """What the person should know of a worktree, or ""."""
    if update.has_moved:
        return "Its worktree has moved to your HEAD."
    if update.behind:
        return f"Its worktree stays {layer.plural(update.behind, 'commit')} behind your HEAD: {update.held_by}."
    return f"Its worktree stays as it is: {update.held_by}." if update.held_by else ""
