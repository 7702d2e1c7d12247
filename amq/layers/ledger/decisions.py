"""Decisions: one append-only file for each writer."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import cast

import amq
from amq import layer
from amq.layers.ledger import rules
from amq.layers.ledger.history import History
from amq.layers.ledger.records import Problem, RecordedDecision, Resource, StoredDecision
from amq.layers.ledger.rules import Json
from amq.layers.ledger.store import SKIP_DAMAGED, Refusal, Store, how_to_skip_damage, summary, warning

_MAX_FILE = 1 << 30
_DAMAGE = ("unreadable_file", "unsupported_version", "malformed_record", "torn_reversal")


def _no_constant(word: str) -> None:
    raise ValueError(word)


_decode = json.JSONDecoder(parse_constant=_no_constant, parse_float=str).decode


def read(store: Store) -> History:
    """Every healthy record. Takes no lock and creates nothing."""
    records: dict[str, StoredDecision] = {}
    warnings = []
    for file in store.files("decisions", ".jsonl"):
        try:
            data = layer.read_file(f"{store.home}/{file}", _MAX_FILE) or b""
        except amq.AmqError as error:
            warnings.append(warning("unreadable_file", file, str(error)))
            continue
        *lines, tail = data.removeprefix(b"\xef\xbb\xbf").split(b"\n")
        if b'"supersedes":["' in tail:
            # A crash leaves this of a decision that was never reported, but so does a file that lost its end.
            problem = f"line {len(lines) + 1} reverses a decision, and is unfinished"
            warnings.append(warning("torn_reversal", file, problem, line=len(lines) + 1))
        elif tail:
            warnings.append(warning("torn_tail", file, "its last line is unfinished, and was skipped"))
        for number, line in enumerate(lines, 1):
            try:
                record = _decode(line.decode())
            except (ValueError, RecursionError):
                if not line.strip() or line.rstrip(b"\r").endswith(b"!"):
                    continue
                record = None
            if type(record) is dict and record.get("v", 1) != 1:
                problem = f"line {number} is of another version; upgrade amq to read it"
                warnings.append(warning("unsupported_version", file, problem, line=number))
            elif type(record) is dict and "v" in record and rules.is_decision(record):
                records.setdefault(record["id"], cast(StoredDecision, record))
            else:
                warnings.append(warning("malformed_record", file, f"line {number} is not a decision", line=number))
    return History(records, warnings)


def damage_in(warnings: Sequence[Problem]) -> list[Problem]:
    """The warnings about what may have reversed a decision."""
    return [problem for problem in warnings if problem["code"] in _DAMAGE]


def unreadable(store: Store, damage: Sequence[Problem], way_on: str = SKIP_DAMAGED) -> Refusal:
    mend = "restore the file or correct the line, or give the line up by ending it with ! and a newline"
    problem = f"it is not known which decisions are in force ({summary(damage)}). In {store.home}, {mend}"
    return Refusal(problem, "decisions_unreadable", how_to_skip_damage(way_on), warnings=list(damage))


def read_whole(store: Store, *, skip_damaged: bool = False) -> History:
    """For an answer about what is in force, which any line that cannot be read may have changed."""
    history = read(store)
    if (damage := damage_in(history.warnings)) and not skip_damaged:
        raise unreadable(store, damage)
    return history


def decide(
    store: Store,
    statement: str,
    *,
    why: str = "",
    about: Resource | None = None,
    evidence: Sequence[object] = (),
    supersedes: Sequence[str] = (),
    skip_damaged: bool = False,
) -> RecordedDecision:
    """Record a decision. Once this returns, it survives a power cut."""
    import uuid

    statement = rules.words(statement, "statement", 500)
    why, proofs = rules.words(why, "rationale", 1000, required=False), rules.evidence(evidence)
    if len(supersedes) > 10 or not all(given.strip() for given in supersedes):
        raise amq.UsageError("a decision supersedes at most 10 others, each given by its id", "invalid_supersedes")
    history = read(store)
    if supersedes and not skip_damaged:
        # A writer whose reversal was cut short mends that by repeating it.
        own_fragment = ("torn_reversal", f"decisions/{store.writer}.jsonl")
        if damage := [one for one in damage_in(history.warnings) if (one["code"], one["file"]) != own_fragment]:
            raise unreadable(store, damage, "to supersede all the same")
    targets = list(dict.fromkeys(map(history.resolve, supersedes)))
    for target in targets:
        if not history.entry(target)["in_force"]:
            current = history.current(target)
            problem = f"{target} is no longer in force; read what replaced it, and supersede that: {', '.join(current)}"
            raise Refusal(problem, "already_superseded", current=current)
    about = about or (history.records[targets[0]].get("about") if targets else None)
    fields: Json = {"v": 1, "id": str(uuid.uuid4()), "writer": store.writer, "statement": statement}
    if why:
        fields["rationale"] = why
    if about:
        fields["about"] = about
    fields |= {"evidence": proofs, "supersedes": targets, "decided_at": rules.stamp(store.now())}
    record = cast(StoredDecision, fields)  # Built in steps, since the order of the keys shows in --json.
    stored = {"v": 1, "supersedes": targets} | fields  # First, so that even a fragment shows what it reverses.
    line = json.dumps(stored, ensure_ascii=False, separators=(",", ":")).encode(errors="replace") + b"\n"
    _append(store, record["id"], line)
    related = [other["id"] for other in history.select([about]) if other["id"] not in targets] if about else []
    return {"status": "recorded", "decision": record, "related": related, "warnings": history.warnings}


def _append(store: Store, id: str, line: bytes) -> None:
    file = f"decisions/{store.writer}.jsonl"
    with store.writing(file, 30):
        with open(path := f"{store.home}/{file}", "rb") as existing:
            size = os.fstat(existing.fileno()).st_size
            torn = size and os.pread(existing.fileno(), 1, size - 1) != b"\n"
        # The mark keeps a fragment from ever becoming a record, even one that lacks only its newline.
        try:
            layer.append_file(path, b"!\n" + line if torn else line)
        except amq.AmqError as error:
            if id not in read(store).records:
                raise
            problem = f"{id} is recorded, but may not survive a power cut ({error}); do not record it again"
            raise Refusal(problem, error.code, id=id) from None
