"""Turn the proposals in the broker's inboxes into pending requests, or into rejections."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import amq
from amq.layers.effect import connections, contract, notices, payloads, proposing, requests, targets
from amq.layers.effect.config import EffectConfig
from amq.layers.effect.contract import Json
from amq.layers.effect.database import Database
from amq.layers.effect.errors import refusal, warn
from amq.layers.effect.requests import EffectRequest, Proposal

_CHANGE_KEYS = ("expected_pre_digest", "expected_post_digest", "content_size_bytes")
_KEYS = {"task_id", "client_request_id", "target_file_id", "staged", "declared_invocation_context", *_CHANGE_KEYS}
_MAX_BODY = 64 << 10
# These reject the proposal. Any other error is the broker's own trouble, so the proposal waits for the next intake.
_PROPOSERS_MISTAKES = ("target_id_unknown", "request_id_reuse_mismatch", "payload_missing", "usage")


def is_second_hand(header: Mapping[str, Any]) -> bool:
    """Whether mail is forwarded or from another project. Its `from` then does not name an agent that proposes here."""
    return bool(header.get("from_project") or header.get("forwarded_by"))


def _parse(message: amq.Message) -> Json:
    """The fields of a proposal. Raises contract.Invalid."""
    try:
        body = json.loads(message.body_bytes) if len(message.body_bytes) <= _MAX_BODY else None
    except (ValueError, RecursionError):
        body = None  # Refused below, like any other body that is no proposal.
    fields = contract.exact_fields(body, proposing.SCHEMA, _KEYS)
    if not isinstance(fields["staged"], bool):
        raise contract.Invalid("invalid_schema", "staged must be true or false")
    requests.check_identifier("client_request_id", fields["client_request_id"])
    return fields


def _store(config: EffectConfig, db: Database, session: str, message: amq.Message, fields: Json) -> None:
    """Check a proposal, and add it to the requests unless it repeats one of them."""
    handle, id = message.header["from"], fields["client_request_id"]
    connection = connections.open_or_extend(config, db, handle, session)
    context = contract.DeclaredContext.build(fields["declared_invocation_context"])
    requests.check_identifier("task_id", fields["task_id"])
    target = targets.require(config, fields["target_file_id"])
    effect = contract.describe(target, context, id, connection, *(fields[key] for key in _CHANGE_KEYS))
    request = contract.Request(**effect.shared(), task_id=fields["task_id"])
    earlier = requests.find(db, id)
    earlier_binding = contract.RequestBinding(id, earlier.request.digest()) if earlier else None
    verdict = contract.classify_request_replay(earlier_binding, contract.RequestBinding(id, request.digest()))
    if verdict == "request_id_reuse_mismatch":
        raise refusal(verdict)
    if earlier is None:
        if fields["staged"]:
            payloads.load(config, session, handle, request)  # Refuses bytes that are missing or are others.
        row = (id, request.canonical().decode(), handle, session, message.id, message.header["thread"])
        db.change("INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL)", *row, fields["staged"], db.now())
    elif earlier.can_still_run and fields["staged"] and not earlier.is_staged:  # The repeat brings the bytes.
        payloads.load(config, session, handle, request)
        db.change("UPDATE requests SET staged = 1 WHERE client_request_id = ?", id)


def _needs_payload_of(stored: EffectRequest | None, handle: str, session: str) -> bool:
    if stored is None or (stored.handle, stored.session) != (handle, session):
        return False
    return stored.can_still_run and stored.is_staged


def _take_in(config: EffectConfig, db: Database, session: str, message: amq.Message) -> Proposal:
    """Commit the proposal or its rejection. Doing so twice changes nothing."""
    handle, id = message.header["from"], ""
    writer = requests.writer(handle, session)
    with db.writing():
        try:
            if not requests.rejection_of_mail(db, message.id, writer):
                fields = _parse(message)
                id = fields["client_request_id"]
                _store(config, db, session, message, fields)
        except (contract.Invalid, amq.AmqError) as error:
            if isinstance(error, amq.AmqError) and error.code not in _PROPOSERS_MISTAKES:
                raise
            db.change("INSERT INTO rejections VALUES (?, ?, ?, ?)", message.id, writer, id, error.code)
    if id and not _needs_payload_of(requests.find(db, id), handle, session):
        payloads.discard(config, session, handle, id)
    if rejection := requests.rejection_of_mail(db, message.id, writer):
        return rejection
    stored = requests.require(db, id)
    if stored.state == "pending":
        notices.tell_approvers(config, session, handle, id, stored.request.target_file_id)
    return stored


def _answer(mailbox: amq.Mailbox, message: amq.Message, proposal: Proposal) -> None:
    if message.header["from"] == mailbox.me:
        return  # The answer would come back as another proposal, for ever.
    try:
        mailbox.reply(message.id, json.dumps(proposal.to_json()), subject=f"Effect {proposal.state}", kind="status")
    except amq.AmqError as error:
        warn(f"{message.header['from']} was not told: {error}")


def run(config: EffectConfig, db: Database) -> list[Proposal]:
    """Take in and answer the proposals of every session, and return them. The caller holds `config.locked()`."""
    proposals = []
    for session in ("", *config.base.sessions()):
        queue = config.base.sibling(session)
        if config.broker not in queue.handles() or not any(queue.files(config.broker, box) for box in ("new", "held")):
            continue
        # Mail that is still leased was left by an intake that died. It is answered once the lease has run out.
        for message in list(queue.scan(config.broker, "held")):
            if not is_second_hand(message.header):
                _take_in(config, db, session, message)
        with db.writing():  # If the database cannot be written, fail here and use up none of a message's attempts.
            mailbox = queue.mailbox(config.broker)
        for message in mailbox.messages(timeout=0, lease=60):
            if is_second_hand(message.header):
                reason = "the broker takes no forwards, and no proposals from other projects"
                mailbox.nack(message.id, reason, dead=True)
                continue
            proposal = _take_in(config, db, session, message)
            _answer(mailbox, message, proposal)
            proposals.append(proposal)
    return proposals
