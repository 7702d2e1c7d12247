"""Check a frame, and reduce each event in it to what a receipt may hold: identifiers and digests."""

from __future__ import annotations

import re
from datetime import datetime
from typing import Any

from amq.layers.audit import frames, keys, sdk, taxonomy
from amq.layers.audit.frames import Json, invalid

RISKS = ("low", "medium", "high", "critical")
STATUSES = ("success", "failure", "pending")
OWN = "local.amq."
DROPPED = "agent_receipts.events_dropped"
SEALED = {  # Each with its risk.
    "message.sent": "low",
    "message.delivered": "low",
    "message.drained": "low",
    "message.dlq": "low",
    "message.cancelled": "low",
    "message.forwarded": "low",
    "message.changed": "high",
    "decision.recorded": "low",
    "decision.changed": "high",
    "effect.result": "medium",
}
_ENVELOPE = {"v", "ts_emit", "session_id", "channel", "agent_id", "queue_session", "drop_count", "op", "events"}
_RECORDED = {"type", "resource", "status", "risk", "decision", "input", "output", "error", "idempotency_key"}
_OBSERVED = {"type", "time", "agent_id", "queue_session", "id", "status", "thread", "facts", "if_changed"}
_CUSTOM_TYPE = re.compile(r"[a-z][a-z0-9-]*(\.[A-Za-z0-9_-]+){2,}")


def _plain(value: Any, depth: int = 0) -> Any:
    """RFC 8785 knows only doubles, and the SDK would print a larger integer in full."""
    if depth > 100:
        raise ValueError("it is nested more than 100 deep")
    if isinstance(value, dict):
        return {key: _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    return float(value) if type(value) is int and abs(value) > 2**53 else value


def canonical(value: Any) -> bytes:
    return str(sdk.obsigna.canonicalize(value)).encode()


def digest_of(value: Any) -> str:
    try:
        return keys.digest(canonical(_plain(value)))
    except (TypeError, ValueError, OverflowError) as error:
        raise invalid(f"the input or output has no canonical form ({error}); correct it") from None


def text(source: Json, key: str, choices: tuple[str, ...] = (), *, required: bool = False) -> str:
    value = source.get(key, "")
    if not isinstance(value, str) or (required and not value):
        raise invalid(f"{key} must be text that is not empty")
    if len(encoded := value.encode(errors="replace")) > 1024 or encoded.decode() != value:
        raise invalid(f"{key} must be at most 1,024 bytes of valid UTF-8; shorten it")
    if value and choices and value not in choices:
        raise invalid(f'{key} "{value}" is not one of {", ".join(choices)}')
    return value


def _time(source: Json, key: str) -> str:
    try:
        if (moment := datetime.fromisoformat(text(source, key))).tzinfo:
            return frames.stamp(moment)
    except (ValueError, OverflowError):
        pass  # Reported below, like a time without a zone.
    raise invalid(f"{key} must be an RFC 3339 time")


def _set(**fields: Any) -> Json:
    return {key: value for key, value in fields.items() if value}


class Event:
    """The parts of a receipt that the emitter has a say in."""

    def __init__(self, kind: str, risk: str, time: str, resource: str, session_id: str, source: str) -> None:
        self.session_id, self.agent_id = session_id, ""
        self.action: Json = {"type": kind, "risk_level": risk, "timestamp": time}
        self.action["target"] = _set(system="amq", resource=resource)
        self.outcome: Json = {"status": "success"}
        self.ours: Json = {"source": source}  # Goes under `issuer.runtime.amq`.
        self.subject: Json = {}
        self.identity: list[str] = []  # Of an observed event: what it is sealed once by.
        self.if_changed = False

    @property
    def content_digest(self) -> str:
        """Of the message or decision that was observed, or ""."""
        return str(self.ours.get("message_sha256") or self.ours.get("decision_sha256") or "")


def own(name: str, risk: str, chain_id: str, session_id: str) -> Event:
    return Event(f"{OWN}audit.{name}", risk, frames.stamp(), chain_id, session_id, "audit")


def _recorded(frame: Json, session_id: str) -> Event:
    kind = text(frame, "type", required=True)
    standard = taxonomy.is_in_the_sdk(kind)
    if kind.lower().startswith((OWN, "agent_receipts.")) or not (standard or _CUSTOM_TYPE.fullmatch(kind)):
        step = "use a standard one, such as filesystem.file.modify, or your own, such as com.example.deploy"
        raise invalid(f'"{kind}" is reserved or is not an action type; {step}')
    floor = taxonomy.least_risk(kind)
    risk = text(frame, "risk", RISKS) or floor
    if RISKS.index(risk) < RISKS.index(floor):
        raise invalid(f"the risk of {kind} is at least {floor}; it can be raised, not lowered")
    decision = text(frame, "decision", ("allowed", "denied", "pending"))
    status = text(frame, "status", STATUSES)
    if decision == "denied" and status not in ("", "failure"):
        raise invalid("what was denied has the status failure; leave the status out")
    event = Event(kind, risk, _time(frame, "ts_emit"), text(frame, "resource"), session_id, "record")
    if kind == "unknown" and frame.get("resource"):  # The format wants the name of the tool here.
        event.action["target"]["system"] = frame["resource"]
    event.agent_id = text(frame, "agent_id")
    event.ours |= _set(queue_session=text(frame, "queue_session"), decision=decision)
    event.action |= _set(idempotency_key=text(frame, "idempotency_key"))
    event.action |= _set(parameters_hash="input" in frame and digest_of(frame["input"]))
    event.outcome = _set(
        status=status or {"denied": "failure", "pending": "pending"}.get(decision, "success"),
        error=text(frame, "error"),
        response_hash="output" in frame and digest_of(frame["output"]),
    )
    return event


def has_null(value: Any) -> bool:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return value is None or any(has_null(child) for child in children if not isinstance(child, str))


def identity_of(seen: Json) -> list[str]:
    kind = text(seen, "type", tuple(SEALED), required=True)
    return [
        kind.partition(".")[2],
        text(seen, "queue_session"),
        text(seen, "agent_id"),
        text(seen, "id", required=True),
    ]


def _observed(seen: Any, session_id: str) -> Event:
    if not (isinstance(seen, dict) and seen.keys() <= _OBSERVED and isinstance(facts := seen.get("facts"), dict)):
        raise invalid("an observed event has unknown or missing fields")
    digest_of(facts)
    if has_null(facts) or facts.keys() & {"source", "signer", "queue_session"}:
        raise invalid("the facts of an observed event hold a null, or a key that only the signer sets")
    identity = identity_of(seen)
    resource = "/".join(filter(None, identity[1:]))
    event = Event(OWN + seen["type"], SEALED[seen["type"]], _time(seen, "time"), resource, session_id, "seal")
    event.identity, event.agent_id, event.if_changed = identity, identity[2], bool(seen.get("if_changed"))
    event.action["idempotency_key"] = digest_of(identity)
    event.outcome["status"] = text(seen, "status", ("success", "failure")) or "success"
    event.ours |= _set(queue_session=identity[1]) | _plain(facts)
    event.subject = _set(correlation_id=text(seen, "thread"))
    return event


def as_changed(event: Event, old_digest: str) -> Event:
    """For a message or a decision that was sealed with other content."""
    new_digest, resource = event.content_digest, event.action["target"]["resource"]
    kind, id_key = ("message", "msg_id") if "message_sha256" in event.ours else ("decision", "decision_id")
    changed = Event(f"{OWN}{kind}.changed", "high", frames.stamp(), resource, event.session_id, "seal")
    changed.identity, changed.agent_id = ["changed", *event.identity[1:], new_digest], event.agent_id
    changed.action["idempotency_key"] = digest_of(changed.identity)
    changed.ours |= _set(queue_session=event.identity[1]) | {id_key: event.identity[3]}
    changed.ours |= {"old_sha256": old_digest, "new_sha256": new_digest}
    return changed


def from_frame(frame: Json) -> list[Event]:
    """A frame cannot number, date, hash or sign: any key that is not known here is refused."""
    channel = text(frame, "channel", ("cli", "sdk", "seal"), required=True)
    if unknown := frame.keys() - _ENVELOPE - (set() if channel == "seal" else _RECORDED):
        raise invalid(f"a frame may not set {', '.join(sorted(unknown))[:200]}")
    session_id, dropped = text(frame, "session_id", required=True), frame.get("drop_count", 0)
    if type(dropped) is not int or not 0 <= dropped < 2**53:
        raise invalid("drop_count must be a whole number, 0 or more")
    if channel != "seal":
        events = [_recorded(frame, session_id)]
    elif isinstance(observed := frame.get("events"), list):
        events = [_observed(seen, session_id) for seen in observed]
    else:
        raise invalid("a seal frame needs a list of events")
    if dropped:
        gap = Event(DROPPED, "low", _time(frame, "ts_emit"), "", session_id, "audit")
        gap.action["emitter_metadata"] = {"drop_count": dropped}
        events.insert(0, gap)
    return events
