"""Bring what has happened in the queue into the chain. The core runs no hooks, so this looks afterwards."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import amq
from amq import layer
from amq.layers.audit import observe, pending
from amq.layers.audit.emitter import Sender
from amq.layers.audit.frames import Json
from amq.layers.audit.store import Store

Track = Callable[[Iterable[Any], str, int, Callable[[Any], int]], Iterable[Any]]
# The order that the events of one instant take.
_ORDER: tuple[str, ...] = ("message.sent", "message.delivered", "message.drained", "message.dlq", "message.cancelled")
_ORDER += ("message.forwarded", "decision.recorded", "effect.result")


def _seen(store: Store, current_chain: str, current_length: int) -> dict[bytes, bytes]:
    """The digests of the files that earlier passes sealed, if this chain still has those events. It is only a cache."""
    stored = layer.read_file(f"{store.directory}/seen", 1 << 32) or b""
    about, _, digests = (layer.cache.unpack(stored) or b"").partition(b"\n")
    chain_id, _, length = about.decode(errors="replace").partition(" pairs ")
    if chain_id != current_chain or not length.isdecimal() or int(length) > current_length:
        return {}
    size = observe.DIGEST_SIZE
    return {digests[at : at + size]: digests[at + size : at + 2 * size] for at in range(0, len(digests), 2 * size)}


def _batches(events: Iterable[Json]) -> Iterator[list[Json]]:
    """Small enough for one frame, and for a signer to answer in time."""
    batch: list[Json] = []
    size = 0
    for event in events:
        batch.append(event)
        if (size := size + len(json.dumps(event))) > 500_000 or len(batch) == 100:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class Pass(NamedTuple):
    """What one pass of sealing did. `is_whole` unless it could not read a file, or a tool call has been lost."""

    by_type: Counter[str]
    head: Json
    warnings: list[str]
    unread: list[str]
    is_whole: bool

    def row(self) -> Json:
        counts = {"sealed": self.by_type.total(), "by_type": dict(self.by_type)}
        return counts | {"head": self.head, "warnings": self.warnings}


def seal(sender: Sender, track: Track = lambda items, *_: items, *, recheck: bool = False) -> Pass:
    """Each event goes in once, however often and however many seal: the chain itself is asked, under its lock."""
    tool_calls, head = pending.sign(sender.store), sender.send({"op": "head"})
    seen = {} if recheck else _seen(sender.store, head["chain_id"], head["sequence"])
    scan = observe.Scan(sender.queue, seen)
    events = sorted(scan.events(), key=lambda event: (event["time"], _ORDER.index(event["type"]), event["id"]))
    by_type = Counter({"tool_call": tool_calls} if tool_calls else {})
    for batch in track(_batches(events), "Sealing", len(events), len):
        head = sender.send({"channel": "seal", "events": batch})
        by_type.update(head["types"])
    if scan.digests != seen:
        about = f"{head['chain_id']} pairs {head['sequence']}\n".encode()
        pairs = b"".join(name + state for name, state in scan.digests.items())
        layer.write_file(f"{sender.store.directory}/seen", layer.cache.pack(about + pairs))
    head = {key: head[key] for key in ("chain_id", "sequence", "hash")}
    loss = pending.loss(sender.store)
    warnings = [*scan.warnings, loss] if loss else scan.warnings
    return Pass(by_type, head, warnings, scan.unread, is_whole=not (scan.unread or loss))


def seal_first(sender: Sender, track: Track, warn: Callable[[str], None], refusal: str, way_on: str = "") -> None:
    """Before a chain is ended or handed out, or files that show events go. A closed chain needs nothing more."""
    try:
        done = seal(sender, track)
        if done.unread:
            raise amq.AmqError(f"{done.unread[0]}; make it readable, and try again", "store_unavailable")
    except amq.AmqError as error:
        if error.code == "chain_closed":
            return
        raise type(error)(f"{refusal}, since sealing failed: {error}{way_on}", error.code) from None
    for warning in done.warnings:
        warn(warning)


def count_unsealed(queue: layer.Queue, directory: str, chain_id: str, length: int) -> tuple[int, list[str]]:
    """How many events the chain in this directory lacks, and warnings about what could not be counted."""
    from amq.layers.audit import chain, events, index

    scan = observe.Scan(queue, _seen(Store.of(queue), chain_id, length))
    frame = {"channel": "seal", "session_id": "-", "events": list(scan.events())}
    with index.opened(directory) as lines:
        lacking = chain.unsealed(lines, events.from_frame(frame))
    return len(lacking) + pending.count(Store.of(queue)), scan.warnings
