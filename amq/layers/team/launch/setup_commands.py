"""`setup`: write a project's plan, and give it the queue that the plan needs."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import amq
from amq import layer
from amq.layers.team import ignoring, records, worktrees
from amq.layers.team.command_context import (
    own_program,
    reporting,
    restore_ignore_list,
    team_directory,
    unpinned,
)
from amq.layers.team.launch import consent, plan
from amq.layers.team.launch.plan import TeamPlan
from amq.layers.team.launch.proposal import Proposal
from amq.layers.team.launch.tmux import Tmux
from amq.layers.team.upkeep import making
from amq.layers.team.worktrees import Worktree

_Ask = Callable[[str, Sequence[str]], Sequence[str]]
_STEP_OF = {plan.FILE: "project_config", plan.TEAM_FILE: "team_config", plan.LOCAL_FILE: "local_config"}
_ABOUT = {
    plan.FILE: "write the plan",
    plan.TEAM_FILE: "write the rest of the plan",
    plan.LOCAL_FILE: "write your launchers",
}


def _answer(question: str) -> str:
    if (answer := layer.ask(question)) is None:
        raise amq.AmqError("the input has ended, so nothing was written; run `amq setup -y` to take the defaults")
    return answer


def _ask(question: str, default: Sequence[str]) -> Sequence[str]:
    return _answer(f"{question} [{','.join(default)}]:").replace(",", " ").split() or default


def _choose_agents(proposal: Proposal, given: Sequence[str] | None, ask: _Ask) -> None:
    if given is None:
        default = proposal.default_agents()
        given = ask("Agents, each as HOST or ROLE=HOST", default) if default else []
        if given == default and proposal.plan.agents:
            return  # In their own order.
    proposal.choose_agents(given)


def _session_problem(name: str) -> str:
    """Why no session can have this name, or ""."""
    try:
        layer.check_session(name)
    except amq.AmqError as error:
        return str(error)
    return ""


def _steps(project: layer.ProjectSetup, proposal: Proposal, *, gitignore: bool) -> list[layer.SetupStep]:
    wanted = proposal.plan
    handles = [agent.handle for agent in wanted.agents]
    steps = project.queue_steps(wanted.default_session, handles, proposal.dropped_handles())
    # The plan's own file comes after its second, so that a crash never leaves half of a new team.
    for name, content in sorted(proposal.changed_files().items(), key=lambda item: item[0] != plan.TEAM_FILE):
        path, data = f"{project.path}/{name}", json.dumps(content, indent=2, ensure_ascii=False).encode() + b"\n"
        write = partial(layer.write_file, path, data, 0o600 if name == plan.LOCAL_FILE else 0o644)
        steps.append(layer.SetupStep(_STEP_OF[name], path, _ABOUT[name], write))
    steps += project.ignore_steps([plan.LOCAL_FILE]) if gitignore else []
    steps += project.amqrc_steps()
    return steps + _worktree_steps(wanted)


def _make_worktree(tree: Worktree) -> None:
    if making.make(tree):
        making.run_hook(tree)


def _worktree_steps(wanted: TeamPlan) -> list[layer.SetupStep]:
    """For the plan's, and for those of any session that a move or a copy of the project has cut off."""
    trees = {tree.path: tree for tree in worktrees.present(wanted.project)}
    if wanted.worktrees:
        for agent in wanted.agents:
            tree = Worktree(wanted.project, wanted.default_session, agent.handle)
            trees[tree.path] = tree
    steps = []
    for tree in trees.values():
        if not (tree.is_sound() or tree.obstacle()):  # An obstacle to one of the plan's has been reported.
            action = (
                "link it to this repository" if tree.has_files() else f"make a worktree on the branch {tree.branch}"
            )
            steps.append(layer.SetupStep("worktrees", tree.path, action, partial(_make_worktree, tree)))
    if ignoring.frozen_lists(wanted.project):
        path, action = f"{wanted.project}/{worktrees.FOLDER}", "let your own ignore list hold there"
        steps.append(layer.SetupStep("worktrees", path, action, partial(restore_ignore_list, wanted.project)))
    return steps


def _preview(project: layer.ProjectSetup, wanted: TeamPlan, steps: list[layer.SetupStep]) -> dict[str, Any]:
    preview = {
        "project_root": project.path,
        "queue_root": project.typed,
        "default_session": wanted.default_session,
        "agents": [agent.entry() for agent in sorted(wanted.agents, key=lambda agent: agent.file)],
        "layout": {"type": "columns"},
        "launcher_preference": wanted.launchers,
        "worktrees": wanted.worktrees,
        "changes": [{"path": os.path.relpath(step.path, project.path), "action": step.action} for step in steps],
    }
    preview |= {key: getattr(wanted, key) for key in ("prepare", "check", "roles")}
    return {"digest": consent.digest_of(preview), **preview}


def _in_words(preview: dict[str, Any]) -> list[str]:
    team = ", ".join(f"{agent['handle']} ({agent['command'][0]})" for agent in preview["agents"])
    width = max((len(change["path"]) for change in preview["changes"]), default=0)
    changes = [f"  {change['path']:{width}}  {change['action']}" for change in preview["changes"]]
    more = [f"Its {key} command: {shlex.join(preview[key])}" for key in ("prepare", "check") if preview[key]]
    more += [f"The role of {handle}: {role}" for handle, role in preview["roles"].items()]
    return [f"The team in session {preview['default_session']}: {team}.", *more, *(changes or ["Nothing to change."])]


def _to_connect(call: layer.Call, wanted: TeamPlan, *, allow_tools: bool) -> dict[str, str]:
    """The hosts that lack `amq install`, or the permission asked for, each with the handle of its first agent."""
    handles = {agent.host.name: agent.handle for agent in reversed(wanted.agents) if agent.host}
    planned = [host.name for host in layer.hosts() if host.can_install and host.name in handles]
    return {
        host: handles[host]
        for host in planned
        if not layer.Installation(call, host, wanted.project).is_there(allow_tools=allow_tools)
    }


def _connect(call: layer.Call, wanted: TeamPlan, *, asks: bool, install: bool, allow_tools: bool) -> list[str]:
    """Run `amq install`, if that is wanted. Returns what is left for the person to do."""
    if not (hosts := _to_connect(call, wanted, allow_tools=allow_tools)):
        return []
    words = ["install", *(host if handle == host else f"{handle}={host}" for host, handle in hosts.items())]
    question = f"Connect {', '.join(hosts)} to amq now, with its tools and hooks? You will see the change first."
    advice = f"Give the hosts amq's tools and hooks: amq {' '.join(words)}"
    if not (install or (asks and layer.confirm(question))):
        return [advice]
    flags = [] if asks else ["--yes"]
    if allow_tools:
        flags.append("--allow-tools")
    streams: dict[str, Any] = {"stdout": sys.stderr} if call.json else {}
    if subprocess.run([*own_program(), *words, *flags], cwd=wanted.project, env=unpinned(), **streams).returncode:
        raise amq.AmqError(f"the team is set up, but its hosts are not connected; run `amq {' '.join(words)}`")
    return [advice] if _to_connect(call, wanted, allow_tools=False) else []  # The person may have declined its change.


def _approve_roles(call: layer.Call, project: str, roles: dict[str, str]) -> None:
    """What the person has just typed needs no second yes."""
    try:
        call.require_person("approve a role", "amq launch")
        consent.approve_roles(project, roles)
    except amq.AmqError as error:
        layer.warn(f"the briefs do not have these roles yet: {error}")


def _warn_of_hooks(project: str) -> None:
    for tree in worktrees.present(project):
        if warning := making.hook_warning(tree):
            layer.warn(warning)


def _check_flags(call: layer.Call, modes: Sequence[object], apply: str | None, layout: str) -> None:
    if sum(map(bool, modes)) > 1:
        raise amq.UsageError("-y, --preview and --apply exclude each other; use one")
    if not any(modes) and (call.json or not os.isatty(0)):
        raise amq.UsageError("setup asks its questions only on a terminal, and without --json; add -y, or --preview")
    if apply:
        consent.check_digest(apply, "--apply")
    if layout != "columns":
        raise amq.UsageError("the only layout is columns; leave out --layout")


@layer.command(common="root json", errors_as_json=False)
def setup(
    call: layer.Call,
    *,
    agents: layer.Words | None = None,
    default_session: layer.Name | None = None,
    launcher_preference: layer.Words | None = None,
    layout: str = "columns",
    worktrees: layer.Switch | None = None,
    prepare: str | None = None,
    check: str | None = None,
    role: layer.Repeated = (),
    install: bool = False,
    allow_tools: bool = False,
    no_gitignore: bool = False,
    y: bool = False,
    preview: bool = False,
    apply: layer.Name | None = None,
) -> None:
    """Plan this project's team, for `amq launch` to start.

    It writes the plan in .amq, and makes the queue and a session. It shows the changes and asks, and then offers
    `amq install`. In a clone that has a plan, `amq setup -y` makes the rest.

    Flags:
        agents: The team, each as HOST or ROLE=HOST. Default: the plan's, or one agent for each host on PATH.
        default_session: Where the team works. Default: the plan's, or collab.
        launcher_preference: tmux, commands, or both in order. Default: those available.
        layout: Only columns.
        worktrees: Give each agent its own Git worktree and branch.
        prepare: A command to run once in each new worktree, such as "npm ci". No shell runs it. "" takes it out.
        check: A command that must pass before `amq land` moves your branch, such as "make test". "" takes it out.
        role: HANDLE=TEXT: a sentence for the briefs of that agent and its teammates. Repeat it for several.
        install: Run `amq install` for the hosts that lack it.
        allow_tools: With that, let agents use amq's own tools without a dialog.
        root: Where to put the queue. Default: .agent-mail.
        y: Ask nothing.
        preview: Only show the changes, and their digest.
        apply: Ask nothing, and write only if the changes still have this digest.

    Example:
        amq setup --agents lead=claude,coder=codex --worktrees
    """
    _check_flags(call, (y, preview, apply), apply, layout)
    if allow_tools and not install:
        raise amq.UsageError("--allow-tools is for the install; add --install")
    if agents == [] or launcher_preference == []:
        raise amq.UsageError("--agents and --launcher-preference cannot be empty; fill them in, or leave them out")
    asks = not (y or preview or apply)
    project = layer.ProjectSetup(call, team_directory(call))
    proposal = Proposal(present := TeamPlan(project.path))
    ask: _Ask = _ask if asks and not present.problems else lambda _, default: default
    available = ["tmux", "commands"] if Tmux(os.environ).is_available() else ["commands"]
    _choose_agents(proposal, agents, ask)
    ask = ask if proposal.plan.agents and not proposal.problems else lambda _, default: default
    proposal.choose_session(default_session or " ".join(ask("Session", [present.default_session])), _session_problem)
    proposal.choose_launchers(launcher_preference or ask("Launchers", present.launchers or available))
    proposal.plan.worktrees = present.worktrees if worktrees is None else worktrees
    proposal.choose_commands(prepare, check)
    typed_roles = proposal.choose_roles(role)
    with reporting():
        if problems := proposal.all_problems():
            raise plan.Problems(list(dict.fromkeys(problems)), "nothing was written", 2 if proposal.is_misuse else 1)

    steps = _steps(project, proposal, gitignore=not no_gitignore)
    shown = _preview(project, proposal.plan, steps) | {"available_launchers": available}
    if apply and apply != shown["digest"]:
        raise consent.ActionNeeded("the changes no longer have that digest; see them again with --preview")
    if preview:
        again = f"To write this, repeat it with --apply {shown['digest']}"
        return call.emit({"status": "preview", "written": [], "preview": shown}, *_in_words(shown), again)
    if not call.json:
        call.emit(None, *_in_words(shown))
    if asks and steps and _answer("Write this? [Y/n]") not in ("", "y", "yes"):
        return layer.write("Nothing was written.\n")
    for step in steps:
        step.take()
    if proposal.plan.worktrees or proposal.plan.roles:
        records.mark_in_use(call.at_root(project.queue, unpinned=True).queue())
    if typed_roles:
        _approve_roles(call, project.path, typed_roles)
    _warn_of_hooks(project.path)
    left = _connect(call, proposal.plan, asks=asks, install=install, allow_tools=allow_tools)
    written = list(dict.fromkeys(step.name for step in steps))
    result = {"status": "configured" if steps else "unchanged", "written": written, "preview": shown}
    call.emit(result, *left, "Start the team: amq launch")
