"""Look at chains and copy them out. The caller sees to it that they are sound."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import BinaryIO

import amq
from amq import layer
from amq.layers.audit import index, pending, receipts, sdk, seal, soundness, verify
from amq.layers.audit.frames import Json
from amq.layers.audit.store import Store, available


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


def last_receipt(directory: str) -> Json:
    """Where a chain ends. Nothing is verified."""
    with available(), index.opened(directory) as lines:
        about: Json = {"chain_id": os.path.basename(directory), "sequence": lines.length}
        try:
            last = receipts.Receipt(lines.line(lines.length))
        except ValueError:
            return about | {"hash": "", "last_receipt_at": "", "state": "corrupt"}
    state = "closed" if last.link.get("terminal") else "open"
    return about | {"hash": last.hash, "last_receipt_at": last.data["issuanceDate"], "state": state}


def summary(directory: str) -> Json:
    """Where a chain ends, and whether it is sound."""
    try:
        fault = soundness.Check(directory).fault
    except amq.UsageError as error:  # Its first key is damaged.
        fault = soundness.Break(error.code)
    if fault:
        return last_receipt(directory) | {"state": "corrupt", "reason": fault.reason, "broken_at": fault.line}
    return last_receipt(directory) | {"reason": None, "broken_at": None}


def break_in(summary: Json) -> soundness.Break:
    return soundness.Break(summary["reason"], summary["broken_at"])


def status(queue: layer.Queue, *, verified: bool = True) -> Json:
    store = Store.of(queue)
    directory = store.chain()
    last = summary(directory) if verified else last_receipt(directory)
    head = {key: last.pop(key) for key in ("chain_id", "sequence", "hash")}
    with available():
        unsealed, warnings = seal.count_unsealed(queue, directory, head)
    if loss := pending.loss(store):
        warnings.append(loss)
    counts = {"unsealed": unsealed, "lost_tool_calls": pending.count_lost(store)}
    return {"mode": store.required_config()["mode"], "head": head, **last, **counts, "warnings": warnings}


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
