"""What the effect layer adds to the audit chain, to `status` and to `doctor`."""

from __future__ import annotations

import json
import shlex
from collections.abc import Callable, Iterator
from typing import Any

import amq
from amq.layer import Queue
from amq.layers.effect import broker, home


def audit_events(queue: Queue, warn: Callable[[str], None]) -> Iterator[dict[str, Any]]:
    if not home.is_set_up(queue):
        return
    with broker.Broker(queue) as source:
        results = source.results()
    for record in results:
        id = record["effect"]["client_request_id"]
        approval = {key: record[key] or "" for key in ("request_digest", "decision_id", "approver")}
        yield {
            "type": "effect.result",
            "id": id,
            "writer": record["writer"],
            "at": record["finished_at"],
            "facts": record["result"] | approval | {"client_request_id": id},
            "digests": {"evidence_sha256": record},
            "more": {"status": "success" if record["state"] == "completed" else "failure"},
        }


def check(queue: Queue) -> dict[str, str] | None:
    if not home.is_set_up(queue):
        return None
    try:
        with broker.Broker(queue) as source:
            source.home.registry()
    except amq.AmqError as error:
        return {"name": "File changes", "status": "error", "message": str(error)}
    return None


def needs_you(queue: Queue) -> list[dict[str, str]]:
    try:
        with broker.Broker(queue) as source:
            pending, approvers = source.listing("pending"), source.home.approvers
    except amq.AmqError:
        return []  # `doctor` and the page say what is broken.
    command = shlex.join(["amq", "effect", "review", "--me", "user" if "user" in approvers else approvers[0]])
    return [
        {
            "kind": "effect",
            "text": f"{view['writer']} waits for approval to change {json.dumps(view['effect']['target_file_id'])}",
            "command": command,
        }
        for view in pending
    ]
