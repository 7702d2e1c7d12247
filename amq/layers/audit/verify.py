"""Check a chain from its first public key alone, in one pass and constant memory."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import BinaryIO, NotRequired, TypedDict

from amq.layers.audit import events, index, keys, receipts
from amq.layers.audit.frames import Json
from amq.layers.audit.receipts import Receipt

CHECKPOINT = "amq.audit.checkpoint.v1"
_CHECKPOINT = dict.fromkeys(("schema", "chain_id", "head_hash", "created", "key_fingerprint", "signature"), str) | {
    "sequence": int
}


def lines_of(file: BinaryIO) -> Iterable[bytes]:
    return iter(lambda: file.readline(receipts.MAX_LINE), b"")


def is_unfinished(line: bytes) -> bool:
    """Bytes after the last newline were never acknowledged."""
    return not line.endswith(b"\n") and len(line) < receipts.MAX_LINE


def checkpoint_in(data: bytes) -> Json | None:
    """The checkpoint in a file's bytes. For None, `checkpoint_fault` gives "invalid_checkpoint"."""
    try:
        checkpoint = receipts.strict_json(data)
        events.canonical(checkpoint)
    except (ValueError, RecursionError):
        return None
    fits = isinstance(checkpoint, dict) and {key: type(value) for key, value in checkpoint.items()} == _CHECKPOINT
    return checkpoint if fits and checkpoint["schema"] == CHECKPOINT and checkpoint["sequence"] > 0 else None


class Walk:
    """Checks a chain line by line. `key` must sign the next receipt, and changes when the chain rotates it."""

    def __init__(self, key: keys.Public) -> None:
        self.first = self.key = key
        self.last: Receipt | None = None
        self.length = 0

    def resume(self, last: Receipt, key: keys.Public) -> None:
        """Go on after a receipt that is known to hold. `key` signs the next."""
        self.last, self.key, self.length = last, key, last.link["sequence"]

    def step(self, line: bytes) -> str | None:
        """Take the next line, or say why not."""
        try:
            receipt = Receipt(line if self.length else line.removeprefix(b"\xef\xbb\xbf"))
        except ValueError:
            return "malformed_receipt"
        last, link, issuer = self.last, receipt.link, receipt.data["issuer"]["id"]
        faults = (
            ("unsupported_version", receipt.data["version"] != receipts.VERSION),
            ("chain_id_mismatch", last and link["chain_id"] != last.link["chain_id"]),
            ("issuer_mismatch", last and issuer != self.first.did),
            ("receipt_after_terminal", last and last.link.get("terminal")),
            ("sequence_gap", link["sequence"] != self.length + 1),
            ("hash_link_broken", receipt.previous != (last and last.hash)),
            ("invalid_signature", not receipt.is_signed_by(self.key)),
            ("issuer_mismatch", issuer != self.first.did),  # For the first, once the key is known to be right.
        )
        if reason := next((reason for reason, applies in faults if applies), None):
            return reason
        try:
            self.key = receipt.key_after(self.key)
        except ValueError:
            return "invalid_rotation"
        self.last, self.length = receipt, self.length + 1
        return None


def checkpoint_fault(checkpoint: Json | None, chain_id: str, states: dict[int, tuple[str, keys.Public]]) -> str | None:
    """Why the chain does not match a checkpoint, or None. `states` has the hash and key after those receipts."""
    if checkpoint is None or checkpoint["chain_id"] != chain_id:
        return "invalid_checkpoint"
    if checkpoint["sequence"] not in states:
        return "truncated"  # Before the signature, whose key may have been in the lost part.
    head, key = states[checkpoint["sequence"]]
    signed = events.canonical({name: value for name, value in checkpoint.items() if name != "signature"})
    if checkpoint["key_fingerprint"] != key.fingerprint or not key.signed(signed, checkpoint["signature"]):
        return "invalid_checkpoint"
    return None if checkpoint["head_hash"] == head else "checkpoint_mismatch"


class Verdict(TypedDict):
    """As `amq audit verify --json` has it. `witnessed_through` is the last receipt that a checkpoint vouches for."""

    valid: bool
    chain_id: str
    length: int
    head: str | None
    status: str
    signer: str | None
    witnessed_through: int
    broken_at: int | None
    reason: str | None
    warnings: list[str]
    matched: NotRequired[int]


def _status(link: Json) -> str:
    """Only a closed chain's last receipt shows that nothing is missing from its end."""
    if not link.get("terminal"):
        return "unknown"
    return "interrupted" if link.get("status") == "interrupted" else "complete"


def verify(
    lines: Iterable[bytes],
    key: keys.Public,
    checkpoints: Sequence[bytes] = (),
    *,
    length: int | None = None,
    head: str | None = None,
    terminal: bool = False,
    session_id: str | None = None,
) -> Verdict:
    """Stops at the first failure. `session_id` separates nothing: it only adds a count."""
    walk, to_match = Walk(key), list(map(checkpoint_in, checkpoints))
    wanted = {checkpoint["sequence"] for checkpoint in to_match if checkpoint}
    states, warnings = {}, []
    reason = broken_at = None
    matched = repeats = gaps = 0
    with closing(sqlite3.connect("")) as seen:  # On disk, so that memory does not grow with the chain.
        seen.execute("CREATE TABLE keys (key PRIMARY KEY) WITHOUT ROWID")
        for line in lines:
            if is_unfinished(line):
                warnings.append("torn_tail")
                break
            if reason := walk.step(line):
                broken_at = walk.length + 1
                break
            assert walk.last
            if walk.length in wanted:
                states[walk.length] = walk.last.hash, walk.key
            matched += walk.last.data["issuer"].get("session_id") == session_id
            gaps += walk.last.subject["action"]["type"] == events.DROPPED
            if idempotency_key := walk.last.subject["action"].get("idempotency_key"):
                repeats += not seen.execute("INSERT OR IGNORE INTO keys VALUES (?)", (str(idempotency_key),)).rowcount
    link = walk.last.link if walk.last else {}
    if not reason:
        faults = [checkpoint_fault(checkpoint, link.get("chain_id", ""), states) for checkpoint in to_match]
        checks = {"empty_chain": not link} | {
            fault: fault in faults for fault in ("invalid_checkpoint", "truncated", "checkpoint_mismatch")
        }
        checks["length_mismatch"] = length not in (None, walk.length)
        checks["head_mismatch"] = head not in (None, walk.last and walk.last.hash)
        checks["not_terminal"] = terminal and not link.get("terminal")
        reason = next((fault for fault, applies in checks.items() if applies), None)
    if gaps:
        warnings.append("events_dropped")
    if repeats:
        warnings.append("repeated_idempotency_key")
    verdict: Verdict = {
        "valid": reason is None,
        "chain_id": link.get("chain_id", ""),
        "length": walk.length,
        "head": walk.last.hash if walk.last else None,
        "status": _status(link),
        "signer": index.dig(walk.last and walk.last.data, "issuer.runtime.amq.signer"),
        "witnessed_through": 0 if reason else max(wanted, default=0),
        "broken_at": broken_at,
        "reason": reason,
        "warnings": warnings,
    }
    if session_id is not None:
        verdict["matched"] = matched
    return verdict
