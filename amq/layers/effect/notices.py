"""The broker's mail. The store is the truth, so a notice that cannot be sent is only a warning."""

from __future__ import annotations

import hashlib
import json
from typing import Any

import amq
from amq.layers.effect import requests
from amq.layers.effect.home import Home


def _send(home: Home, session: str, to: str, body: str, **options: Any) -> None:
    key = hashlib.sha256(repr((to, body, options)).encode()).hexdigest()  # So that a retry sends it once.
    try:
        home.base.sibling(session).mailbox(home.broker).send(to, body, key=key, allow_unknown=True, **options)
    except amq.AmqError as error:
        home.warn(f"{to} was not told: {error}")


def tell_approvers(home: Home, session: str, handle: str, request_id: str, target_id: str) -> None:
    """Each in the proposer's session if it has a mailbox there, and otherwise at the base root."""
    here = home.base.sibling(session).handles()
    proposal = f"{requests.writer(handle, session)} proposes a change to {json.dumps(target_id, ensure_ascii=False)}"
    for approver in home.approvers:
        if approver != handle:
            body = f"{proposal}, as request {json.dumps(request_id, ensure_ascii=False)}.\n"
            body += f"See the diff and answer with: amq effect review --me {approver}\n"
            where = session if approver in here else ""
            # It is answered by a review, not by a reply.
            _send(home, where, approver, body, subject="Please review a file change", kind="todo", request=False)


def tell_proposer(home: Home, record: requests.Record) -> None:
    if not record.session or record.session in home.base.sessions():
        place = {"thread": record.row["thread"], "refs": [record.row["msg_id"]], "kind": "status"}
        _send(home, record.session, record.handle, json.dumps(record.view()), subject=f"Effect {record.state}", **place)
