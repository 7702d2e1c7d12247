"""The note and the record of a handover, and what `status` and the brief say of one."""

from __future__ import annotations

import shlex
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from amq import layer
from amq.layers.team import records

RECORD = "handover.json"
FORM = "team/handover.html"
_MOST_LISTED = 20
_WEEK = 7 * 86_400
_Rows = Iterable[Mapping[str, Any]]


def _section(title: str, lines: Sequence[str]) -> list[str]:
    more = [f"and {len(lines) - _MOST_LISTED} more"] if len(lines) > _MOST_LISTED else []
    return ["", title, *(f"- {line}" for line in (*lines[:_MOST_LISTED], *more))] if lines else []


def note(owner: str, state: str, *, owed: _Rows, awaited: _Rows, reported: _Rows, claims: _Rows, work: str) -> str:
    """For the heir. The quoted words are other agents', and are cut short."""
    requests = [
        f'{row["from"]} asks: "{row["about"]}"' + (f' Its last word: "{row["reported"]}"' if row["reported"] else "")
        for row in owed
    ]
    waits = [f'{", ".join(row["to"][:3])}: "{row["about"]}"' for row in awaited]
    lines = [f"You take over from {owner}{state}. Its open mail follows, forwarded; reply to those copies."]
    lines += _section("It owed answers to these, which are now yours:", requests)
    lines += _section(f"It waited for these. Their answers go to {owner}, until a handover is run again:", waits)
    lines += _section("It last wrote:", [f'to {", ".join(row["to"][:3])}: "{row["about"]}"' for row in reported])
    lines += _section("Its claims are now yours:", [f'{row["resource"]}: "{row["intent"]}"' for row in claims])
    return "\n".join([*lines, *(["", f"Its work is in {work}"] if work else [])]) + "\n"


def brief(queue: layer.Queue, me: str) -> list[str]:
    """An agent that comes back into its conversation would otherwise go on with what is no longer its own."""
    record = records.read(queue, me, RECORD)
    if not (isinstance(at := record.get("at"), int) and 0 <= time.time() - at < _WEEK):
        return []
    when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(at))
    return [f"The requests and claims that you had until {when} were handed over to {record.get('to')}. Leave them."]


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
