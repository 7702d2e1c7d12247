"""Proposed file changes on the live page, where the person answers them as `user`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import amq
from amq.layer import Queue
from amq.layers.effect.broker import Broker

_HUMAN = "user"
_SHOWN = 50


def _pending(queue: Queue) -> dict[str, Any]:
    """Each has a `diff`, or a `problem` that says why it has none."""
    if not os.path.lexists(f"{queue.base}/extensions/effect/config.json"):
        return {"pending": []}
    with Broker(queue) as broker:
        pending = broker.listing("pending")[:_SHOWN]
        for view in pending:
            view["answerable"] = _HUMAN in broker.home.approvers and view["writer"].partition("@")[0] != _HUMAN
            try:
                view |= broker.show(view["effect"]["client_request_id"], diff=True, listed=True)
            except amq.AmqError as error:
                view["problem"] = str(error)
    return {"pending": pending}


def _answer(queue: Queue, form: Mapping[str, str]) -> str:
    """For exactly the effect that was shown. An approved one is applied. Returns its state."""
    if form["answer"] not in ("approve", "deny"):
        raise amq.UsageError("answer with approve or deny")
    with Broker(queue) as broker:
        if form["answer"] == "approve":
            broker.approve(_HUMAN, form["id"], expect=form["digest"])
            view = broker.apply(form["id"])
        else:
            view = broker.deny(_HUMAN, form["id"], expect=form["digest"])
    if view["state"] == "failed":
        outcome = f"{view['result']['outcome']}, {view['reason_code']}"
        raise amq.AmqError(f"it was approved, but the change failed ({outcome}); see `amq effect show`")
    return str(view["state"])


SECTIONS = {"needs": ({"main": "effect/changes.html", "kind": "effect"}, _pending)}
ACTIONS = {"effect": _answer}
