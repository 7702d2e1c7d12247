"""`stop`."""

from __future__ import annotations

import os
import signal
from collections.abc import Iterator, Sequence

import amq
from amq import layer
from amq.layers.team.command_context import names_a_root, nearest_plan, planned_session, team_queue, without_session
from amq.layers.team.launch import plan
from amq.layers.team.launch.agent_state import AgentState
from amq.layers.team.launch.stopping import Launched


def _launched(call: layer.Call, place: layer.Place | layer.Queue) -> Launched:
    path = nearest_plan(call)
    return Launched(place.root, plan.project_of(path) if path else place.project_dir)


def _deleted_session(call: layer.Call, session: str | None) -> layer.Place | None:
    """The session that is meant, if it has been deleted while its agents run on."""
    name = session if names_a_root(call, session) else planned_session(call)
    if not name or plan.name_problem(name):
        return None
    place = call.place(name)
    return place if not os.path.isdir(place.root) and _launched(call, place).handles else None


def _out_of_reach(queue: layer.Queue, named: Sequence[str], stopped: Sequence[str]) -> Iterator[str]:
    """For each agent that was meant and runs on, why."""
    for handle in named or queue.handles():
        state = AgentState(queue, handle)
        if state.is_running():
            yield f"{handle} runs on, out of reach, on {state.terminal().get('machine')}; end it there"
        elif named and handle not in stopped and queue.agent(handle)["state"] in ("idle", "working", "blocked"):
            yield f"{handle} runs on, since `amq launch` did not start it; end it in its own terminal"


def _note_as_stopped(queue: layer.Queue, named: Sequence[str]) -> None:
    """So that `status` does not take them for crashed. That goes too for those which had crashed before."""
    for handle in named or queue.handles():
        state = AgentState(queue, handle)
        if not state.is_running():
            try:
                state.note({"was_ended_on_purpose": True})
            except (amq.AmqError, OSError) as error:
                layer.warn(f"`amq status` will advise launching {handle}: {layer.describe_error(error)}")


@layer.command(common="root json")
def stop(call: layer.Call, handles: layer.Words = (), *, session: layer.Name | None = None) -> int:
    """End agents that `launch` has started, with all that they have started in turn.

    Their mail, conversations and worktrees stay, and `launch` brings them back. It exits 1 if one of them runs on.

    Flags:
        handles: The agents, each as HANDLE or HANDLE@SESSION. Default: all of the session.
        session: The session. Default: this terminal's, or else the plan's.

    Example:
        amq stop coder
    """
    handles, session = without_session(handles, session, "stop")
    place = _deleted_session(call, session) or team_queue(call, session)
    queue = place if isinstance(place, layer.Queue) else None
    launched = _launched(call, place)
    known = {*launched.handles, *(queue.handles() if queue else ())}
    if unknown := [handle for handle in handles if handle not in known]:
        raise amq.NotFoundError(f"there is no {', '.join(unknown)} in {place.root}; see who is with `amq status`")
    named = list(dict.fromkeys(handles))
    stopped = [handle for handle in named or launched.handles if handle in launched.handles]
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # This may run in the terminal of one of them.
    launched.stop(stopped)
    if queue:
        _note_as_stopped(queue, named)

    failures = list(_out_of_reach(queue, named, stopped)) if queue else []
    for failure in failures:
        layer.tell(f"amq: {failure}")
    others = [name for name in queue.sessions() if name != place.session] if queue else []
    others = [name for name in others if _launched(call, call.place(name)).handles]
    where = f"session {place.session}" if place.session else "the base root"
    call.emit(
        {"schema_version": 1, "session": place.session, "stopped": stopped, "other_sessions": others},
        f"Stopped {', '.join(stopped)}." if stopped else f"Nothing to stop in {where}.",
        *(f"Another team runs on; to end it: amq stop --session {name}" for name in others),
    )
    # Whoever names no session means the team that runs.
    has_missed_the_team = others and not stopped and not named and not names_a_root(call, session)
    return 1 if failures or has_missed_the_team else 0
