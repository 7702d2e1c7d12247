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


def needs_you(queue: Queue) -> list[dict[str, str]]:
    try:
        with Broker(queue) as broker:
            pending, approvers = broker.pending(), broker.config.approvers
    except amq.AmqError:
        return []  # `doctor` and the page say what is broken.
    command = shlex.join(["amq", "effect", "review", "--me", "user" if "user" in approvers else approvers[0]])
    return [
        {
            "kind": "effect",
            "text": f"{stored.writer} waits for approval to change {json.dumps(stored.request.target_file_id)}",
            "command": command,
            "id": stored.id,
            "alert": f"{stored.writer} waits for your approval of a file change",
        }
        for stored in pending
    ]
