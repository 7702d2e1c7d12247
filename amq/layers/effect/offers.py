"""What the effect layer adds to the audit chain."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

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
