"""The plan's roles, in an agent's brief."""

from __future__ import annotations

import json

import amq
from amq import layer


def _has_roles(project: str) -> bool:
    """A quick look, since hooks come here and the record of consent is slow to import."""
    try:
        plan = json.loads(layer.read_file(f"{project}/.amq/team.json", 1 << 20) or b"{}")
    except (amq.AmqError, ValueError, RecursionError):
        return True  # The approved roles hold while the file is broken, which `launch` and `doctor` report.
    return isinstance(plan, dict) and "roles" in map(str.lower, plan)


def brief(queue: layer.Queue, me: str) -> list[str]:
    """Only roles that the person has approved, since the file comes with a clone and an agent can edit it."""
    if not _has_roles(queue.project_dir):
        return []
    from amq.layers.team.launch import consent

    try:
        team = consent.approved(queue.project_dir)
    except consent.ActionNeeded:
        return []  # This project can have no consent, as `launch` explains.
    roles = {handle: json.dumps(role, ensure_ascii=False) for handle, role in (team.roles if team else {}).items()}
    own = [f"Your role: {roles.pop(me)}"] if me in roles else []
    return own + [f"The role of {handle}: {role}" for handle, role in roles.items()]
