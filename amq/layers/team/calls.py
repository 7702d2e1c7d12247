"""What the layer's commands share: their project, their session, and how they run amq again."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from amq.base.errors import NotFoundError
from amq.layer import host_variables
from amq.layers.team import ignoring, worktrees
from amq.layers.team.launch import marks, plan
from amq.layers.team.launch.plan import Plan
from amq.ops import places, queues
from amq.toolkit import output
from amq.toolkit.call import Call

if TYPE_CHECKING:
    from amq.queue.roots import Context, Root


def own_program() -> list[str]:
    """By its path, since a tmux server may have another PATH."""
    is_script = os.path.basename(sys.argv[0]) == "amq"
    return [os.path.abspath(sys.argv[0])] if is_script else [sys.executable, "-P", "-m", "amq"]


def unpinned() -> dict[str, str]:
    """The environment, less what says whose terminal this is. An agent, or a worker's job, may launch others."""
    personal = (*places.PIN_VARIABLES, *host_variables(), marks.VARIABLE, "AMQ_JOB")
    return {name: value for name, value in os.environ.items() if name not in personal}


@contextmanager
def reporting() -> Iterator[None]:
    try:
        yield
    except plan.Problems as error:
        for line in error.lines:
            output.tell(line)
        raise


def restore_ignore_list(project: str) -> None:
    """Let the user's own list hold again in the worktrees that amq 1.1.0 has set up."""
    from amq.hosts import catalog

    names = {name for host in catalog.installable().values() for name in host.files}
    for note in ignoring.remove_frozen_lists(project, names):
        output.warn(note)


def in_project(call: Call) -> Context:
    """An agent's worktree has no team of its own."""
    return call.ctx.at(worktrees.around(call.ctx.cwd)[0])


def names_a_root(call: Call, session: str | None) -> bool:
    return bool(session is not None or call.given_root or call.ctx.var("AM_ROOT"))


def planned_session(call: Call) -> str:
    """The session of this agent's worktree, or the plan's default one. "" without a plan."""
    if not (path := in_project(call).nearest(plan.FILE)):
        return ""
    return worktrees.around(call.ctx.cwd)[1] or Plan(plan.project_of(path)).default_session


def team_root(call: Call, session: str | None) -> Root:
    """The root that is named or pinned, or else the planned session."""
    if not names_a_root(call, session) and (name := planned_session(call)):
        with suppress(NotFoundError):
            return queues.session(call.root(), name)
    return call.own_root(session)
