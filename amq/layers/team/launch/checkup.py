"""What `doctor` says about the plan. It runs no host."""

from __future__ import annotations

import shlex
from collections.abc import Callable

from amq.layers.team.launch import plan, probes, rules


def check(nearest: Callable[[str], str]) -> dict[str, str] | None:
    if not (path := nearest(plan.FILE)):
        return None
    found = plan.Plan(plan.project_of(path))
    if problems := rules.problems(found):
        file = f"{found.project}/{problems[0].partition(':')[0]}"
        finding = {"status": "error", "message": ". ".join(problems[:20])}
        return {"name": "Team plan", **finding, "fix": f"${{EDITOR:-vi}} {shlex.quote(file)}"}
    if missing := [f"{a.handle} needs {a.command[0]}" for a in found.agents if not probes.locate(a.command[0])]:
        return {"name": "Team plan", "status": "warn", "message": f"not on PATH, so left out: {', '.join(missing)}"}
    team = ", ".join(f"{agent.handle} ({agent.command[0]})" for agent in found.agents)
    return {"name": "Team plan", "status": "ok", "message": team}
