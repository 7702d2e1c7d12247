"""What the layer's commands share: their project, their session, and how they run amq again."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from amq.errors import NotFoundError
from amq.layers.team import worktrees
from amq.layers.team.launch import plan, seats
from amq.layers.team.launch.plan import Plan
from amq.ops import places, queues
from amq.toolkit import output
from amq.toolkit.call import Call

if TYPE_CHECKING:
    from amq.ops.caller import Context, Root


def own_program() -> list[str]:
    """By its path, since a tmux server may have another PATH."""
    is_script = os.path.basename(sys.argv[0]) == "amq"
    return [os.path.abspath(sys.argv[0])] if is_script else [sys.executable, "-P", "-m", "amq"]


def unpinned() -> dict[str, str]:
    """The environment, less what says whose terminal this is. An agent, or a worker's job, may launch others."""
    personal = (*places.PIN_VARIABLES, *places.HOST_VARIABLES, seats.MARK, "AMQ_JOB")
    return {name: value for name, value in os.environ.items() if name not in personal}


@contextmanager
def reporting() -> Iterator[None]:
    try:
        yield
    except plan.Problems as error:
        for line in error.lines:
            output.tell(line)
        raise


def in_project(call: Call) -> Context:
    """An agent's worktree has no team of its own."""
    return call.ctx.at(worktrees.around(call.ctx.cwd)[0])


def team_root(call: Call, session: str | None) -> Root:
    """The root that is named or pinned. Otherwise the session of this agent's worktree, or the plan's default one."""
    is_named = session is not None or call.given_root or call.ctx.var("AM_ROOT")
    if not is_named and (path := in_project(call).nearest(plan.FILE)):
        with suppress(NotFoundError):
            name = worktrees.around(call.ctx.cwd)[1] or Plan(plan.project_of(path)).default_session
            return queues.session(call.root(), name)
    return call.own_root(session)
