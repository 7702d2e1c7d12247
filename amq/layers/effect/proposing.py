"""The proposer's side: stage the bytes, and send the broker their description."""

from __future__ import annotations

import json
import uuid
from typing import NamedTuple

import amq
from amq.layers.effect import contract, notices, payloads, requests, targets
from amq.layers.effect.config import EffectConfig
from amq.layers.effect.contract import Json
from amq.layers.effect.errors import as_usage_error

SCHEMA = "amq.effect.proposal.v1"


class SentProposal(NamedTuple):
    request_id: str
    message_id: str
    writer: str
    post_digest: str

    def to_json(self) -> Json:
        return {
            "schema_version": 1,
            "client_request_id": self.request_id,
            "msg_id": self.message_id,
            "expected_post_digest": self.post_digest,
            "state": "sent",
        }


@as_usage_error()
def propose(
    config: EffectConfig,
    me: str,
    target_id: str,
    data: bytes,
    pre_digest: str,
    *,
    request_id: str | None = None,
    task: str | None = None,
    stage: bool = True,
) -> SentProposal:
    """Propose that a target, whose content now has `pre_digest`, should hold `data`."""
    if request_id is None:
        request_id = str(uuid.uuid4())
    if task is None:
        task = request_id
    requests.check_identifier("client_request_id", request_id)
    requests.check_identifier("task_id", task)
    contract.check("expected_pre_digest", pre_digest)
    post_digest = contract.digest_of(data)
    contract.check_bytes(data, targets.require(config, target_id).maximum_size_bytes, post_digest)
    if pre_digest == post_digest:
        raise amq.UsageError("the new content is the same as the old; change it", "invalid_executor_input")
    mailbox, session = config.queue.mailbox(me), config.queue.session
    context = contract.DeclaredContext(
        "amq", amq.__version__, config.digest, me, session or "-", "amq.effect.propose", request_id
    )
    body = {
        "schema": SCHEMA,
        "task_id": task,
        "client_request_id": request_id,
        "target_file_id": target_id,
        "expected_pre_digest": pre_digest,
        "expected_post_digest": post_digest,
        "content_size_bytes": len(data),
        "staged": stage,
        "declared_invocation_context": context.as_dict(),
    }
    config.queue.mailbox(config.broker)  # Makes it, if this is the session's first proposal.
    with config.locked():
        has_staged = stage and payloads.stage(config, me, request_id, data)
        try:
            sent = mailbox.send(config.broker, json.dumps(body), subject="Effect proposal", allow_unknown=True)
        except amq.AmqError as error:
            if has_staged and not isinstance(error, amq.DeliveryError):  # After that one, the broker may have the mail.
                payloads.discard(config, session, me, request_id)
            raise
    # No broker need be running, so tell the approvers now. Intake tells them too, but the notice is delivered once.
    notices.tell_approvers(config, session, me, request_id, target_id)
    return SentProposal(request_id, sent.id, requests.writer(mailbox.me, session), post_digest)
