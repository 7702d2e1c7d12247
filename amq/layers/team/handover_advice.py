"""When `status` and the page advise a handover, and to whom."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import Any

from amq import layer


def advice(queue: layer.Queue, tree: Mapping[str, Any]) -> list[dict[str, str]]:
    """A handover for each agent that cannot do what waits for it, if another of its session can."""
    asked = {(handle, row["session"]) for row in tree["requests"] for handle in row["to"] if row["problem"]}
    able: dict[str, list[Mapping[str, Any]]] = {}
    for row in tree["agents"]:
        if row["state"] in ("idle", "working") and row["handle"] != "user":
            able.setdefault(row["session"], []).append(row)
    needs = []
    for row in tree["agents"]:
        handle, session = row["handle"], row["session"]
        has_work = row["unread"] or row["leased"] or row["lapsed"] or (handle, session) in asked
        if row["state"] in ("gone", "limited") and has_work and session in able:
            askers = {one["from"] for one in tree["requests"] if one["session"] == session and handle in one["to"]}
            heir = min(able[session], key=lambda one: (one["handle"] in askers, one["state"] != "idle"))["handle"]
            place = ["--session", session] if session else ["--root", queue.base]
            where = f" in session {session}" if session else ""
            words = f"{handle} is {row['state']}{where}, with work open that {heir} could take over"
            command = shlex.join(["amq", "handover", handle, "--to", heir, *place])
            needs.append({"kind": "handover", "text": words, "command": command, "handle": handle, "session": session})
    return needs
