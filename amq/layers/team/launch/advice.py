"""When `status` and the page advise `amq launch`."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from typing import Any

from amq import layer

# The rest of the layer is imported where it is used: that is slow, and `status` seldom needs it.

_Row = Mapping[str, Any]
_REPLACED_KINDS = ["request", "stalled", "lease", "handover"]  # A launched agent takes up its own work again.


def _ended(queue: layer.Queue, tree: _Row) -> dict[str, list[_Row]]:
    """By session, the agents that `launch` has run there, and that run no more."""
    from amq.layers.team.launch.agent_state import AgentState, lock_in

    by_session: dict[str, list[_Row]] = {}
    for row in tree["agents"]:
        # A power cut may empty the record by which an agent is known to have gone.
        if row["session"] and row["state"] in ("gone", "unknown"):
            has_ever_run = os.access(lock_in(f"{queue.base}/{row['session']}", row["handle"]), os.F_OK)
            if has_ever_run and not AgentState(queue.sibling(row["session"]), row["handle"]).is_running():
                by_session.setdefault(row["session"], []).append(row)
    return by_session


def _is(agent: _Row, row: _Row) -> bool:
    return (agent["handle"], agent["session"]) == (row["handle"], row["session"]) and not agent.get("project")


def _count_requests(tree: _Row, rows: list[_Row]) -> int:
    """The open requests that one of these agents owes."""
    return sum(any(_is(agent, row) for agent in request["recipients"] for row in rows) for request in tree["requests"])


def _is_missed(session: layer.Queue, tree: _Row, row: _Row) -> bool:
    """One that the person has stopped or quit is missed only if it has work open."""
    from amq.layers.team.launch.agent_state import AgentState

    has_mail = row["unread"] > row["notices"] or row["leased"] or row["lapsed"]
    was_meant = AgentState(session, row["handle"]).terminal().get("was_ended_on_purpose")
    # A request from another project shows only as a need.
    has_needs = any(_is(need["about"], row) for need in tree["needs_you"] if need["kind"] == "request")
    return bool(not was_meant or has_mail or has_needs or _count_requests(tree, [row]))


def _need(session: layer.Queue, tree: _Row, rows: list[_Row]) -> dict[str, object] | None:
    """None if the plan cannot start any of them."""
    from amq.layers.team import paths
    from amq.layers.team.launch.agent_state import AgentState
    from amq.layers.team.launch.plan import TeamPlan

    plan, by_handle = TeamPlan(session.project_dir), {row["handle"]: row for row in rows}
    handles = [agent.handle for agent in plan.agents if agent.handle in by_handle]
    if plan.problems or not handles:
        return None
    others = [AgentState(session, agent.handle) for agent in plan.agents if agent.handle not in by_handle]
    words = ["amq", "launch", *([] if all(other.is_running() for other in others) else handles)]
    if session.session != plan.default_session:
        words += ["--session", session.session]
    command = shlex.join(words)
    if not paths.is_current(plan.project):
        command = f"cd {shlex.quote(plan.project)} && {command}"
    text = f"{', '.join(handles)} {'is' if len(handles) == 1 else 'are'} gone in session {session.session}"
    if count := _count_requests(tree, [by_handle[handle] for handle in handles]):
        text += f", with {layer.plural(count, 'request')} open"
    text += f"; a launch brings {'it' if len(handles) == 1 else 'them'} back to go on"
    return {
        "kind": "launch",
        "text": text,
        "alert": text,
        "command": command,
        "session": session.session,
        "agents": [{"handle": handle, "session": session.session, "project": ""} for handle in handles],
        "replaces": _REPLACED_KINDS,
    }


def advice(queue: layer.Queue, tree: _Row) -> list[dict[str, object]]:
    """One launch for each session whose launched agents have crashed, or have ended with work open."""
    if not os.path.isdir(f"{queue.project_dir}/.amq"):
        return []  # The project has no plan to launch, so no mailbox need be looked into.
    needs = []
    for name, rows in _ended(queue, tree).items():
        session = queue.sibling(name)
        missed = [row for row in rows if _is_missed(session, tree, row)]
        if missed and (need := _need(session, tree, missed)):
            needs.append(need)
    return needs
