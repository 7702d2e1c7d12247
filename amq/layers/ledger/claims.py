"""Claims: short-lived notices of who is working on what. They are advice, and expire by themselves."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Sequence

import amq
from amq import layer
from amq.layers.ledger import rules
from amq.layers.ledger.rules import Json
from amq.layers.ledger.store import SKIP_DAMAGED, Refusal, Store, summary, warning

DEFAULT_TTL = 1800.0
_KEYS = ("holder", "scope", "resource", "intent", "claimed_at", "expires_at")
_LOCK = ("claims.lock", 5)


def _is_orphan(store: Store, file: str) -> bool:
    """Whether the holder's session has been deleted."""
    session = os.path.basename(file).removesuffix(".json").partition("@")[2]
    return not os.path.isdir(os.path.join(store.queue.base, session))


def live(store: Store, *, to_change: bool = False) -> tuple[list[Json], list[Json]]:
    """Everyone's claims, soonest expiry first, and a warning for each damaged file."""
    found, warnings, now = [], [], store.now()
    for file in store.files("claims", ".json"):
        holder = os.path.basename(file).removesuffix(".json")
        if _is_orphan(store, file):
            if to_change:  # Or a new session of that name would revive claims on what has since been granted.
                layer.remove_file(f"{store.home}/{file}")
            continue
        try:
            data = layer.read_file(f"{store.home}/{file}", 64 << 20)
            claims = [] if data is None else json.loads(data)["claims"]
            if not (isinstance(claims, list) and all(map(rules.is_claim, claims))):
                raise ValueError
        except (amq.AmqError, ValueError, LookupError, TypeError, RecursionError) as error:
            if to_change and holder == store.writer and isinstance(error, amq.AmqError):
                raise  # It may be whole, and writing over it would drop claims.
            warnings.append(warning("malformed_claims", file, f"{holder}'s claims cannot be read", holder=holder))
            continue
        for claim in claims:
            if (left := rules.milliseconds(claim["expires_at"]) - now) > 0:
                known = {key: str(claim.get(key, "")) for key in _KEYS}
                found.append((left, known | {"holder": holder, "expires_in_seconds": math.ceil(left / 1000)}))
    return [claim for _, claim in sorted(found, key=lambda pair: pair[0])], warnings


def conflicts(store: Store, claims: list[Json], resources: Sequence[Json]) -> list[Json]:
    return [c for c in claims if c["holder"] != store.writer and any(rules.overlap(c, r) for r in resources)]


def unreadable(store: Store, damage: Sequence[Json], way_on: str = "") -> Refusal:
    """For an answer that depends on claims in damaged files."""
    mend = f"{damage[0]['holder']} runs `amq claim release --all` and claims again"
    problem = (
        f"not all claims are known ({summary(damage)}). To mend that, {mend}; "
        f"if it has stopped working, delete {store.home}/{damage[0]['file']}. {way_on}"
    )
    return Refusal(problem.strip(), "claims_unreadable", free=False, conflicts=[], warnings=list(damage))


def _of_others(store: Store, damage: Sequence[Json]) -> list[Json]:
    return [problem for problem in damage if problem["holder"] != store.writer]


def check(store: Store, resources: Sequence[Json], *, skip_damaged: bool = False, way_on: str = SKIP_DAMAGED) -> Json:
    """Nothing is free while another's claims cannot be read, since they may cover it."""
    claims, warnings = live(store)
    rivals, damage = conflicts(store, claims, resources), _of_others(store, warnings)
    if damage and resources and not (rivals or skip_damaged):
        raise unreadable(store, damage, way_on)
    return {"free": not rivals, "conflicts": rivals, "warnings": warnings}


def listing(store: Store, *, mine: bool = False, about: Json | None = None, skip_damaged: bool = False) -> Json:
    claims, warnings = live(store)
    damage = [problem for problem in warnings if not mine or problem["holder"] == store.writer]
    if damage and not skip_damaged:
        raise unreadable(store, damage, SKIP_DAMAGED)
    wanted = [c for c in claims if (not mine or c["holder"] == store.writer) and (not about or rules.overlap(c, about))]
    return {"claims": wanted, "warnings": warnings}


def own(store: Store) -> list[Json]:
    """The caller's claims, for one who cannot go on without all of them."""
    claims, warnings = live(store)
    if damage := [problem for problem in warnings if problem["holder"] == store.writer]:
        raise unreadable(store, damage)
    return [claim for claim in claims if claim["holder"] == store.writer]


def describe(claim: Json) -> str:
    seconds = claim["expires_in_seconds"]
    left = f"{seconds}s" if seconds < 120 else f"{math.ceil(seconds / 60)}m"
    name = f"topic {claim['resource']}" if claim["scope"] == "topic" else claim["resource"]
    return f"{claim['holder']} holds {name} for {left} more: {json.dumps(claim['intent'], ensure_ascii=False)}"


def _save(store: Store, claims: list[Json]) -> None:
    path = f"{store.home}/claims/{store.writer}.json"
    if claims:
        stored = {"v": 1, "claims": [{key: claim[key] for key in _KEYS} for claim in claims]}
        layer.write_file(path, json.dumps(stored, indent=2).encode() + b"\n")
    else:
        layer.remove_file(path)


def take(
    store: Store,
    resource: Json,
    intent: str,
    ttl: float = DEFAULT_TTL,
    *,
    force: bool = False,
    skip_damaged: bool = False,
) -> Json:
    """Of racing takes that overlap, exactly one is granted."""
    intent = rules.words(intent, "intent", 280)
    if not 0 < ttl <= rules.MAX_TTL:
        raise amq.UsageError("a claim lasts more than 0 and at most 24h; give a ttl such as 30m", "invalid_ttl")
    with store.writing(*_LOCK):
        claims, warnings = live(store, to_change=True)
        rivals, now = conflicts(store, claims, [resource]), store.now()
        # The caller's own damaged file counts too: writing over it would drop its other claims.
        if warnings and not (force or skip_damaged or rivals):
            raise unreadable(store, warnings, "To claim without knowing them, pass skip_damaged (`--skip-damaged`)")
        if force or not rivals:
            mine = [claim for claim in claims if claim["holder"] == store.writer]
            others = [claim for claim in mine if not rules.same(claim, resource)]
            times = {"claimed_at": rules.stamp(now), "expires_at": rules.stamp(now + math.ceil(ttl * 1000))}
            claim = {
                "holder": store.writer,
                **resource,
                "intent": intent,
                **times,
                "expires_in_seconds": math.ceil(ttl),
            }
            _save(store, [*others, claim])
            status = "granted" if others == mine else "refreshed"
            return {"status": status, "claim": claim, "conflicts": rivals, "warnings": warnings}
    handle, _, session = rivals[0]["holder"].partition("@")
    held = "; ".join(map(describe, rivals[:3]))
    if store.queue.sibling(session).agent(handle)["state"] == "gone":
        step = f"{rivals[0]['holder']} is gone, so take it over: repeat the claim with force (`--force`)"
        raise Refusal(f"{held}. {step}", "claim_conflict", conflicts=rivals)
    command = store.queue.send_command(store.me, handle, session)
    step = f"ask with `{command} --body TEXT`" if command else f"ask {rivals[0]['holder']}"
    if command and session != store.queue.session and "--session" not in command.split():
        place = f"session {session}" if session else "the base root"
        step += f" (the answer arrives in {place}, so read it with the same --root)"
    raise Refusal(f"{held}. Wait, or {step} and, if they agree, force it", "claim_conflict", conflicts=rivals)


def release(store: Store, spellings: Sequence[Json] | None) -> Json:
    """The caller's claim on exactly the first of these that it holds, or with None all of the caller's."""
    mine = kept = []
    if f"claims/{store.writer}.json" in store.files("claims", ".json"):
        with store.writing(*_LOCK):
            claims, warnings = live(store, to_change=True)
            if spellings and (damage := [problem for problem in warnings if problem["holder"] == store.writer]):
                raise unreadable(store, damage)
            mine = [claim for claim in claims if claim["holder"] == store.writer]
            held = [claim for one in spellings or () for claim in mine if rules.same(claim, one)]
            kept = [claim for claim in mine if spellings and claim not in held[:1]]
            if kept != mine or not spellings:
                _save(store, kept)
    if spellings and kept == mine:
        problem = f"{store.writer} holds no claim on exactly {spellings[0]['resource']}; see `amq claim list`"
        raise amq.NotFoundError(problem, "claim_not_held")
    return {"released": len(mine) - len(kept)}
