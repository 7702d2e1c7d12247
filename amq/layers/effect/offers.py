"""What the effect layer adds to the audit chain, to `status` and to `doctor`."""

from __future__ import annotations

import json
import shlex
from collections.abc import Callable, Iterator
from typing import Any

import amq
from amq.layer import Queue
from amq.layers.effect import config, targets
from amq.layers.effect.broker import Broker
from amq.layers.effect.requests import EffectRequest


def audit_events(queue: Queue, warn: Callable[[str], None]) -> Iterator[dict[str, Any]]:
    if not config.is_set_up(queue):
        return
    with Broker(queue) as broker:
        applied = broker.applied()
    for stored in applied:
        evidence = stored.to_json()
        approval = {key: evidence[key] for key in ("request_digest", "decision_id", "approver")}
        yield {
            "type": "effect.result",
            "id": stored.id,
            "writer": stored.writer,
            "at": stored.finished_at,
            "facts": evidence["result"] | approval | {"client_request_id": stored.id},
            "digests": {"evidence_sha256": evidence},
            "more": {"status": "success" if stored.state == "completed" else "failure"},
        }


def check(queue: Queue) -> dict[str, str] | None:
    if not config.is_set_up(queue):
        return None
    try:
        with Broker(queue) as broker:
            targets.registry(broker.config)
    except amq.AmqError as error:
        return {"name": "File changes", "status": "error", "message": str(error)}
    return None


def _need(stored: EffectRequest, approver: str) -> dict[str, str]:
    target = json.dumps(stored.request.target_file_id)
    if stored.state == "approved":
        text = f"{stored.writer}'s change to {target} is approved, but not applied"
        alert = f"{stored.writer}'s file change is approved, but not applied"
        command = ["amq", "effect", "apply", *(["--"] if stored.id.startswith("-") else []), stored.id]
    else:
        text = f"{stored.writer} waits for approval to change {target}"
        alert = f"{stored.writer} waits for your approval of a file change"
        command = ["amq", "effect", "review", "--me", approver]
    return {"kind": "effect", "text": text, "command": shlex.join(command), "id": stored.id, "alert": alert}


def needs_you(queue: Queue) -> list[dict[str, str]]:
    try:
        with Broker(queue) as broker:
            waiting, approvers = broker.waiting(), broker.config.approvers
    except amq.AmqError:
        return []  # `doctor` and the page say what is broken.
    return [_need(stored, "user" if "user" in approvers else approvers[0]) for stored in waiting]
