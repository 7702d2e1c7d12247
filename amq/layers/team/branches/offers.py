"""What the agents' branches add to the brief, to `status`, to `peek` and to `amq diff`.

Agents ask for the brief and the status often. So these read no file of a worktree, and start no Git and load nothing
more unless the project has worktrees.
"""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import amq
from amq import layer
from amq.layers.team import paths, worktrees

if TYPE_CHECKING:
    from amq.layers.team.branches.repository import AgentBranch, Repository


def _has_worktrees(queue: layer.Queue) -> bool:
    """Those that amq has made, or ones that the person has made and given to agents with `amq install`."""
    project, _ = worktrees.around(queue.project_dir)
    if os.path.isdir(f"{project}/{worktrees.FOLDER}"):
        return True
    return any(queue.checkout_of(handle) != queue.project_dir for handle in queue.roster())


def _in_this_directory(repository: Repository, handle: str) -> AgentBranch | None:
    """For an agent that was started by hand in its worktree, and so is not in its session."""
    namesakes = (agent for agent in repository.branches() if agent.handle == handle and agent.path)
    return next((agent for agent in namesakes if paths.is_current(agent.path)), None)


def _own_line(repository: Repository, agent: AgentBranch) -> str:
    from amq.layers.team.branches import wording

    distance = wording.distance(*repository.distance(agent.head), repository.into) if agent.head else "no commit yet"
    unfinished = f" A {agent.unfinished} is in progress." if agent.unfinished else ""
    return f"You work on {wording.place(agent)}, {distance}.{unfinished}"


def brief(queue: layer.Queue, me: str) -> list[str]:
    if not _has_worktrees(queue):
        return []
    from amq.layers.team.branches import wording
    from amq.layers.team.branches.repository import Repository

    try:
        repository = Repository(queue)
        own = repository.branch_of(me, queue.session) or _in_this_directory(repository, me)
        lines = [_own_line(repository, own)] if own else []
        teammates = [agent for agent in repository.branches() if agent != own and queue.session in ("", agent.session)]
    except amq.AmqError as error:
        return [f"The branches cannot be read: {error}"]
    named = [f"{queue.name_for(agent.handle, agent.session)} on {wording.place(agent)}" for agent in teammates]
    return [*lines, f"Teammates: {', '.join(named)}."] if named else lines


def _need(project: str, into: str, agent: AgentBranch, approved_by: Sequence[str]) -> dict[str, Any]:
    command = shlex.join(["amq", "land", agent.name])
    if not paths.is_current(project):
        command = f"cd {shlex.quote(project)} && {command}"
    whose = f"{agent.handle}'s branch{f' in session {agent.session}' if agent.session else ''}"
    text = f"{whose} is approved by {', '.join(approved_by)}, and can land"
    return {
        "kind": "land",
        "text": text,
        "alert": text,
        "command": command,
        "handle": agent.handle,
        "session": agent.session,
        "about": {"handle": agent.handle, "session": agent.session, "project": ""},
        "branch": agent.branch,
        "head": agent.head,
        "into": into,
        "approved_by": list(approved_by),
    }


def needs_you(queue: layer.Queue) -> list[dict[str, Any]]:
    """One for each approved branch that has not landed."""
    if not _has_worktrees(queue):
        return []
    from amq.layers.team.branches import ready

    project, _ = worktrees.around(queue.project_dir)
    try:
        into, branches = ready.to_land(queue)
        return [_need(project, into, agent, approvers) for agent, approvers in branches.items()]
    except amq.AmqError as error:
        layer.warn(f"amq cannot tell whether a branch is ready to land: {error}")
        return []


def work(queue: layer.Queue, agents: Sequence[tuple[str, str]]) -> list[dict[str, Any]]:
    """For those of the agents, each a handle and a session, that have a branch."""
    if not _has_worktrees(queue):
        return []
    from amq.layers.team.branches import wording
    from amq.layers.team.branches.repository import Repository
    from amq.layers.team.branches.work import of_agents

    try:
        repository = Repository(queue)
        branches = [branch for handle, session in agents if (branch := repository.branch_of(handle, session))]
        works = of_agents(repository, branches) if branches else []
    except amq.AmqError as error:
        layer.warn(f"the agents' branches cannot be read: {error}")
        return []
    return [
        {
            "handle": each.agent.handle,
            "session": each.agent.session,
            "work": each.to_json(),
            "lines": wording.lines(each),
        }
        for each in works
    ]


def changes(queue: layer.Queue, typed: str, cwd: str) -> dict[str, str] | None:
    """Where to find all that an agent has changed since it left the main checkout's branch."""
    if not _has_worktrees(queue):
        return None
    from amq.layers.team.branches.repository import Repository

    repository = Repository(queue)
    agent = repository.find(typed, cwd)
    base = repository.fork_point(agent.head)
    if agent.head and not base:
        problem = f"{agent.name} shares no commit with the main checkout"
        raise amq.AmqError(f"{problem}; see its work with `git log --patch {agent.branch or agent.head}`")
    if agent.unfinished == "rebase":  # Its files are a mix of the two sides until that ends.
        layer.warn(f"a rebase is in progress in {agent.path}, so this shows only what was committed before")
    elif agent.path:
        return {"checkout": agent.path, "base": base, "head": ""}
    return {"checkout": repository.top, "base": base, "head": agent.head}
