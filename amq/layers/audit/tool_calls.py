"""Record an agent host's tool call, as digests only."""

from __future__ import annotations

import hashlib
import json
from typing import Any

import amq
from amq import layer
from amq.layers.audit.emitter import Emitter
from amq.layers.audit.frames import Json

_TYPES = {
    "system.command.execute": ("Bash", "Shell", "shell", "run_shell_command"),
    "filesystem.file.read": ("Read", "read_file"),
    "filesystem.file.modify": ("Edit", "MultiEdit", "Write", "NotebookEdit", "apply_patch", "write_file", "replace"),
}


def _stand_in(value: Any) -> Json:
    return {"sha256": hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()}


def record(queue: layer.Queue, me: str, event: Json) -> None:
    tool, session_id = str(event.get("tool_name", ""))[:200], event.get("session_id") or event.get("conversation_id")
    emitter = Emitter(queue, me, session_id=session_id if isinstance(session_id, str) else None)
    kind = next((kind for kind, tools in _TYPES.items() if tool in tools), "unknown")
    about = {"resource": tool, "idempotency_key": str(event.get("tool_use_id", ""))[:200]}
    about["status"] = "failure" if str(event.get("hook_event_name")).endswith("Failure") else "success"
    names = {"tool_input": "input", "tool_response": "output", "tool_output": "output"}
    data = {name: event[key] for key, name in names.items() if key in event}
    try:
        emitter.record(kind, **about, **data)
    except amq.UsageError:
        # Too large for a frame, or without a canonical form. The call must not go unrecorded for that.
        emitter.record(kind, **about, **{name: _stand_in(value) for name, value in data.items()})
