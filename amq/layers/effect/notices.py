"""The broker's mail. What counts is in the database, so a notice that cannot be sent is only a warning."""

from __future__ import annotations

import hashlib
import json
from typing import Any

import amq
from amq import layer
from amq.layers.effect import requests
from amq.layers.effect.config import EffectConfig
from amq.layers.effect.errors import warn


def _send(config: EffectConfig, session: str, to: str, body: str, **options: Any) -> None:
    key = hashlib.sha256(repr((to, body, options)).encode()).hexdigest()  # So that a retry sends it once.
    try:
        config.base.sibling(session).mailbox(config.broker).send(to, body, key=key, allow_unknown=True, **options)
    except amq.AmqError as error:
        warn(f"{to} was not told: {error}")


def _session_of_approver(config: EffectConfig, handle: str, proposers_session: str) -> str:
    """Where it runs, the proposer's session if possible. If it runs nowhere, where it has a mailbox to come back to."""
    if sessions := config.base.sessions_of(handle):
        return proposers_session if proposers_session in sessions else sessions[0]
    return proposers_session if handle in config.base.sibling(proposers_session).handles() else ""


def tell_approvers(config: EffectConfig, session: str, handle: str, request_id: str, target_id: str) -> None:
    """Write to each approver but the proposer, who is `handle` in `session`."""
    target, request = json.dumps(target_id, ensure_ascii=False), json.dumps(request_id, ensure_ascii=False)
    proposal = f"{requests.writer(handle, session)} proposes a change to {target}, as request {request}."
    for approver in config.approvers:
        try:
            to, where = layer.split_address(approver)
            if where is None:
                where = _session_of_approver(config, to, session)
        except amq.AmqError as error:
            warn(f"{approver} was not told: {error}")
            continue
        if to != handle:
            body = f"{proposal}\nSee the diff and answer with: amq effect review --me {approver}\n"
            # It is no request, since it is answered by a review and not by a reply.
            _send(config, where, to, body, subject="Please review a file change", kind="todo", request=False)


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
