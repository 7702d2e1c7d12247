"""`stop`."""

from __future__ import annotations

import os
import signal
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from amq.base.errors import NotFoundError
from amq.layer import Queue
from amq.layers.team.calls import in_project, names_a_root, planned_session, team_root
from amq.layers.team.launch import plan
from amq.layers.team.launch.seats import Seat
from amq.layers.team.launch.stopping import Launched
from amq.toolkit import output
from amq.toolkit.call import Call
from amq.toolkit.declare import command

if TYPE_CHECKING:
    from amq.queue.roots import Root
    from amq.toolkit.declare import Name, Words


def _launched(call: Call, root: Root) -> Launched:
    path = in_project(call).nearest(plan.FILE)
    return Launched(root.path, plan.project_of(path) if path else root.project_dir)


def _deleted_session(call: Call, session: str | None) -> Root | None:
    """The session that is meant, if it has been deleted while its agents run on."""
    name = session if names_a_root(call, session) else planned_session(call)
    if not name or plan.name_problem(name):
        return None
    root = call.root().in_session(name)
    return root if not os.path.isdir(root.path) and _launched(call, root).handles else None


def _out_of_reach(queue: Queue, named: Sequence[str], stopped: Sequence[str]) -> Iterator[str]:
    """For each agent that was meant and runs on, why."""
    for handle in named or queue.handles():
        seat = Seat(queue, handle)
        if seat.is_taken():
            yield f"{handle} runs on, out of reach, on {seat.terminal().get('machine')}; end it there"
        elif named and handle not in stopped and queue.agent(handle)["state"] in ("idle", "working", "blocked"):
            yield f"{handle} runs on, since `amq launch` did not start it; end it in its own terminal"


@command(common="root json", ours=True)
def stop(call: Call, handles: Words = (), *, session: Name | None = None) -> int:
    """End agents that `launch` has started, with all that they have started in turn.

    Their mail, conversations and worktrees stay, and `launch` brings them back. It exits 1 if one of them runs on.

    Flags:
        handles: The agents. Default: all of the session.
        session: The session. Default: this terminal's, or else the plan's.

    Example:
        amq stop coder
    """
    deleted = _deleted_session(call, session)
    root = deleted or team_root(call, session)
    queue = None if deleted else Queue._of(root)
    launched = _launched(call, root)
    known = {*launched.handles, *(queue.handles() if queue else ())}
    if unknown := [handle for handle in handles if handle not in known]:
        raise NotFoundError(f"there is no {', '.join(unknown)} in {root.path}; see who is with `amq status`")
    named = list(dict.fromkeys(handles))
    stopped = [handle for handle in named or launched.handles if handle in launched.handles]
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # This may run in the terminal of one of them.
    launched.stop(stopped)

    failures = list(_out_of_reach(queue, named, stopped)) if queue else []
    for failure in failures:
        output.tell(f"amq: {failure}")
    others = [name for name in queue.sessions() if name != root.session] if queue else []
    others = [name for name in others if _launched(call, root.in_session(name)).handles]
    place = f"session {root.session}" if root.session else "the base root"
    call.emit(
        {"schema_version": 1, "session": root.session, "stopped": stopped, "other_sessions": others},
        f"Stopped {', '.join(stopped)}." if stopped else f"Nothing to stop in {place}.",
        *(f"Another team runs on; to end it: amq stop --session {name}" for name in others),
    )
    # Whoever names no session means the team that runs.
    has_missed_the_team = others and not stopped and not named and not names_a_root(call, session)
    return 1 if failures or has_missed_the_team else 0
