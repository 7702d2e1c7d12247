"""What the layer's commands share: their project, their session, and how they run amq again."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import amq
from amq import layer
from amq.layers.team import ignoring, worktrees
from amq.layers.team.launch import marks, plan
from amq.layers.team.launch.plan import TeamPlan


def own_program() -> list[str]:
    """By its path, since a tmux server may have another PATH."""
    is_script = os.path.basename(sys.argv[0]) == "amq"
    return [os.path.abspath(sys.argv[0])] if is_script else [sys.executable, "-P", "-m", "amq"]


def unpinned() -> dict[str, str]:
    """The environment, less what says whose terminal this is. An agent, or a worker's job, may launch others."""
    return {
        name: value for name, value in layer.unpinned_environment().items() if name not in (marks.VARIABLE, "AMQ_JOB")
    }


@contextmanager
def reporting() -> Iterator[None]:
    """Print each of a plan's problems on a line of its own, before the error that sums them up."""
    try:
        yield
    except plan.Problems as error:
        for line in error.lines:
            layer.tell(line)
        raise


def restore_ignore_list(project: str) -> None:
    """Let the user's own list hold again in the worktrees that amq 1.1.0 has set up."""
    names = {name for host in layer.hosts() if host.can_install for name in host.files}
    for note in ignoring.remove_frozen_lists(project, names):
        layer.warn(note)


def team_directory(call: layer.Call) -> str:
    """The current directory or, in an agent's worktree, the project's: a worktree has no team of its own."""
    project, _ = worktrees.around(call.cwd)
    return project


def nearest_plan(call: layer.Call) -> str:
    """The path of the plan that applies here, or ""."""
    return call.nearest(plan.FILE, team_directory(call))


def names_a_root(call: layer.Call, session: str | None) -> bool:
    return session is not None or call.names_a_root()


def without_session(words: Sequence[str], session: str | None, command: str) -> tuple[list[str], str | None]:
    """The bare handles of words such as `coder@collab`, and the one session that they and --session name."""
    parts = [word.partition("@") for word in words]
    sessions = {name for _, at, name in parts if at} | ({session} if session else set())
    if len(sessions) > 1:
        raise amq.UsageError(f"the sessions {' and '.join(sorted(sessions))} are named; run `amq {command}` for each")
    return [handle for handle, _, _ in parts], next(iter(sessions), session)


def planned_session(call: layer.Call) -> str:
    """The session of this agent's worktree, or the plan's default one. "" without a plan."""
    if not (path := nearest_plan(call)):
        return ""
    _, worktrees_session = worktrees.around(call.cwd)
    return worktrees_session or TeamPlan(plan.project_of(path)).default_session


def team_queue(call: layer.Call, session: str | None) -> layer.Queue:
    """The root that is named or pinned, or else the planned session."""
    if not names_a_root(call, session) and (name := planned_session(call)):
        with suppress(amq.NotFoundError):  # The team has not been set up yet, so its agents are in the base root.
            return call.session(name)
    return call.own_queue(session)
