"""Move one agent's mail and claims to another, in an order that is safe to repeat."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING, Any

from amq import layer, layers
from amq.base.errors import AmqError
from amq.hosts import identity
from amq.layers.team import checkouts, records, worktrees
from amq.layers.team import handover as wording
from amq.layers.team.launch.seats import Seat
from amq.requests import handing_over
from amq.toolkit import output

if TYPE_CHECKING:
    from amq.queue.roots import Root

_LAST_WORDS = 3


def _claims(queue: layer.Queue, owner: str) -> list[dict[str, Any]]:
    if "ledger" not in layers.BUNDLED:
        return []
    from amq.layers.ledger import Ledger

    return Ledger._of(queue, owner)._own_claims()


def _move_claims(queue: layer.Queue, claims: list[dict[str, Any]], owner: str, heir: str) -> None:
    """The heir has each before the owner lets go, so that no third agent can slip in."""
    from amq.layers.ledger import Ledger

    theirs = Ledger._of(queue, heir)
    for claim in claims:
        path = claim["resource"] if claim["scope"] == "topic" else f"{queue.project_dir}/{claim['resource']}"
        ttl = max(claim["expires_in_seconds"], 1800)  # The heir has yet to read up.
        theirs.claim(path, claim["intent"], topic=claim["scope"] == "topic", ttl=ttl, force=True)
    Ledger._of(queue, owner).release()


def _work(root: Root, owner: str) -> str:
    own = worktrees.Worktree(root.project_dir, root.session, owner)
    checkout = own.path if root.session and own.has_files() else identity.checkout_of(root, owner)
    return checkouts.describe(checkout, root.project_dir)


def _begin(root: Root, estate: handing_over.Handover, claims: list[dict[str, Any]], by: str) -> dict[str, Any]:
    """The record is written before anything moves, so that a second try sends the very same note."""
    agent = layer.Queue._of(root).agent(estate.owner)
    state = "" if agent["state"] == "unknown" else f", who is {agent['state']}"
    note = wording.note(
        estate.owner,
        state,
        owed=estate.owed(),
        awaited=estate.awaited(),
        reported=estate.reported(_LAST_WORDS),
        claims=claims,
        work=_work(root, estate.owner),
    )
    return {"to": estate.heir, "by": by, "at": int(time.time()), "key": os.urandom(8).hex(), "note": note}


def _check(queue: layer.Queue, owner: str, heir: str, record: dict[str, Any], *, is_meant: bool) -> None:
    if "note" in record and record.get("to") != heir:
        step = f"finish it with `amq handover {owner} --to {record.get('to')}`, and hand over from there"
        raise AmqError(f"a handover from {owner} was cut short; {step}", "unfinished")
    if (state := queue.agent(owner)["state"]) == "unknown" and Seat(queue, owner).is_taken():
        state = "running"
    if state in ("working", "idle", "running") and not (is_meant or "note" in record):
        how = f"with `amq stop {owner}`" if Seat(queue, owner).is_taken() else "in its terminal"
        step = f"end it first {how}, or add --force"
        raise AmqError(f"{owner} is {state}, so both might do the same work; {step}", "agent_alive")
    if (state := queue.agent(heir)["state"]) in ("gone", "limited", "blocked"):
        output.warn(f"{heir} is {state}, so the work may wait there")


def hand_over(root: Root, owner: str, heir: str, by: str, *, force: bool) -> dict[str, Any]:
    queue, estate = layer.Queue._of(root), handing_over.Handover(root, owner, heir)
    with layer.locked(records.path(queue, owner, "handover.lock"), 60):
        record = records.read(queue, owner, wording.RECORD)
        _check(queue, owner, heir, record, is_meant=force or by == owner)
        claims, mail = _claims(queue, owner), estate.open_mail()
        has_news = claims or any(found.id not in record.get("left", ()) for found in mail)
        if "note" not in record and (has_news or record.get("to") != heir):
            record = _begin(root, estate, claims, by)
            records.write(queue, owner, wording.RECORD, record)
        if "note" not in (earlier := records.read(queue, heir, wording.RECORD)) and earlier.get("to") == owner:
            records.write(queue, heir, wording.RECORD, {})  # What its brief tells it to leave is coming back.
        if claims:
            _move_claims(queue, claims, owner, heir)
        note = "note" in record and estate.announce(str(record.get("by")), str(record["note"]), str(record.get("key")))
        rows = estate.pass_on(mail)
        left = [{"id": row["id"], "reason": row["problem"]} for row in rows if row["problem"]]
        records.write(
            queue, owner, wording.RECORD, {"to": heir, "at": record.get("at"), "left": [r["id"] for r in left]}
        )
    return {
        "note": note or "",
        "requests": [row["id"] for row in rows if row["request"] and not row["problem"]],
        "mail": [row["id"] for row in rows if not (row["request"] or row["problem"])],
        "claims": [claim["resource"] for claim in claims],
        "left": left,
    }
