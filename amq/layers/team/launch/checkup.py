"""What `doctor` says about the plan. It runs no host."""

from __future__ import annotations

import shlex
from collections.abc import Callable

from amq import layer
from amq.layers.team import ignoring, worktrees
from amq.layers.team.launch import plan, probes, rules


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


def check(nearest: Callable[[str], str]) -> dict[str, str] | None:
    if not (path := nearest(plan.FILE)):
        return None
    team_plan = plan.TeamPlan(plan.project_of(path))
    if problems := rules.problems(team_plan):
        file = f"{team_plan.project}/{problems[0].partition(':')[0]}"
        finding = {"status": "error", "message": ". ".join(problems[:20])}
        return {"name": "Team plan", **finding, "fix": f"${{EDITOR:-vi}} {shlex.quote(file)}"}
    if finding := _check_worktrees(team_plan.project):
        return {"name": "Team plan", "status": "warn", **finding}
    if missing := [f"{a.handle} needs {a.command[0]}" for a in team_plan.agents if not probes.locate(a.command[0])]:
        return {"name": "Team plan", "status": "warn", "message": f"not on PATH, so left out: {', '.join(missing)}"}
    team = ", ".join(f"{agent.handle} ({agent.command[0]})" for agent in team_plan.agents)
    return {"name": "Team plan", "status": "ok", "message": team}
