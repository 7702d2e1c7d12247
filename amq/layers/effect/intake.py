"""Turn the proposals in the broker's inboxes into pending requests, or into rejections."""

from __future__ import annotations

import json

import amq
from amq.layers.effect import contract, notices, payloads, proposing, requests
from amq.layers.effect.contract import Json
from amq.layers.effect.database import Database
from amq.layers.effect.errors import refusal
from amq.layers.effect.home import Home

_CHANGE = ("expected_pre_digest", "expected_post_digest", "content_size_bytes")
_KEYS = {"task_id", "client_request_id", "target_file_id", "staged", "declared_invocation_context", *_CHANGE}
_MAX_BODY = 64 << 10
_SENDERS_FAULTS = ("target_id_unknown", "request_id_reuse_mismatch", "payload_missing")


def _parse(message: amq.Message) -> Json:
    try:
        body = json.loads(message.body_bytes) if len(message.body_bytes) <= _MAX_BODY else None
    except (ValueError, RecursionError):
        body = None
    proposal = contract.closed(body, proposing.SCHEMA, _KEYS)
    if not isinstance(proposal["staged"], bool):
        raise contract.Invalid("invalid_schema", "staged must be true or false")
    requests.storable("client_request_id", proposal["client_request_id"])
    return proposal


def _store(home: Home, db: Database, session: str, message: amq.Message, proposal: Json) -> None:
    handle, id = message.header["from"], proposal["client_request_id"]
    connection = requests.connect(home, db, handle, session)
    context = contract.DeclaredContext.build(proposal["declared_invocation_context"])
    requests.storable("task_id", proposal["task_id"])
    target = home.target(proposal["target_file_id"])
    effect = contract.describe(target, context, id, connection, *(proposal[key] for key in _CHANGE))
    request = contract.Request(**effect.shared(), task_id=proposal["task_id"])
    earlier = requests.find(db, id)
    known = contract.RequestBinding(id, earlier.request.digest()) if earlier else None
    verdict = contract.classify_request_replay(known, contract.RequestBinding(id, request.digest()))
    if verdict == "request_id_reuse_mismatch":
        raise refusal(verdict)
    if earlier and earlier.live() and proposal["staged"] and not earlier.row["staged"]:
        payloads.load(home, session, handle, request)
        db.change("UPDATE requests SET staged = 1 WHERE client_request_id = ?", id)
    if verdict == "new_request":
        if proposal["staged"]:
            payloads.load(home, session, handle, request)
        db.change(
            "INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL)",
            *(id, request.canonical().decode(), handle, session, message.id, message.header["thread"]),
            *(proposal["staged"], db.now()),
        )


def _admit(home: Home, db: Database, session: str, message: amq.Message) -> Json:
    """Commit the proposal or its rejection. Doing so twice changes nothing."""
    handle, id = message.header["from"], ""
    key = (message.id, requests.writer(handle, session))
    rejected = "SELECT * FROM rejections WHERE msg_id = ? AND writer = ?"
    with db.writing():
        try:
            if not db.row(rejected, *key):
                id = (proposal := _parse(message))["client_request_id"]
                _store(home, db, session, message, proposal)
        except (contract.Invalid, amq.AmqError) as error:
            if isinstance(error, amq.AmqError) and error.code not in (*_SENDERS_FAULTS, "usage"):
                raise
            db.change("INSERT INTO rejections VALUES (?, ?, ?, ?)", *key, id, error.code)
    row = db.row(rejected, *key)
    record = requests.find(db, id) if id else None
    if id and not (
        record and record.live() and record.row["staged"] and (record.handle, record.session) == (handle, session)
    ):
        payloads.discard(home, session, handle, id)
    if row or not record:
        return requests.rejection(row or {})
    if record.state == "pending":
        notices.tell_approvers(home, session, handle, id, record.effect.target_file_id)
    return record.view()


def _is_from_its_proposer(message: amq.Message) -> bool:
    """Otherwise a forwarder, or another project's agent, would act as our own agent of that name."""
    return not (message.header.get("from_project") or message.header.get("forwarded_by"))


def run(home: Home, db: Database) -> list[Json]:
    """The answer given to each proposal. Hold the home's lock."""
    answers = []
    for session in ("", *home.base.sessions()):
        queue = home.base.sibling(session)
        if home.broker not in queue.handles() or not any(queue.files(home.broker, box) for box in ("new", "held")):
            continue
        for message in list(queue.scan(home.broker, "held")):  # An intake died. Its reply follows when the lease ends.
            if _is_from_its_proposer(message):
                _admit(home, db, session, message)
        with db.writing():  # A store that cannot be written must not use up the attempts of a message.
            mailbox = queue.mailbox(home.broker)
        for message in mailbox.messages(timeout=0, lease=60):
            if not _is_from_its_proposer(message):
                mailbox.nack(
                    message.id, "the broker takes no forwards, and no proposals from other projects", dead=True
                )
                continue
            answers.append(answer := _admit(home, db, session, message))
            try:
                if message.header["from"] != home.broker:
                    mailbox.reply(message.id, json.dumps(answer), subject=f"Effect {answer['state']}", kind="status")
            except amq.AmqError as error:
                home.warn(f"{message.header['from']} was not told: {error}")
    return answers
