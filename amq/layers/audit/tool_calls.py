"""Note an agent host's tool call, as digests only, for `pending` to sign when the turn ends.

This runs after every tool call, so it loads neither the SDK nor the library unless it must.
"""

from __future__ import annotations

import hashlib
import os

import amq
from amq import layer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from amq.layers.audit.frames import Json


# The standard action type for each kind of tool.
_TYPES = {"command": "system.command.execute", "read": "filesystem.file.read", "edit": "filesystem.file.modify"}
_NAMES = {"tool_input": "input", "tool_response": "output", "tool_output": "output", "tool_result": "output"}


def _quote(text: str) -> str:
    return layer.to_json(text).decode()


def _canonical(value: object, depth: int = 0) -> str:
    """As RFC 8785 has it. Raises ValueError where that takes more than sorting ASCII keys."""
    if isinstance(value, str):
        value.encode()  # Half a character fails here, where `_quote` would replace it.
        return _quote(value)
    if isinstance(value, list) and depth < 50:
        return f"[{','.join(_canonical(item, depth + 1) for item in value)}]"
    if isinstance(value, dict) and depth < 50 and "".join(value).isascii():
        return "{" + ",".join(f"{_quote(key)}:{_canonical(value[key], depth + 1)}" for key in sorted(value)) + "}"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, int | float) and 1e-4 <= abs(value or 1) < 2**53:
        return repr(value or 0).removesuffix(".0")
    raise ValueError


def _stand_in(value: object) -> Json:
    """For what is too large for a frame, or has no canonical form. The call must not go unrecorded for that."""
    import json

    return {"sha256": hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()}


def digest_of(value: object) -> str:
    try:
        return f"sha256:{hashlib.sha256(_canonical(value).encode()).hexdigest()}"
    except ValueError:
        from amq.layers.audit import events

    try:
        return events.digest_of(value)
    except amq.UsageError:
        return events.digest_of(_stand_in(value))


def _signs_locally(directory: str) -> bool:
    try:
        config = layer.parse_json(layer.read_file(f"{directory}/config.json", 1 << 20) or b"{}")
    except (amq.AmqError, ValueError):
        return False  # `_submit` reads the file again, and what is wrong is reported when the turn ends.
    return isinstance(config, dict) and (config.get("version"), config.get("mode")) == (1, "local")


def _submit(queue: layer.Queue, me: str, session_id: str | None, about: Json, data: Json) -> None:
    """A signer gets it at once, since what waits in the queue is within the agents' reach."""
    from amq.layers.audit.emitter import Emitter

    emitter = Emitter(queue, me, session_id=session_id)
    try:
        emitter.record(**about, **data)
    except amq.UsageError:
        data = {name: _stand_in(value) for name, value in data.items()}
        emitter.record(**about, **data)


def record(
    base: str, session: str, me: str, event: Json, kind: str, has_failed: bool, queue: Callable[[], layer.Queue]
) -> None:
    tool, given = str(event.get("tool_name", ""))[:200], event.get("session_id") or event.get("conversation_id")
    session_id = given[:200] if isinstance(given, str) else None
    about = {"type": _TYPES.get(kind, "unknown"), "resource": tool}
    about["idempotency_key"] = str(event.get("tool_use_id", ""))[:200]
    about["status"] = "failure" if has_failed else "success"
    data = {name: event[key] for key, name in _NAMES.items() if key in event}
    if not _signs_locally(directory := f"{base}/extensions/audit"):
        try:
            return _submit(queue(), me, session_id, about, data)
        except amq.AmqError as error:
            if error.code == "audit_not_initialized":
                raise
            # The call waits like a local one. The end of the turn tries again, and says if that fails.
    if not session_id:
        from amq.layers.audit import emitter

        session_id = emitter.session_id()
    frame = {"v": 1, "ts_emit": layer.format_time(), "session_id": session_id, "channel": "sdk"}
    frame |= {"agent_id": me, "queue_session": session} | about
    line = layer.to_json({"frame": frame} | {name: digest_of(value) for name, value in data.items()}, indent=False)
    if not os.path.isdir(pending := f"{directory}/pending"):
        layer.make_dir(pending)
    with layer.locked(pending, 10):
        layer.append_file(f"{pending}/new", b"\n" + line)  # The newline first, since a crash may have left half a line.


def sign_waiting(base: str) -> None:
    """Between turns. The signing code is loaded only if a call waits."""
    directory = f"{base}/extensions/audit"
    if not os.path.isdir(waiting := f"{directory}/pending") or os.listdir(waiting) in ([], ["torn"]):
        return
    from amq.layers.audit import pending
    from amq.layers.audit.store import Store

    try:
        pending.sign(Store(directory), timeout=3)  # The host gives a hook 10 seconds.
    except amq.AmqError as error:
        raise amq.AmqError(f"tool calls wait to be signed: {error}", error.code) from None
