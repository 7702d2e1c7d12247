"""Sign the tool calls that hooks have noted in `pending/new`.

That file is first renamed after the chain and its length. After a crash, the receipts past that length therefore
show which of its calls are in already.
"""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import amq
from amq import layer
from amq.layers.audit.store import Store, available

if TYPE_CHECKING:
    from amq.layers.audit.chain import Writer
    from amq.layers.audit.events import Event

_BATCH = 1000
_LARGEST = 1 << 32


def _files(store: Store) -> list[str]:
    """`new` comes last."""
    with available():
        names = os.listdir(top) if os.path.isdir(top := f"{store.directory}/pending") else []
    return [f"{top}/{name}" for name in sorted(names) if name == "new" or name.startswith("chain_")]


def _lines(path: str) -> list[bytes]:
    return [line for line in (layer.read_file(path, _LARGEST) or b"").split(b"\n") if line]


def count(store: Store) -> int:
    return sum(len(_lines(path)) for path in _files(store))


def _events(store: Store, path: str) -> Iterator[Event]:
    from amq.layers.audit import events

    for number, line in enumerate(_lines(path)):
        try:
            noted = json.loads(line)
            [event] = events.from_frame(noted["frame"] | {"channel": "sdk"})
            if digest := events.text(noted, "input"):
                event.action["parameters_hash"] = digest
            if digest := events.text(noted, "output"):
                event.outcome["response_hash"] = digest
            yield event
        except (amq.UsageError, ValueError, LookupError, TypeError, RecursionError):
            layer.write_file(f"{store.directory}/pending/torn/{os.path.basename(path)}.{number}", line)


def _signed_since(store: Store, path: str) -> Counter[tuple[str | None, ...]]:
    from amq.layers.audit import index

    chain_id, _, length = os.path.basename(path).partition(".")
    if not (length.isdecimal() and (directory := store.chains().get(chain_id))):
        return Counter()
    keys = ("issuer.session_id", "credentialSubject.action.timestamp", "credentialSubject.action.idempotency_key")
    with index.opened(directory) as lines:
        receipts = (json.loads(lines.line(number + 1)) for number in range(int(length), lines.length))
        return Counter(tuple(index.dig(receipt, key) for key in keys) for receipt in receipts)


def _sign_file(store: Store, writer: Writer, path: str) -> int:
    signed, wanted = _signed_since(store, path), []
    for event in _events(store, path):
        key = (event.session_id, event.action["timestamp"], event.action.get("idempotency_key"))
        if signed[key]:
            signed[key] -= 1
        else:
            wanted.append(event)
    for start in range(0, len(wanted), _BATCH):
        writer.append(wanted[start : start + _BATCH])
    layer.remove_file(path)
    return len(wanted)


def sign_with(store: Store, writer: Writer) -> int:
    """The caller has the store's lock. Returns how many it signed."""
    done = 0
    for path in _files(store):
        writer.require_open()
        if path.endswith("/new"):
            head, top = writer.head(), os.path.dirname(path)
            with layer.locked(top, 10):
                layer._rename_file(path, path := f"{top}/{head['chain_id']}.{head['sequence']}")
        done += _sign_file(store, writer, path)
    return done


def sign(store: Store) -> int:
    if not _files(store) or store.required_config()["mode"] != "local":
        return 0
    from amq.layers.audit import chain

    with store.locked(), chain.writer(store) as writer:
        return sign_with(store, writer)
