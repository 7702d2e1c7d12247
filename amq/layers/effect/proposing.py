"""The proposer's side: stage the bytes, and send the broker their description."""

from __future__ import annotations

import json
import uuid

import amq
from amq.layers.effect import contract, notices, payloads, requests
from amq.layers.effect.contract import Json
from amq.layers.effect.errors import as_usage_error
from amq.layers.effect.home import Home

SCHEMA = "amq.effect.proposal.v1"


@as_usage_error()
def propose(
    home: Home,
    me: str,
    target_id: str,
    data: bytes,
    pre: str,
    *,
    request_id: str | None = None,
    task: str | None = None,
    stage: bool = True,
) -> Json:
    request_id = str(uuid.uuid4()) if request_id is None else request_id
    requests.storable("client_request_id", request_id)
    requests.storable("task_id", task := request_id if task is None else task)
    contract.check("expected_pre_digest", pre)
    contract.check_bytes(data, home.target(target_id).maximum_size_bytes, post := contract.digest_of(data))
    if pre == post:
        raise amq.UsageError("the new content is the same as the old; change it", "invalid_executor_input")
    mailbox, session = home.queue.mailbox(me), home.queue.session
    context = contract.DeclaredContext(
        "amq", amq.__version__, home.config_digest, me, session or "-", "amq.effect.propose", request_id
    )
    body: Json = {"schema": SCHEMA, "task_id": task, "client_request_id": request_id, "target_file_id": target_id}
    body |= {"expected_pre_digest": pre, "expected_post_digest": post, "content_size_bytes": len(data)}
    body |= {"staged": stage, "declared_invocation_context": context.as_dict()}
    home.queue.mailbox(home.broker)
    with home.locked():
        staged_now = stage and payloads.stage(home, me, request_id, data)
        try:
            sent = mailbox.send(home.broker, json.dumps(body), subject="Effect proposal", allow_unknown=True)
        except amq.AmqError as error:
            if staged_now and not isinstance(error, amq.DeliveryError):
                payloads.discard(home, session, me, request_id)
            raise
    # No broker need be running, so the approvers hear of it now. Intake repeats this, and the key makes it one.
    notices.tell_approvers(home, session, me, request_id, target_id)
    sent_as = {"client_request_id": request_id, "msg_id": sent.id, "expected_post_digest": post}
    return {"schema_version": 1, **sent_as, "state": "sent"}
