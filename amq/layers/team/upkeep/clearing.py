"""What `session remove` and `install --remove` do about the agents' worktrees and branches."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import amq
from amq import layer
from amq.layers.team import ignoring, paths, worktrees
from amq.layers.team.branches.repository import Repository
from amq.layers.team.command_context import restore_ignore_list
from amq.layers.team.launch.agent_state import AgentState
from amq.layers.team.launch.plan import TeamPlan
from amq.layers.team.upkeep import commits, own_work, record
from amq.layers.team.upkeep.own_work import OwnWork
from amq.layers.team.worktrees import Worktree

_FOR_A_LAUNCH = 120


def _trees(queue: layer.Queue) -> list[Worktree]:
    """Those of all sessions, also where only the branch is left."""
    project, _ = worktrees.around(queue.project_dir)
    if not (os.path.isdir(f"{project}/.amq") and worktrees.common_dir(project)):
        return []
    names = {(tree.session, tree.handle) for tree in worktrees.present(project)}
    names |= {(agent.session, agent.handle) for agent in Repository(queue).branches() if not agent.path}
    return [Worktree(project, session, handle) for session, handle in sorted(names)]


def _is_running(queue: layer.Queue, tree: Worktree) -> bool:
    if tree.session not in queue.sessions():
        return False
    return AgentState(queue.sibling(tree.session), tree.handle).is_running()


def _hindrance(queue: layer.Queue, repository: Repository, tree: Worktree) -> str:
    """What keeps even a clean and merged one from being deleted, and what to do about it. Or ""."""
    if _is_running(queue, tree):
        return f"{tree.handle} runs there; end it with `amq stop {tree.handle}@{tree.session}`"
    if names := own_work.programs_in(tree):
        return f"it is in use by {', '.join(names)}; end that"
    if paths.is_within(os.getcwd(), tree.path):
        return "this command runs in it; leave it"
    if (git_dir := tree.git_dir()) and os.path.lexists(f"{git_dir}/locked"):
        return f"it is locked; unlock it with `git worktree unlock {shlex.quote(tree.path)}`"
    for line in repository.git.line("worktree", "list", "--porcelain").splitlines():
        if line.startswith(f"worktree {os.path.realpath(tree.path)}/"):
            return f"it holds the {line}; remove that one"
    if names := commits.unshared_submodules(tree, repository.top):
        return f"its submodule {paths.some_of(names)} has commits that exist nowhere else; push them"
    return ""


def _commands_to_delete(tree: Worktree) -> str:
    git = "git" if paths.same(os.getcwd(), tree.project) else f"git -C {shlex.quote(tree.project)}"
    commands = []
    if tree.git_dir():
        commands.append(f"{git} worktree remove --force {shlex.quote(os.path.relpath(tree.path, tree.project))}")
    if tree.has_branch():
        commands.append(f"{git} branch -D {tree.branch}")
    return " && ".join(commands)


def _why_it_stays(queue: layer.Queue, tree: Worktree) -> str:
    """With the way on. "" if it can go."""
    try:
        if not tree.is_sound() and (tree.has_files() or tree.obstacle()):
            return tree.obstacle() or "it is not linked to this repository; `amq setup -y` links it"
        repository = Repository(queue)
        hindrance, work = _hindrance(queue, repository, tree), OwnWork.of(repository, tree)
    except amq.AmqError as error:
        return f"amq cannot tell what it holds: {error}"
    reasons = [hindrance] if hindrance else []
    if work.reasons:
        reasons.append(f"it has {' and '.join(work.reasons)}; commit and merge what you want to keep")
    return f"{'. Also, '.join(reasons)}. Then delete it: {_commands_to_delete(tree)}" if reasons else ""


def _name(tree: Worktree) -> str:
    if not tree.has_files():
        return f"the branch {tree.branch}"
    return f"the worktree {os.path.relpath(tree.path, tree.project)} and its branch"


def _delete(queue: layer.Queue, tree: Worktree) -> str:
    git, name = layer.Git(tree.project), _name(tree)
    with layer.locked(f"{tree.project}/.amq", _FOR_A_LAUNCH):
        if reason := _why_it_stays(queue, tree):  # The person's answer may have taken a while.
            raise amq.AmqError(reason)
        has_kept = commits.keep(tree, commits.all_visited(tree))
        tree.remove()
        if tree.has_branch():
            git.output("branch", "--quiet", "-D", tree.branch)
        record.forget(tree)
        with suppress(OSError):  # It has other worktrees.
            os.rmdir(os.path.dirname(tree.path))
        ignoring.remove_empty_folder(tree.project)
    kept = f" Commits that no branch has are kept under {commits.KEPT}/{tree.session}/{tree.handle}."
    return f"Deleted {name}." + (kept if has_kept else "")


def _leftover(queue: layer.Queue, tree: Worktree) -> layer.Leftover:
    if reason := _why_it_stays(queue, tree):
        return layer.Leftover(tree.path, f"Keeping {_name(tree)}: {reason}")
    return layer.Leftover(tree.path, f"Delete {_name(tree)}: clean and merged.", partial(_delete, queue, tree))


def of_session(queue: layer.Queue, session: str) -> list[layer.Leftover]:
    return [_leftover(queue, tree) for tree in _trees(queue) if tree.session == session]


def _settings(call: layer.Call, tree: Worktree, hosts: Sequence[str], *, spare_tracked: bool) -> list[layer.Leftover]:
    """For a worktree that stays."""
    place = tree.place_of(".")
    if not (tree.is_sound() and os.path.isdir(place) and paths.is_within(place, tree.path)):
        return []
    installations = [layer.Installation(call, host, place) for host in hosts]
    where = f"out of the hosts' settings in {os.path.relpath(tree.path, tree.project)}"

    def remove() -> str:
        for installation in installations:
            installation.remove(spare_tracked=spare_tracked)
            ignoring.forget_copies(tree, installation.files())
        return f"Took amq {where}."

    try:
        if not any(installation.is_removable(spare_tracked=spare_tracked) for installation in installations):
            return []
    except amq.AmqError as error:  # An agent may have broken a file there, which must not stop the rest.
        return [layer.Leftover(place, f"Cannot take amq {where}: {error}")]
    return [layer.Leftover(place, f"Take amq {where}.", remove)]


def _is_installed(call: layer.Call, host: layer.Host, project: str) -> bool:
    try:
        return host.can_install and layer.Installation(call, host.name, project).is_there()
    except amq.AmqError:
        return True  # Its settings are broken, so its agents' worktrees are left alone.


def _remove_old_entry(project: str) -> str:
    restore_ignore_list(project)
    return "Took amq's entry out of .git/config."


def _refs_that_stay(project: str) -> list[layer.Leftover]:
    """They may be all that leads to some commits, so only the person can let them go."""
    common = worktrees.common_dir(project)
    if not (common and layer.Git(project).line("for-each-ref", "--count=1", "refs/amq")):
        return []
    command = "git for-each-ref --format='delete %(refname)' refs/amq | git update-ref --stdin"
    text = f"Keeping the refs under refs/amq, which hold squashed or amended commits. To delete them: {command}"
    return [layer.Leftover(f"{common}/refs/amq", text)]


def of_install(queue: layer.Queue, call: layer.Call, hosts: Sequence[str]) -> list[layer.Leftover]:
    """The worktrees of these hosts' agents go, and with the last host all do. The others lose these hosts' settings."""
    project = queue.project_dir
    if worktrees.around(call.cwd)[1] or not os.path.isdir(f"{project}/.amq"):
        return []  # In a worktree, the removal is of that one's settings alone.
    planned = {agent.handle: agent for agent in TeamPlan(project).agents}
    is_last = not any(_is_installed(call, host, project) for host in layer.hosts() if host.name not in hosts)
    leftovers = []
    if ignoring.frozen_lists(project):
        config = f"{worktrees.common_dir(project)}/config"
        remove = partial(_remove_old_entry, project)
        leftovers.append(layer.Leftover(config, "Take amq's entry out of .git/config.", remove))
    for tree in _trees(queue):
        agent = planned.get(tree.handle)
        is_meant = is_last or bool(agent and agent.host and agent.host.name in hosts)
        own = [_leftover(queue, tree)] if is_meant else []
        if not any(leftover.remove for leftover in own):
            # An agent that works on would find an edit of a tracked file among its own uncommitted work.
            own += _settings(call, tree, hosts, spare_tracked=not is_meant)
        leftovers += own
    return leftovers + (_refs_that_stay(project) if is_last else [])
