"""What a host's own files and screen say of its agent, where it fires no hook. Each gives a state and its detail."""

from __future__ import annotations

import json
import os
import re

from amq.base import fs, process
from amq.queue import config

Sign = tuple[str, str]
NONE: Sign = ("", "")
_LOG_TAIL = 1 << 16
_LAST_ROWS = 20
_FIRST_SURE_TRY = 3  # A request that fails once or twice is everyday weather.
_RETRYING = {
    "claude": re.compile(r"(?P<why>[^·│⎿]{1,80}) · [Rr]etrying in \d+s? · attempt (?P<n>\d+)/\d+"),
    "gemini": re.compile(r"(?P<why>Rate limit reached|Trying to reach)[^\n]*\(Attempt (?P<n>\d+)/\d+\)"),
}
_GEMINI_GIVES_UP = re.compile(r"(Usage limit reached|high demand)[\s\S]*\b1\. (Keep trying|Switch to)")


def in_claudes_record(pid: int) -> Sign:
    """Claude Code keeps a file for each of its processes, so that they can find each other."""
    home = process.environment(pid).get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude")
    record = config.read_or_empty(f"{home}/sessions/{pid}.json")
    state = {"idle": "idle", "busy": "working", "waiting": "blocked"}.get(str(record.get("status")), "")
    return state, str(record.get("waitingFor", "")) if state == "blocked" else ""


def in_codexs_log(path: str) -> Sign:
    """How the last turn of a conversation ended, if it has."""
    try:
        tail = b"".join(fs.chunks(path, start=max(0, os.stat(path).st_size - _LOG_TAIL)))
    except OSError:
        return NONE
    for line in reversed(tail.split(b"\n")):
        try:
            event = json.loads(line)["payload"] if b'"event_msg"' in line else {}
            kind, error = event.get("type"), event.get("error")
            if kind == "task_complete" and error:
                needs_login = error.get("codex_error_info") == "unauthorized"
                return ("blocked", "a login") if needs_login else ("limited", str(error.get("message", "")))
        except (ValueError, LookupError, TypeError, AttributeError):
            continue
        if kind in ("task_started", "task_complete", "turn_aborted"):
            return NONE if kind == "task_started" else ("idle", "")
    return NONE


def limit_on_screen(host: str, rows: list[str]) -> Sign:
    end = "\n".join([row for row in rows if row.strip()][-_LAST_ROWS:])
    if host == "gemini" and (found := _GEMINI_GIVES_UP.search(end)):
        return "limited", found[1].lower()
    for found in _RETRYING[host].finditer(end) if host in _RETRYING else ():
        if int(found["n"]) >= _FIRST_SURE_TRY:
            why = re.sub(r"^\W+", "", found["why"].rpartition("\n")[2]).strip()
            return "limited", "its model does not answer" if why == "Trying to reach" else why
    return NONE
