"""Move one agent's mail and claims to another, in an order that is safe to repeat."""

from __future__ import annotations

import os
import time
from typing import Any

import amq
from amq import layer
from amq.layers.team import checkouts, handover_note, records, worktrees
from amq.layers.team.launch.agent_state import AgentState

_LAST_WORDS = 3


def _claims(queue: layer.Queue, owner: str) -> list[dict[str, Any]]:
    """The owner's claims, if a layer that keeps claims is installed."""
    return [claim for claims_of in layer.offers("claims_of") for claim in claims_of(queue, owner)]


def _work(queue: layer.Queue, owner: str) -> str:
    own = worktrees.Worktree(queue.project_dir, queue.session, owner)
    checkout = own.path if queue.session and own.has_files() else queue.checkout_of(owner)
    return checkouts.describe(checkout, queue.project_dir)


def _begin(queue: layer.Queue, handover: layer.Handover, claims: list[dict[str, Any]], by: str) -> dict[str, Any]:
    """The record is written before anything moves, so that a second try sends the very same note."""
    agent = queue.agent(handover.owner)
    state = "" if agent["state"] == "unknown" else f", who is {agent['state']}"
    note = handover_note.note(
        handover.owner,
        state,
        owed=handover.owed(),
        awaited=handover.awaited(),
        reported=handover.reported(_LAST_WORDS),
        claims=claims,
        work=_work(queue, handover.owner),
    )
    return {"to": handover.heir, "by": by, "at": int(time.time()), "key": os.urandom(8).hex(), "note": note}


def _check(queue: layer.Queue, owner: str, heir: str, record: dict[str, Any], *, is_meant: bool) -> None:
    if "note" in record and record.get("to") != heir:
        step = f"finish it with `amq handover {owner} --to {record.get('to')}`, and hand over from there"
        raise amq.AmqError(f"a handover from {owner} was cut short; {step}", "unfinished")
    if (state := queue.agent(owner)["state"]) == "unknown" and AgentState(queue, owner).is_running():
        state = "running"
    if state in ("working", "idle", "running") and not (is_meant or "note" in record):
        how = f"with `amq stop {owner}`" if AgentState(queue, owner).is_running() else "in its terminal"
        step = f"end it first {how}, or add --force"
        raise amq.AmqError(f"{owner} is {state}, so both might do the same work; {step}", "agent_alive")
    if (state := queue.agent(heir)["state"]) in ("gone", "limited", "blocked"):
        layer.warn(f"{heir} is {state}, so the work may wait there")


def hand_over(queue: layer.Queue, owner: str, heir: str, by: str, *, force: bool) -> dict[str, Any]:
    handover = layer.Handover(queue, owner, heir)
    with layer.locked(records.path(queue, owner, "handover.lock"), 60):
        record = records.read(queue, owner, handover_note.RECORD)
        _check(queue, owner, heir, record, is_meant=force or by == owner)
        claims, mail = _claims(queue, owner), handover.open_mail()
        has_news = claims or any(found.id not in record.get("left", ()) for found in mail)
        if "note" not in record and (has_news or record.get("to") != heir):
            record = _begin(queue, handover, claims, by)
            records.write(queue, owner, handover_note.RECORD, record)
        if "note" not in (earlier := records.read(queue, heir, handover_note.RECORD)) and earlier.get("to") == owner:
            records.write(queue, heir, handover_note.RECORD, {})  # What its brief tells it to leave is coming back.
        if claims:
            for move_claims in layer.offers("move_claims"):
                move_claims(queue, claims, owner, heir)
        note = "note" in record and handover.announce(
            str(record.get("by")), str(record["note"]), str(record.get("key"))
        )
        rows = handover.pass_on(mail)
        left = [{"id": row["id"], "reason": row["problem"]} for row in rows if row["problem"]]
        records.write(
            queue, owner, handover_note.RECORD, {"to": heir, "at": record.get("at"), "left": [r["id"] for r in left]}
        )
    return {
        "note": note or "",
        "requests": [row["id"] for row in rows if row["request"] and not row["problem"]],
        "mail": [row["id"] for row in rows if not (row["request"] or row["problem"])],
        "claims": [claim["resource"] for claim in claims],
        "left": left,
    }
