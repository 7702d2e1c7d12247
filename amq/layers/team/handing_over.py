"""Move one agent's mail and claims to another, in an order that is safe to repeat."""

from __future__ import annotations

import os
import time
from typing import Any, NamedTuple

import amq
from amq import layer
from amq.layers.team import checkouts, handover_note, records, worktrees
from amq.layers.team.handover_record import HandoverRecord
from amq.layers.team.launch.agent_state import AgentState

_LAST_WORDS = 3  # How many of the owner's last messages the note quotes.


class HandedOver(NamedTuple):
    """The ids of the mail, and the claimed resources, that have moved. `left` says, by id, why some mail has not."""

    heir: str
    heirs_session: str
    note_id: str
    requests: list[str]
    other_mail: list[str]
    claims: list[str]
    left: dict[str, str]

    def to_json(self) -> dict[str, object]:
        left = [{"id": id, "reason": reason} for id, reason in self.left.items()]
        moved = {"requests": self.requests, "mail": self.other_mail, "claims": self.claims}
        return {"to": self.heir, "to_session": self.heirs_session, "note": self.note_id, **moved, "left": left}


def claims_of(queue: layer.Queue, owner: str) -> list[dict[str, Any]]:
    """The owner's claims, if a layer that keeps claims is installed."""
    return [claim for offer in layer.offers("claims_of") for claim in offer(queue, owner)]


def _work(queue: layer.Queue, owner: str) -> str:
    """Where the owner's work is in Git, in words for the note."""
    own = worktrees.Worktree(queue.project_dir, queue.session, owner)
    checkout = own.path if queue.session and own.has_files() else queue.checkout_of(owner)
    return checkouts.describe(checkout, queue.project_dir)


class _Parties(NamedTuple):
    """The `owner` of the root `queue`, and the `heir` of the root `heirs_queue`."""

    queue: layer.Queue
    owner: str
    heirs_queue: layer.Queue
    heir: str

    def heir_for_the_owner(self) -> str:
        return self.queue.name_for(self.heir, self.heirs_queue.session)

    def owner_for_the_heir(self) -> str:
        return self.heirs_queue.name_for(self.owner, self.queue.session)


def _begin(parties: _Parties, handover: layer.Handover, claims: list[dict[str, Any]], by: str) -> HandoverRecord:
    """The record is written before anything moves, so that a second try sends the very same note."""
    queue, owner = parties.queue, parties.owner
    note = handover_note.note(
        parties.owner_for_the_heir(),
        queue.agent(owner)["state"],
        owed=handover.owed(),
        awaited=handover.awaited(),
        reported=handover.reported(_LAST_WORDS),
        claims=claims,
        work=_work(queue, owner),
    )
    key = os.urandom(8).hex()
    record = HandoverRecord(heir=parties.heir_for_the_owner(), at=int(time.time()), note=note, by=by, key=key)
    record.write(queue, owner)
    return record


def _check(parties: _Parties, record: HandoverRecord, *, insists: bool) -> None:
    """Refuse while another handover is unfinished, or the owner still runs and the caller has not insisted."""
    queue, owner = parties.queue, parties.owner
    if record.is_under_way and record.heir != parties.heir_for_the_owner():
        # If the heir has since started in another root, its plain handle would lead there.
        heir = f"{record.heir}@/{queue.session}" if record.heir == parties.heir else record.heir
        owners_name = queue.sibling("").name_for(owner, queue.session)
        step = f"finish it with `amq handover {owners_name} --to {heir}`, and hand over from there"
        raise amq.AmqError(f"a handover from {owner} was cut short; {step}", "unfinished")
    if (state := queue.agent(owner)["state"]) == "unknown" and AgentState(queue, owner).is_running():
        state = "running"
    if state in ("working", "idle", "running") and not (insists or record.is_under_way):
        is_launched = AgentState(queue, owner).is_running()
        how = f"with `amq stop {owner}`" if is_launched else "in its terminal"
        step = f"end it first {how}, or add --force"
        raise amq.AmqError(f"{owner} is {state}, so both might do the same work; {step}", "agent_alive")
    if (state := parties.heirs_queue.agent(parties.heir)["state"]) in ("gone", "limited", "blocked"):
        layer.warn(f"{parties.heir_for_the_owner()} is {state}, so the work may wait there")


def _lift_earlier_handover(parties: _Parties) -> None:
    """If the heir once handed its work to the owner, its brief must stop telling it to leave that work."""
    earlier = HandoverRecord.read(parties.heirs_queue, parties.heir)
    if not earlier.is_under_way and earlier.heir == parties.owner_for_the_heir():
        HandoverRecord().write(parties.heirs_queue, parties.heir)


def hand_over(queue: layer.Queue, owner: str, to: str, by: str, *, force: bool) -> HandedOver:
    """Give the open mail and the claims of `owner` to the agent that `to` names, with a note from `by`.

    A handover that was cut short is finished by the next call, which finds it in the owner's record.
    """
    handover = layer.Handover(queue, owner, to, by)
    parties = _Parties(queue, owner, queue.sibling(handover.heir.session), handover.heir.handle)
    heir = parties.heir_for_the_owner()
    with layer.locked(records.path(queue, owner, "handover.lock"), 60):
        record = HandoverRecord.read(queue, owner)
        _check(parties, record, insists=force or by == owner)
        claims, open_mail = claims_of(queue, owner), handover.open_mail()
        has_news = claims or any(mail.id not in record.left for mail in open_mail)
        if not record.is_under_way and (has_news or record.heir != heir):
            record = _begin(parties, handover, claims, by)
        _lift_earlier_handover(parties)
        if claims:
            for move_claims in layer.offers("move_claims"):
                move_claims(queue, claims, owner, heir)
        note_id = handover.announce(record.by, record.note, record.key) if record.is_under_way else ""
        rows = handover.pass_on(open_mail)
        left = {row["id"]: row["problem"] for row in rows if row["problem"]}
        HandoverRecord(heir=heir, at=record.at, left=frozenset(left)).write(queue, owner)
    moved = [row for row in rows if not row["problem"]]
    return HandedOver(
        heir=parties.heir,
        heirs_session=parties.heirs_queue.session,
        note_id=note_id,
        requests=[row["id"] for row in moved if row["request"]],
        other_mail=[row["id"] for row in moved if not row["request"]],
        claims=[claim["resource"] for claim in claims],
        left=left,
    )
