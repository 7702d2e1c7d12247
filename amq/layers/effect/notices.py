"""The broker's mail. What counts is in the database, so a notice that cannot be sent is only a warning."""

from __future__ import annotations

import hashlib
import json
from typing import Any

import amq
from amq.layers.effect import requests
from amq.layers.effect.config import EffectConfig
from amq.layers.effect.errors import warn


def _send(config: EffectConfig, session: str, to: str, body: str, **options: Any) -> None:
    key = hashlib.sha256(repr((to, body, options)).encode()).hexdigest()  # So that a retry sends it once.
    try:
        config.base.sibling(session).mailbox(config.broker).send(to, body, key=key, allow_unknown=True, **options)
    except amq.AmqError as error:
        warn(f"{to} was not told: {error}")


def tell_approvers(config: EffectConfig, session: str, handle: str, request_id: str, target_id: str) -> None:
    """Write to each approver in the proposer's session if it has a mailbox there, and otherwise at the base root."""
    in_session = config.base.sibling(session).handles()
    target, request = json.dumps(target_id, ensure_ascii=False), json.dumps(request_id, ensure_ascii=False)
    proposal = f"{requests.writer(handle, session)} proposes a change to {target}, as request {request}."
    for approver in config.approvers:
        if approver == handle:
            continue
        body = f"{proposal}\nSee the diff and answer with: amq effect review --me {approver}\n"
        where = session if approver in in_session else ""
        # It is no request, since it is answered by a review and not by a reply.
        _send(config, where, approver, body, subject="Please review a file change", kind="todo", request=False)


def tell_proposer(config: EffectConfig, stored: requests.EffectRequest) -> None:
    """Send the proposer its request's state, unless its session has been removed."""
    if stored.session and stored.session not in config.base.sessions():
        return
    _send(
        config,
        stored.session,
        stored.handle,
        json.dumps(stored.to_json()),
        subject=f"Effect {stored.state}",
        thread=stored.thread,
        refs=[stored.message_id],
        kind="status",
    )
