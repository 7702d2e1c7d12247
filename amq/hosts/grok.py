"""Grok. As in Go AMQ, a team's plan can launch it. amq installs nothing in it, and wakes it by typing."""

from __future__ import annotations

from amq.hosts.catalog import EFFORT, NO_VALUE, TOOL_LIST, Host


class Grok(Host):
    name = "grok"
    title = "Grok"

    is_known_to_go = True
    go_skills = (".grok/skills",)
    plan_flags = {
        "--tools": TOOL_LIST,
        "--disallowed-tools": TOOL_LIST,
        "--effort": EFFORT,
        "--sandbox": "read-only|strict|workspace",  # Any other writes outside the project, or is a clone's own.
        **dict.fromkeys(("--no-alt-screen", "--no-auto-update"), NO_VALUE),
    }


HOST = Grok()
