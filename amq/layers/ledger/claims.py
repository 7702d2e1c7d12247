"""Claims: short-lived notices of who is working on what. They are advice, and expire by themselves."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Sequence

import amq
from amq import layer
from amq.layers.ledger import rules
from amq.layers.ledger.records import ClaimCheck, ClaimList, LiveClaim, Problem, Resource, TakenClaim
from amq.layers.ledger.rules import Json
from amq.layers.ledger.store import SKIP_DAMAGED, Refusal, Store, how_to_skip_damage, summary, warning

DEFAULT_TTL = 1800.0
_LOCK = ("claims.lock", 5)


def _is_orphan(store: Store, file: str) -> bool:
    """Whether the holder's session has been deleted."""
    session = os.path.basename(file).removesuffix(".json").partition("@")[2]
    return not os.path.isdir(os.path.join(store.queue.base, session))


def _stored_claims(store: Store, file: str) -> list[Json]:
    """Raises AmqError if the file cannot be read, and ValueError if it is damaged."""
    data = layer.read_file(f"{store.home}/{file}", 64 << 20)
    try:
        claims = [] if data is None else json.loads(data)["claims"]
    except (LookupError, TypeError, RecursionError) as error:
        raise ValueError(file) from error
    if not (isinstance(claims, list) and all(map(rules.is_claim, claims))):
        raise ValueError(file)
    return claims


def _claim(holder: str, stored: Json, milliseconds_left: int) -> LiveClaim:
    return {
        "holder": holder,
        "scope": stored["scope"],
        "resource": stored["resource"],
        "intent": stored["intent"],
        "claimed_at": str(stored.get("claimed_at", "")),
        "expires_at": stored["expires_at"],
        "expires_in_seconds": math.ceil(milliseconds_left / 1000),
    }


def live(store: Store, *, to_change: bool = False) -> tuple[list[LiveClaim], list[Problem]]:
    """Everyone's claims that have not expired, soonest expiry first, and a warning for each damaged file.

    A caller that holds the lock, and is about to write, says `to_change`.
    """
    claims, warnings, now = [], [], store.now()
    for file in store.files("claims", ".json"):
        holder = os.path.basename(file).removesuffix(".json")
        if _is_orphan(store, file):
            if to_change:  # Or a new session of that name would revive claims on what has since been granted.
                layer.remove_file(f"{store.home}/{file}")
            continue
        try:
            stored_claims = _stored_claims(store, file)
        except (amq.AmqError, ValueError) as error:
            if to_change and holder == store.writer and isinstance(error, amq.AmqError):
                raise  # It may be whole, and writing over it would drop claims.
            warnings.append(warning("malformed_claims", file, f"{holder}'s claims cannot be read", holder=holder))
            continue
        for stored in stored_claims:
            if (left := rules.milliseconds(stored["expires_at"]) - now) > 0:
                claims.append(_claim(holder, stored, left))
    return sorted(claims, key=lambda claim: rules.milliseconds(claim["expires_at"])), warnings


def conflicts(store: Store, claims: list[LiveClaim], resources: Sequence[Resource]) -> list[LiveClaim]:
    """Those of the claims that are another agent's, and overlap one of the resources."""
    of_others = [claim for claim in claims if claim["holder"] != store.writer]
    return [claim for claim in of_others if any(rules.overlap(claim, resource) for resource in resources)]


def unreadable(store: Store, damage: Sequence[Problem], way_on: str = "") -> Refusal:
    """For an answer that depends on claims in damaged files."""
    mend = f"{damage[0]['holder']} runs `amq claim release --all` and claims again"
    problem = (
        f"not all claims are known ({summary(damage)}). To mend that, {mend}; "
        f"if it has stopped working, delete {store.home}/{damage[0]['file']}"
    )
    return Refusal(
        problem, "claims_unreadable", how_to_skip_damage(way_on), free=False, conflicts=[], warnings=list(damage)
    )


def _own_damage(store: Store, damage: Sequence[Problem]) -> list[Problem]:
    return [problem for problem in damage if problem["holder"] == store.writer]


def _others_damage(store: Store, damage: Sequence[Problem]) -> list[Problem]:
    return [problem for problem in damage if problem["holder"] != store.writer]


def check(
    store: Store, resources: Sequence[Resource], *, skip_damaged: bool = False, way_on: str = SKIP_DAMAGED
) -> ClaimCheck:
    """Nothing is free while another's claims cannot be read, since they may cover it."""
    claims, warnings = live(store)
    rivals, damage = conflicts(store, claims, resources), _others_damage(store, warnings)
    if damage and resources and not (rivals or skip_damaged):
        raise unreadable(store, damage, way_on)
    return {"free": not rivals, "conflicts": rivals, "warnings": warnings}


def listing(
    store: Store, *, mine: bool = False, about: Resource | None = None, skip_damaged: bool = False
) -> ClaimList:
    claims, warnings = live(store)
    damage = [problem for problem in warnings if not mine or problem["holder"] == store.writer]
    if damage and not skip_damaged:
        raise unreadable(store, damage, SKIP_DAMAGED)
    if mine:
        claims = [claim for claim in claims if claim["holder"] == store.writer]
    if about:
        claims = [claim for claim in claims if rules.overlap(claim, about)]
    return {"claims": claims, "warnings": warnings}


def own(store: Store) -> list[LiveClaim]:
    """The caller's claims, for one who cannot go on without all of them."""
    claims, warnings = live(store)
    if damage := _own_damage(store, warnings):
        raise unreadable(store, damage)
    return [claim for claim in claims if claim["holder"] == store.writer]


def holder_of(claim: LiveClaim) -> tuple[str, str]:
    """The handle and the session."""
    handle, _, session = claim["holder"].partition("@")
    return handle, session


def name_of(claim: LiveClaim) -> str:
    return f"topic {claim['resource']}" if claim["scope"] == "topic" else claim["resource"]


def time_left(claim: LiveClaim) -> str:
    seconds = claim["expires_in_seconds"]
    return f"{seconds}s" if seconds < 120 else f"{math.ceil(seconds / 60)}m"


def describe(claim: LiveClaim) -> str:
    intent = json.dumps(claim["intent"], ensure_ascii=False)
    return f"{claim['holder']} holds {name_of(claim)} for {time_left(claim)} more: {intent}"


def _save(store: Store, claims: list[LiveClaim]) -> None:
    path = f"{store.home}/claims/{store.writer}.json"
    if claims:
        stored = {
            "v": 1,
            "claims": [{key: value for key, value in claim.items() if key != "expires_in_seconds"} for claim in claims],
        }
        layer.write_file(path, json.dumps(stored, indent=2).encode() + b"\n")
    else:
        layer.remove_file(path)


def take(
    store: Store,
    resource: Resource,
    intent: str,
    ttl: float = DEFAULT_TTL,
    *,
    force: bool = False,
    skip_damaged: bool = False,
) -> TakenClaim:
    """Of racing takes that overlap, exactly one is granted."""
    intent = rules.words(intent, "intent", 280)
    if not 0 < ttl <= rules.MAX_TTL:
        raise amq.UsageError("a claim lasts more than 0 and at most 24h; give a ttl such as 30m", "invalid_ttl")
    with store.writing(*_LOCK):
        claims, warnings = live(store, to_change=True)
        rivals, now = conflicts(store, claims, [resource]), store.now()
        # The caller's own damaged file counts too: writing over it would drop its other claims.
        if warnings and not (force or skip_damaged or rivals):
            raise unreadable(store, warnings, "to claim without knowing them")
        if force or not rivals:
            mine = [claim for claim in claims if claim["holder"] == store.writer]
            others = [claim for claim in mine if not rules.same(claim, resource)]
            claim: LiveClaim = {
                "holder": store.writer,
                "scope": resource["scope"],
                "resource": resource["resource"],
                "intent": intent,
                "claimed_at": rules.stamp(now),
                "expires_at": rules.stamp(now + math.ceil(ttl * 1000)),
                "expires_in_seconds": math.ceil(ttl),
            }
            _save(store, [*others, claim])
            status = "granted" if others == mine else "refreshed"
            return {"status": status, "claim": claim, "conflicts": rivals, "warnings": warnings}
    raise _refusal(store, rivals)


def _refusal(store: Store, rivals: list[LiveClaim]) -> Refusal:
    """For a claim that others' claims overlap. It says how to reach the first holder."""
    handle, session = holder_of(rivals[0])
    held = "; ".join(map(describe, rivals[:3]))
    if store.queue.sibling(session).agent(handle)["state"] == "gone":
        take_over = f"{rivals[0]['holder']} is gone, so take it over: repeat the claim with force"
        return Refusal(held, "claim_conflict", [take_over, layer.Step(" (`--force`)", "")], conflicts=rivals)
    command = store.queue.send_command(store.me, handle, session)
    step = f"ask with `{command} --body TEXT`" if command else f"ask {rivals[0]['holder']}"
    if command and session != store.queue.session and "--session" not in command.split():
        place = f"session {session}" if session else "the base root"
        step += f" (the answer arrives in {place}, so read it with the same --root)"
    address = handle if session == store.queue.session else f"{handle}@{session or '/'}"
    ask = layer.Step(step, f'call ask(to="{address}", body="TEXT")')
    return Refusal(held, "claim_conflict", ["wait, or ", ask, " and, if they agree, force it"], conflicts=rivals)


def release(store: Store, spellings: Sequence[Resource] | None) -> int:
    """Give up the claim on exactly the first of these that the caller holds, or with None all. Returns how many."""
    mine: list[LiveClaim] = []
    kept: list[LiveClaim] = []
    if f"claims/{store.writer}.json" in store.files("claims", ".json"):
        with store.writing(*_LOCK):
            claims, warnings = live(store, to_change=True)
            if spellings and (damage := _own_damage(store, warnings)):
                raise unreadable(store, damage)
            mine = [claim for claim in claims if claim["holder"] == store.writer]
            held = [claim for one in spellings or () for claim in mine if rules.same(claim, one)]
            kept = [claim for claim in mine if spellings and claim not in held[:1]]
            if kept != mine or not spellings:
                _save(store, kept)
    if spellings and kept == mine:
        problem = f"{store.writer} holds no claim on exactly {spellings[0]['resource']}"
        step = layer.Step("see `amq claim list`", 'see peer_claim(action="list")')
        raise amq.NotFoundError(problem, "claim_not_held", remedy=[step])
    return len(mine) - len(kept)


def move(held: Sequence[LiveClaim], owner: Store, heir: Store) -> None:
    """Give the owner's claims to the heir, all in one write, and then release them. Safe to repeat.

    The resources move as they are stored, so one whose path has since changed its meaning does not stop the others.
    """
    with heir.writing(*_LOCK):
        claims, warnings = live(heir, to_change=True)
        if damage := _own_damage(heir, warnings):
            raise unreadable(heir, damage)  # Writing over that file would drop the claims in it.
        now, moved = heir.now(), []
        for claim in held:
            seconds = max(claim["expires_in_seconds"], int(DEFAULT_TTL))  # The heir has yet to read up on the work.
            times = {"claimed_at": rules.stamp(now), "expires_at": rules.stamp(now + seconds * 1000)}
            moved.append(_claim(heir.writer, {**claim, **times}, seconds * 1000))
        heirs_own = [claim for claim in claims if claim["holder"] == heir.writer]
        kept = [claim for claim in heirs_own if not any(rules.same(claim, other) for other in moved)]
        _save(heir, [*kept, *moved])
        _save(owner, [])
