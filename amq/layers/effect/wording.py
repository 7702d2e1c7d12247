"""The broker's mail, which is written for programs, as a person should see it."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

import amq
from amq.layer import Queue
from amq.layers.effect import intake, proposing
from amq.layers.effect.broker import Broker
from amq.layers.effect.config import EffectConfig
from amq.layers.effect.contract import Json
from amq.layers.effect.executor import ApplyResult
from amq.layers.effect.requests import EffectRequest

_STATES = {"pending": "waits for approval", "completed": "was approved and applied", "expired": "has expired"}
_CAUSES = {
    "pre_digest_mismatch": "the file has changed since the proposal",
    "pre_size_exceeded": "the file has grown past its size limit",
    "target_missing": "the file has gone",
    "target_not_regular_file": "it is not a regular file",
    "target_read_failed": "the file cannot be read",
    "target_observation_unstable": "something else was writing to the file",
    "containment_violation": "its path leads through a link, or out of the workspace",
    "metadata_preservation_failed": "its owner, mode or attributes could not be kept",
}


def failure(result: ApplyResult) -> str:
    """What a failed apply has left, why, and the next step."""
    cause = _CAUSES.get(result.reason_code, result.reason_code.replace("_", " "))
    if result.outcome in ("not_attempted", "target_unchanged"):
        return f"{result.canonical_relpath} was not changed: {cause}. Have the change proposed again"
    return f"{result.canonical_relpath} may or may not have been changed: {cause}. Look at the file"


def _broker_handle(queue: Queue) -> str:
    try:
        return EffectConfig(queue).broker
    except amq.AmqError:
        return ""  # `doctor` and the page say what is broken.


def _asks_for_review(header: Mapping[str, Any], broker: str) -> bool:
    """Whether this is the notice that an approver gets of a new proposal."""
    return (header["from"], header.get("kind")) == (broker, "todo") and not intake.is_second_hand(header)


def covers(queue: Queue) -> Callable[[Mapping[str, Any]], bool]:
    """Tells the mail that `status` should not list as needing the person, since it lists the pending change itself."""
    return functools.partial(_asks_for_review, broker=_broker_handle(queue))


def _as_code(words: object) -> str:
    return f"`{str(words).replace('`', '')}`"


def _sentence(proposal: Mapping[str, Any]) -> str:
    """The state of a proposal, from its JSON."""
    target = _as_code(proposal["effect"]["target_file_id"]) if "effect" in proposal else "a file"
    writer = f" by {_as_code(proposal['writer'])}" if proposal.get("writer") else ""
    state = _STATES.get(proposal["state"], f"is {proposal['state']}")
    code = str(proposal.get("reason_code", "ok"))
    reason = f" ({_CAUSES.get(code) or _as_code(code)})" if code != "ok" else ""
    return f"The change to {target}{writer} {state}{reason}."


def explain(queue: Queue) -> Callable[[amq.Message], str]:
    """Gives a sentence to show in place of mail to or from the broker, and "" for any other mail."""
    broker_handle = _broker_handle(queue)

    @functools.cache
    def requests_by_id() -> dict[str, Json]:
        with Broker(queue) as broker:
            return {stored.id: stored.to_json() for stored in broker.listing() if isinstance(stored, EffectRequest)}

    def in_words(mail: amq.Message) -> str:
        if broker_handle not in (mail.sender, *mail.to) or intake.is_second_hand(mail.header):
            return ""
        try:
            if _asks_for_review(mail.header, broker_handle):
                quoted_id = re.split(r"as request |\.\n", mail.body)[1]  # As `notices.tell_approvers` wrote it.
                return _sentence(requests_by_id()[json.loads(quoted_id)])
            body = json.loads(mail.body)
            if body.get("schema") == proposing.SCHEMA:
                return f"I propose a change to {_as_code(body['target_file_id'])}."
            if mail.sender != broker_handle:
                return ""
            if body["state"] == "pending":  # The broker's first answer, which may have stopped being true.
                return _sentence(requests_by_id()[body["effect"]["client_request_id"]])
            return _sentence(body)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError, amq.AmqError):
            return ""  # Anyone can send the broker anything. The page then shows the mail as it is.

    return in_words
