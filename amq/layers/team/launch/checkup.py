"""What `doctor` says about the plan and the worktrees. It runs no host."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Iterator

import amq
from amq import layer
from amq.layers.team import ignoring, included_files, paths, submodules, worktrees
from amq.layers.team.launch import plan, probes, rules
from amq.layers.team.launch.agent_state import AgentState
from amq.layers.team.upkeep import making
from amq.layers.team.upkeep.record import WorktreeRecord
from amq.layers.team.worktrees import Worktree


def _check_worktrees(project: str) -> dict[str, str]:
    mend = f"cd {shlex.quote(project)} && amq setup -y"
    try:
        for tree in worktrees.present(project):
            if tree.is_sound():
                continue
            if obstacle := tree.obstacle():
                return {"message": obstacle}
            return {"message": f"{tree.path} is not linked to this repository, as after a move or a copy", "fix": mend}
        if ignoring.frozen_lists(project):
            return {"message": "the agents' worktrees have an old copy of your Git ignore list", "fix": mend}
    except layer.GitError as error:
        return {"message": f"the agents' worktrees cannot be checked: {error}"}
    return {}


def _flaws(queue: layer.Queue, team: plan.TeamPlan, tree: Worktree, included: list[str]) -> Iterator[str]:
    """Each has its remedy. What the first launch will supply is no flaw."""
    if tree.session not in queue.sessions():
        path = shlex.quote(tree.path)
        yield f"its session has been removed; take what you need, and delete it with `git worktree remove {path}`"
        return
    if warning := making.hook_warning(tree):
        yield warning
    if team.prepare and (problem := WorktreeRecord.read(tree).prepare_problem):
        yield f"{problem}; `amq launch` tries it again"
    if (branch := layer.Git(tree.path).line("branch", "--show-current")) != tree.branch:
        yield f"it is on {branch or 'no branch'}, so no launch updates it; run `git switch {tree.branch}` there"
    if not AgentState(queue.sibling(tree.session), tree.handle).conversation():
        return
    if empty := submodules.empty(tree.path):
        yield f"the submodule {paths.some_of(empty)} is empty; run `git submodule update --init --recursive` there"
    if lacking := [name for name in included if not os.path.lexists(f"{tree.path}/{name}")]:
        yield f"it lacks {paths.some_of(lacking)} of {included_files.LIST}; its next start copies that, or says why not"


def check_worktrees(queue: layer.Queue) -> dict[str, str] | None:
    """What the sound ones lack. `check` reports the others."""
    project, flaws = queue.project_dir, []
    try:
        if not (trees := [tree for tree in worktrees.present(project) if tree.is_sound()]):
            return None
        team = plan.TeamPlan(project)
        included = included_files.listed(worktrees.top_of(project), queue.base)
        for tree in trees:
            flaws += [f"{tree.handle}@{tree.session}: {flaw}" for flaw in _flaws(queue, team, tree, included)]
    except amq.AmqError as error:
        return {"name": "Worktrees", "status": "warn", "message": f"they cannot be checked: {error}"}
    message = ". ".join(flaws[:20]) or layer.plural(len(trees), "worktree")
    return {"name": "Worktrees", "status": "warn" if flaws else "ok", "message": message}


def check(nearest: Callable[[str], str]) -> dict[str, str] | None:
    if not (path := nearest(plan.FILE)):
        return None
    team_plan = plan.TeamPlan(plan.project_of(path))
    if problems := rules.problems(team_plan):
        file = f"{team_plan.project}/{problems[0].partition(':')[0]}"
        finding = {"status": "error", "message": ". ".join(problems[:20])}
        return {"name": "Team plan", **finding, "fix": layer.edit_command(file)}
    if finding := _check_worktrees(team_plan.project):
        return {"name": "Team plan", "status": "warn", **finding}
    if missing := [f"{a.handle} needs {a.command[0]}" for a in team_plan.agents if not probes.locate(a.command[0])]:
        return {"name": "Team plan", "status": "warn", "message": f"not on PATH, so left out: {', '.join(missing)}"}
    team = ", ".join(f"{agent.handle} ({agent.command[0]})" for agent in team_plan.agents)
    return {"name": "Team plan", "status": "ok", "message": team}
