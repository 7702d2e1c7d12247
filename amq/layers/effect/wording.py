"""The broker's mail, which is written for programs, as a person should see it."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

import amq
from amq.layer import Queue
from amq.layers.effect import proposing
from amq.layers.effect.broker import Broker
from amq.layers.effect.home import Home

_STATES = {"pending": "waits for approval", "completed": "was approved and applied", "expired": "has expired"}


def _broker(queue: Queue) -> str:
    try:
        return Home(queue).broker
    except amq.AmqError:
        return ""  # `doctor` and the page say what is broken.


def _is_second_hand(header: Mapping[str, Any]) -> bool:
    return bool(header.get("from_project") or header.get("forwarded_by"))


def _is_a_call_to_review(header: Mapping[str, Any], broker: str) -> bool:
    return (header["from"], header.get("kind")) == (broker, "todo") and not _is_second_hand(header)


def covers(queue: Queue) -> Callable[[Mapping[str, Any]], bool]:
    """A pending change is a need of its own, and one that has been answered is none."""
    return functools.partial(_is_a_call_to_review, broker=_broker(queue))


def _code(words: object) -> str:
    return f"`{str(words).replace('`', '')}`"


def _of_a_view(view: Mapping[str, Any]) -> str:
    target = _code(view["effect"]["target_file_id"]) if "effect" in view else "a file"
    state = _STATES.get(view["state"], f"is {view['state']}")
    reason = f" ({_code(view['reason_code'])})" if view.get("reason_code", "ok") != "ok" else ""
    return f"The change to {target}{f' by {_code(writer)}' if (writer := view.get('writer')) else ''} {state}{reason}."


def explain(queue: Queue) -> Callable[[amq.Message], str]:
    broker = _broker(queue)

    @functools.cache
    def views() -> dict[str, Any]:
        with Broker(queue) as source:
            return {view["effect"]["client_request_id"]: view for view in source.listing() if "effect" in view}

    def in_words(mail: amq.Message) -> str:
        if broker not in (mail.sender, *mail.to) or _is_second_hand(mail.header):
            return ""
        try:
            if _is_a_call_to_review(mail.header, broker):
                return _of_a_view(views()[json.loads(re.split(r"as request |\.\n", mail.body)[1])])
            facts = json.loads(mail.body)
            if facts.get("schema") == proposing.SCHEMA:
                return f"I propose a change to {_code(facts['target_file_id'])}."
            if mail.sender != broker:
                return ""
            # Its first answer says `pending`, which may have stopped being true.
            return _of_a_view(views()[facts["effect"]["client_request_id"]] if facts["state"] == "pending" else facts)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError, amq.AmqError):
            return ""

    return in_words
