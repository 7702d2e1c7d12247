"""The ledger in words: for a terminal, for a document, and for an agent's context. Callers escape controls."""

from __future__ import annotations

import json
import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import amq
from amq import layer
from amq.layers.ledger import claims, decisions, rules
from amq.layers.ledger.in_force import InForce
from amq.layers.ledger.records import DecisionEntry, Evidence, LiveClaim, Problem
from amq.layers.ledger.store import Store, summary


def area(decision: DecisionEntry) -> str:
    about = decision.get("about")
    if not about:
        return ""
    return f"topic {about['resource']}" if about["scope"] == "topic" else about["resource"]


def _cited(proof: Evidence) -> str:
    words = f"{proof['locator']}"
    if "at" in proof:
        words += f":{proof['at']}"
    if "note" in proof:
        words += f" ({proof['note']})"
    return words


def short_ids(ids: Collection[str]) -> dict[str, str]:
    """For each id, its first 8 characters if they are random and no other id starts so, or else the whole id."""
    starts = Counter(id[:8] for id in ids)
    return {id: id[:8] if starts[id[:8]] == 1 and re.match("[0-9a-f]{8}", id) else id for id in ids}


def lines(decision: DecisionEntry, short: Mapping[str, str]) -> Iterator[str]:
    """`short` is the `short_ids` of the whole ledger."""
    facts = (short[decision["id"]], layer.show_time(decision["decided_at"]), decision["writer"], area(decision))
    yield "  ".join(filter(None, facts))
    if not decision["in_force"]:
        yield f"  SUPERSEDED by {', '.join(short[id] for id in decision['superseded_by'])}"
    if rivals := ", ".join(short[id] for id in decision["contested_with"]):
        yield f"  CONTESTED with {rivals}; one decision that supersedes them all settles it"
    yield f"  Decided: {decision['statement']}"
    if "rationale" in decision:
        yield f"  Why: {decision.get('rationale')}"
    yield from (f"  Evidence: {_cited(proof)}" for proof in decision["evidence"])


def _escaped(words: str) -> str:
    """As text in Markdown: no link, tag, heading or emphasis comes alive."""
    return re.sub(r"([\\`*_\[\]<>#|~&!$])", r"\\\1", " ".join(words.split()))


def _place_in_the_document(decision: DecisionEntry) -> tuple[str, str, str]:
    """Paths, then topics, then what is about neither."""
    scope = decision["about"]["scope"] if "about" in decision else "~"
    return scope, area(decision), decision["decided_at"]


def markdown(chosen: Sequence[DecisionEntry], warnings: Sequence[Problem] = ()) -> Iterator[str]:
    """By area, oldest first and without today's date, so that a committed copy changes only with the ledger."""
    yield from (
        "# Decisions",
        "",
        "Written by `amq decisions --markdown`. To change one, run `amq decide STATEMENT --supersedes ID`.",
    )
    if decisions.damage_in(warnings):
        yield from ("", "**Part of the ledger could not be read, so any of these may have been reversed.**")
    heading = None
    for decision in sorted(chosen, key=_place_in_the_document):
        if area(decision) != heading:
            heading = area(decision)
            yield from ("", f"## {_escaped(heading) or 'General'}", "")
        yield f"- **{_escaped(decision['statement'])}**"
        facts = {
            "Superseded by": ", ".join(decision["superseded_by"]),
            "**Contested** with": ", ".join(decision["contested_with"]),
            "Why:": decision.get("rationale", ""),
            "Evidence:": "; ".join(map(_cited, decision["evidence"])),
            "Decided by": f"{decision['writer']} on {decision['decided_at'][:10]}, as {decision['id']}",
        }
        yield from (f"  - {label} {_escaped(words)}" for label, words in facts.items() if words)


def _in_short(decision: DecisionEntry, width: int) -> str:
    def quoted(words: str) -> str:
        return json.dumps(f"{words[:width]}…" if len(words) > width else words, ensure_ascii=False)

    why = f" because {quoted(decision['rationale'])}" if width > 100 and "rationale" in decision else ""
    place = f" on {area(decision)[:80]}" if "about" in decision else ""
    if decision["contested_with"]:
        place += " (contested)"
    return f"{decision['id'][:8]}{place}: {quoted(decision['statement'])}{why}"


class _Known(NamedTuple):
    decided: InForce | None  # None if a decision may have been reversed by what cannot be read.
    claims: list[LiveClaim]
    damage: dict[str, str]  # Notes, by keys as `before_edit` has them.


def _read(store: Store) -> _Known:
    """A half of the ledger that cannot be read does not hide the other."""
    held: list[LiveClaim] = []
    decided, notes = None, {}
    try:
        problem = summary(decisions.damage_in((in_force := InForce(store)).warnings))
    except amq.AmqError as error:
        problem = str(error)
    if problem:
        step = "`amq decisions` says how to mend that"
        notes[f"damage {problem}"] = f"Decisions cannot be read, so any may hold or be reversed: {problem}. {step}."
    else:
        decided = in_force
    try:
        held, warnings = claims.live(store)
        problem = summary(warnings)
    except amq.AmqError as error:
        problem = str(error)
    if problem:
        # Keyed as a claim, since a host that stops an edit for a claim must stop it for this too.
        step = "`amq claim list` says how to mend that"
        notes[f"claim damage {problem}"] = f"Claims cannot be read, so any file may be claimed: {problem}. {step}."
    return _Known(decided, held, notes)


def brief(store: Store) -> list[str]:
    decided, live, damage = _read(store)
    mine = [claim for claim in live if claim["holder"] == store.writer]
    held = ", ".join(f"{claim['resource'][:80]} ({claim['expires_in_seconds'] // 60}m left)" for claim in mine[:8])
    newest = "; ".join(_in_short(decision, 80) for decision in decided.newest(3)) if decided else ""
    said = [f"Your claims ({len(mine)}): {held}."] if mine else []
    if newest:
        said.append(f"Newest decisions in force (`amq decisions --about PATH` has those for a file): {newest}.")
    return said + list(damage.values())


def before_edit(store: Store, paths: Sequence[str]) -> dict[str, str]:
    """What someone who edits these files should know, each under a key that stays the same while it does."""
    if not (wanted := store.exactly(paths)):
        return {}
    decided, live, damage = _read(store)
    notes = {
        f"claim {claim['holder']} {claim['resource']} {claim['claimed_at']}": f"Claimed: {claims.describe(claim)}"
        for claim in claims.conflicts(store, live, wanted)[:5]
    }
    relevant = {one["id"]: one for resource in wanted for one in decided.about(resource, 6)} if decided else {}
    for decision in list(relevant.values())[:5]:
        change = f"`amq decide STATEMENT --supersedes {decision['id'][:8]}` changes it"
        notes[decision["id"]] = (
            f"Decision in force, by {decision['writer'][:80]}, {_in_short(decision, 300)}. {change}."
        )
    if len(relevant) > 5:
        place = next(r for r in wanted if rules.overlap(r, list(relevant.values())[5]["about"]))["resource"]
        notes[f"more {place}"] = f"More decisions are in force: `amq decisions --about {shlex.quote(place)}` has them."
    return notes | damage
