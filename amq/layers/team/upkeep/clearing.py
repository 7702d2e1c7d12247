"""What `session remove` and `install --remove` do about the agents' worktrees and branches."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Sequence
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
    """What keeps even a clean and merged one from being deleted, with the way on. Or ""."""
    if tree.has_files() and not tree.is_sound():
        return tree.obstacle() or "it is not linked to this repository; `amq setup -y` links it"
    if obstacle := not tree.has_files() and tree.obstacle():
        return obstacle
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


def _why_it_stays(queue: layer.Queue, tree: Worktree) -> str:
    """With the way on. "" if it can go."""
    git = f"git -C {shlex.quote(tree.project)}" if not paths.same(os.getcwd(), tree.project) else "git"
    path = shlex.quote(os.path.relpath(tree.path, tree.project))
    discard = [f"{git} worktree remove --force {path}"] if tree.git_dir() else []
    discard += [f"{git} branch -D {tree.branch}"] if tree.has_branch() else []
    try:
        repository = Repository(queue)
        if hindrance := _hindrance(queue, repository, tree):
            return f"{hindrance} first. To delete it then: {' && '.join(discard)}" if discard else hindrance
        work = OwnWork.of(repository, tree)
    except amq.AmqError as error:
        return f"amq cannot tell what it holds: {error}"
    if not work.reasons:
        return ""
    merge = f"commit it on its branch and run `{git} merge {tree.branch}`"
    return f"it has {' and '.join(work.reasons)}. To keep that, {merge}. To delete it: {' && '.join(discard)}"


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


def _remove_settings(tree: Worktree, installation: layer.Installation, host: str) -> str:
    installation.remove()
    ignoring.forget_copies(tree, installation.files())
    if installation.is_there():
        raise amq.AmqError(
            f"Git tracks the settings of {host} there; commit their removal, and merge it into that branch"
        )
    return f"Took amq out of the settings of {host} in {os.path.relpath(tree.path, tree.project)}."


def _settings(call: layer.Call, tree: Worktree, hosts: Sequence[str], team: TeamPlan) -> Iterator[layer.Leftover]:
    """An agent's copy of them is in the directory where it works."""
    places = {tree.place_of("."), *(tree.place_of(agent.cwd) for agent in team.agents if agent.handle == tree.handle)}
    for place in sorted(place for place in places if os.path.isdir(place) and paths.is_within(place, tree.path)):
        for host in hosts:
            installation = layer.Installation(call, host, place)
            if installation.is_removable():
                text = f"Take amq out of the settings of {host} in {os.path.relpath(place, tree.project)}."
                yield layer.Leftover(place, text, partial(_remove_settings, tree, installation, host))


def _remove_old_entry(project: str) -> str:
    restore_ignore_list(project)
    return "Took amq's entry out of .git/config."


def of_install(queue: layer.Queue, call: layer.Call, hosts: Sequence[str]) -> list[layer.Leftover]:
    """The worktrees of these hosts' agents go, and with the last host all do. The others lose these hosts' settings."""
    project = queue.project_dir
    if worktrees.around(call.cwd)[1] or not os.path.isdir(f"{project}/.amq"):
        return []  # In a worktree, the removal is of that one's settings alone.
    team = TeamPlan(project)
    host_of = {agent.handle: agent.host.name for agent in team.agents if agent.host}
    others = (host.name for host in layer.hosts() if host.can_install and host.name not in hosts)
    is_last = not any(layer.Installation(call, host, project).is_removable() for host in others)
    leftovers = []
    if ignoring.frozen_lists(project):
        text = "Take amq's entry out of .git/config."
        leftovers.append(
            layer.Leftover(f"{worktrees.common_dir(project)}/config", text, partial(_remove_old_entry, project))
        )
    for tree in _trees(queue):
        if tree.is_sound():
            leftovers += _settings(call, tree, hosts, team)
        if is_last or host_of.get(tree.handle) in hosts:
            leftovers.append(_leftover(queue, tree))
    return leftovers
