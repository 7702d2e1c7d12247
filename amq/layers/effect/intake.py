"""Turn the proposals in the broker's inboxes into pending requests, or into rejections."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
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
# These would meet every proposal, so they stop the intake. Any other holds up only its own proposal or session.
_FAULTS_OF_THE_STORE = ("store_unavailable", "reservation_store_unavailable", "reservation_store_busy")
_LEASE = 60  # Seconds.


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


def _cancel(config: EffectConfig, db: Database, session: str, notice: amq.Message) -> None:
    """Act on `amq cancel` of a proposal that the broker had read. That is possible until it has been answered."""
    handle, message_id = notice.header["from"], str(notice.header["cancels"])
    stored = requests.from_mail(db, message_id, handle, session)
    if stored is None:  # It is still leased, and must not be taken in later.
        row = (message_id, requests.writer(handle, session))
        with db.writing():
            db.change("INSERT OR IGNORE INTO rejections VALUES (?, ?, '', 'request_cancelled')", *row)
    elif stored.can_still_run:
        requests.mark_expired(db, stored.id, "request_cancelled")
        payloads.discard(config, session, handle, stored.id)
        notices.tell_proposer(config, requests.require(db, stored.id))


class Intake:
    """Making one takes in and answers the `proposals` of every session. The caller holds `config.locked()`.

    `stuck_sessions` are those in which a proposal, or the broker's mailbox, could not be read. A warning says why.
    """

    def __init__(self, config: EffectConfig, db: Database) -> None:
        self._config, self._db = config, db
        self.proposals: list[Proposal] = []
        self.stuck_sessions: set[str] = set()
        for session in ("", *config.base.sessions()):
            with self._going_on_after_a_failure(session, f"the proposals in {session or 'the base root'} wait"):
                self._take_in_session(session)

    @contextmanager
    def _going_on_after_a_failure(self, session: str, consequence: str) -> Iterator[None]:
        try:
            yield
        except amq.AmqError as error:
            if error.code in _FAULTS_OF_THE_STORE:
                raise
            self.stuck_sessions.add(session)
            warn(f"{consequence}: {error}")

    def _take_in_session(self, session: str) -> None:
        broker, queue = self._config.broker, self._config.base.sibling(session)
        if broker not in queue.handles() or not any(queue.files(broker, box) for box in ("new", "held")):
            return
        # Mail that is still leased was left by an intake that failed. It is answered once the lease has run out.
        for message in list(queue.scan(broker, "held")):
            if not (is_second_hand(message.header) or "cancels" in message.header):
                with self._going_on_after_a_failure(session, f"the proposal in {message.id} waits"):
                    _take_in(self._config, self._db, session, message)
        with self._db.writing():  # If the database cannot be written, fail here and use up no message's attempts.
            mailbox = queue.mailbox(broker)
        while leased := mailbox.recv(timeout=0, lease=_LEASE):
            try:
                with self._going_on_after_a_failure(session, f"the proposal in {leased.id} waits"):
                    self._handle(mailbox, session, leased)
            except amq.AmqError:
                mailbox.nack(leased.id, "the broker's store could not be used")
                raise

    def _handle(self, mailbox: amq.Mailbox, session: str, message: amq.Message) -> None:
        if is_second_hand(message.header):
            mailbox.nack(message.id, "the broker takes no forwards, and no proposals from other projects", dead=True)
            return
        if "cancels" in message.header:
            _cancel(self._config, self._db, session, message)
        else:
            proposal = _take_in(self._config, self._db, session, message)
            _answer(mailbox, message, proposal)
            self.proposals.append(proposal)
        mailbox.ack(message.id)
