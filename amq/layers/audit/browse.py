"""Look at chains and copy them out. The caller sees to it that they are sound."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import BinaryIO, Literal, NamedTuple

import amq
from amq import layer
from amq.layers.audit import index, pending, receipts, sdk, seal, soundness, verify
from amq.layers.audit.frames import Json
from amq.layers.audit.store import Mode, Store, available


def _corrupt() -> amq.AmqError:
    return amq.AmqError("a line of the chain is not a receipt; `amq audit verify` says which", "chain_corrupt")


def _receipt(line: bytes) -> receipts.Receipt:
    try:
        return receipts.Receipt(line)
    except ValueError:
        raise _corrupt() from None


def listing(directory: str, wanted: Json, since: str, limit: int) -> list[Json]:
    with available(), index.opened(directory) as lines:
        return [_receipt(line).data for line in lines.select(wanted, since, limit)]


def show(directory: str, sequence: int) -> Json:
    with available(), index.opened(directory) as lines:
        if not (line := lines.line(sequence)):
            raise amq.NotFoundError(f"there is no receipt {sequence}; the last is {lines.length}", "receipt_not_found")
    return _receipt(line).data


class Summary(NamedTuple):
    """Where a chain ends: the number, hash and time of its last receipt. `fault` is what verifying it has found."""

    chain_id: str
    sequence: int
    hash: str
    last_receipt_at: str
    state: Literal["open", "closed", "corrupt"]
    fault: soundness.Break | None = None

    def head_json(self) -> Json:
        return {"chain_id": self.chain_id, "sequence": self.sequence, "hash": self.hash}

    def state_json(self) -> Json:
        reason, line = self.fault or (None, None)
        return {"last_receipt_at": self.last_receipt_at, "state": self.state, "reason": reason, "broken_at": line}


def _unverified_summary(directory: str) -> Summary:
    chain_id = os.path.basename(directory)
    with available(), index.opened(directory) as lines:
        try:
            last = receipts.Receipt(lines.line(lines.length))
        except ValueError:
            return Summary(chain_id, lines.length, "", "", "corrupt")
    is_closed = last.link.get("terminal")
    return Summary(chain_id, lines.length, last.hash, last.data["issuanceDate"], "closed" if is_closed else "open")


def summary(directory: str) -> Summary:
    """Where a chain ends, and whether it is sound."""
    try:
        fault = soundness.Check(directory).fault
    except amq.UsageError as error:  # Its first key is damaged.
        fault = soundness.Break(error.code)
    end = _unverified_summary(directory)
    return end._replace(state="corrupt", fault=fault) if fault else end


class Status(NamedTuple):
    """A queue's current chain, and how many events and tool calls it lacks."""

    mode: Mode
    chain: Summary
    unsealed: int
    lost_tool_calls: int
    warnings: list[str]

    def to_json(self) -> Json:
        counts = {"unsealed": self.unsealed, "lost_tool_calls": self.lost_tool_calls}
        head, state = self.chain.head_json(), self.chain.state_json()
        return {"mode": self.mode, "head": head, **state, **counts, "warnings": self.warnings}


def status(queue: layer.Queue, *, verified: bool = True) -> Status:
    """Without `verified`, the signatures are not checked."""
    store = Store.of(queue)
    directory = store.chain()
    chain = summary(directory) if verified else _unverified_summary(directory)
    with available():
        unsealed, warnings = seal.count_unsealed(queue, directory, chain.chain_id, chain.sequence)
    if loss := pending.loss(store):
        warnings.append(loss)
    return Status(store.required_config().mode, chain, unsealed, pending.count_lost(store), warnings)


def _to_jsonl(lines: Iterable[bytes], file: BinaryIO) -> int:
    count = 0
    for line in lines:
        file.write(line)
        count += 1
    return count


def _to_sqlite(lines: Iterable[bytes], path: str) -> int:
    count, store = 0, sdk.obsigna.open_store(path)
    try:
        for count, line in enumerate(lines, 1):  # noqa: B007
            store.insert(sdk.obsigna.AgentReceipt.model_validate(json.loads(line)), _receipt(line).hash)
    except ValueError:
        raise _corrupt() from None
    finally:
        store.close()
    return count


def export(directory: str, out: str, form: str, session_id: str | None, track: seal.Track) -> int:
    """The stored lines unchanged, or the SDK's own store. Returns their number. It replaces no file."""
    if os.path.lexists(out):
        raise amq.AmqError(f"{out} exists; choose another path, or remove it")
    draft = f"{out}.{os.urandom(4).hex()}.tmp"
    try:
        with available(), open(f"{directory}/receipts.jsonl", "rb") as source, open(draft, "xb") as copy:
            everything = track(verify.lines_of(source), "Exporting", os.fstat(source.fileno()).st_size, len)
            lines = (line for line in everything if line.endswith(b"\n"))
            if session_id is not None:
                lines = (line for line in lines if _receipt(line).data["issuer"].get("session_id") == session_id)
            count = _to_sqlite(lines, draft) if form == "sqlite" else _to_jsonl(lines, copy)
            copy.flush()
            os.fsync(copy.fileno())
            os.rename(draft, out)
    finally:
        with suppress(OSError):  # After the rename it is gone, and after a failure that error is the one to report.
            os.unlink(draft)
    return count
