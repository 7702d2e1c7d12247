"""Proposed file changes on the live page, where the person answers them as `user`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import amq
from amq.layer import Queue, Section
from amq.layers.effect import config, wording
from amq.layers.effect.broker import Broker

_HUMAN = "user"
_MAX_SHOWN = 50


def _pending(queue: Queue) -> dict[str, Any]:
    """The requests that wait to be approved or applied. Each has a `diff`, or a `problem` that says why it has none."""
    if not config.is_set_up(queue):
        return {"pending": []}
    cards = []
    with Broker(queue) as broker:
        waiting = broker.waiting()
        for stored in waiting[:_MAX_SHOWN]:
            try:
                card = broker.inspect(stored, diff=True).to_json()
            except amq.AmqError as error:
                card = stored.to_json() | {"problem": str(error)}
            card["answerable"] = broker.config.is_approver(_HUMAN) and stored.handle != _HUMAN
            cards.append(card)
    return {"pending": cards, "more": len(waiting) - len(cards)}


def _answer(queue: Queue, form: Mapping[str, str]) -> str:
    """Deny, or approve and apply, exactly the effect that the page showed. Returns the request's new state."""
    if form["answer"] not in ("approve", "deny"):
        raise amq.UsageError("answer with approve or deny")
    with Broker(queue) as broker:
        if form["answer"] == "approve":
            stored = broker.approve_and_apply(_HUMAN, form["id"], expect=form["digest"])
        else:
            stored = broker.deny(_HUMAN, form["id"], expect=form["digest"])
    if stored.result and stored.state == "failed":
        raise amq.AmqError(f"It was approved, but {wording.failure(stored.result)}.", stored.reason_code)
    return stored.state


SECTIONS = [Section("needs", _pending, "effect/changes.html", need_kind="effect")]
ACTIONS = {"effect": _answer}
