"""Decisions: one append-only file for each writer."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence

import amq
from amq import layer
from amq.layers.ledger import rules
from amq.layers.ledger.history import History
from amq.layers.ledger.rules import Json
from amq.layers.ledger.store import Refusal, Store, warning

_MAX_FILE = 1 << 30


def _no_constant(word: str) -> None:
    raise ValueError(word)


_decode = json.JSONDecoder(parse_constant=_no_constant, parse_float=str).decode


def read(store: Store) -> History:
    """Every healthy record. Takes no lock and creates nothing."""
    records: dict[str, Json] = {}
    warnings = []
    for file in store.files("decisions", ".jsonl"):
        try:
            data = layer.read_file(f"{store.home}/{file}", _MAX_FILE) or b""
        except amq.AmqError as error:
            warnings.append(warning("unreadable_file", file, str(error)))
            continue
        *lines, tail = data.removeprefix(b"\xef\xbb\xbf").split(b"\n")
        if tail:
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
                records.setdefault(record["id"], record)
            else:
                warnings.append(warning("malformed_record", file, f"line {number} is not a decision", line=number))
    return History(records, warnings)


def decide(
    store: Store,
    statement: str,
    *,
    why: str = "",
    about: Json | None = None,
    evidence: Sequence[object] = (),
    supersedes: Sequence[str] = (),
) -> Json:
    """Record a decision. Once this returns, it survives a power cut."""
    import uuid

    statement = rules.words(statement, "statement", 500)
    why, proofs = rules.words(why, "rationale", 1000, required=False), rules.evidence(evidence)
    if len(supersedes) > 10 or not all(given.strip() for given in supersedes):
        raise amq.UsageError("a decision supersedes at most 10 others, each given by its id", "invalid_supersedes")
    history = read(store)
    targets = list(dict.fromkeys(map(history.resolve, supersedes)))
    for target in targets:
        if not history.entry(target)["in_force"]:
            current = history.current(target)
            problem = f"{target} is no longer in force; read what replaced it, and supersede that: {', '.join(current)}"
            raise Refusal(problem, "already_superseded", current=current)
    about = about or (history.records[targets[0]].get("about") if targets else None)
    record = {"v": 1, "id": str(uuid.uuid4()), "writer": store.writer, "statement": statement}
    record |= {key: value for key, value in (("rationale", why), ("about", about)) if value}
    record |= {"evidence": proofs, "supersedes": targets, "decided_at": rules.stamp(store.now())}
    _append(store, json.dumps(record, ensure_ascii=False, separators=(",", ":")).encode(errors="replace") + b"\n")
    related = [other["id"] for other in history.select([about]) if other["id"] not in targets] if about else []
    return {"status": "recorded", "decision": record, "related": related, "warnings": history.warnings}


def _append(store: Store, line: bytes) -> None:
    file = f"decisions/{store.writer}.jsonl"
    with store.writing(file, 30):
        with open(path := f"{store.home}/{file}", "rb") as existing:
            size = os.fstat(existing.fileno()).st_size
            torn = size and os.pread(existing.fileno(), 1, size - 1) != b"\n"
        # The mark keeps a fragment from ever becoming a record, even one that lacks only its newline.
        layer.append_file(path, b"!\n" + line if torn else line)
