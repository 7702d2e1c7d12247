"""Write a chain. Every function here is called with its store locked."""

from __future__ import annotations

import os
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import amq
from amq import layer
from amq.layers.audit import events, frames, index, keys, receipts, soundness, verify
from amq.layers.audit.events import Event
from amq.layers.audit.frames import Json
from amq.layers.audit.store import Config, Store


def _key_dir(store: Store, config: Config) -> str:
    return config.key_dir or f"{store.directory}/keys"


def _who_signs(config: Config) -> str:
    """As a receipt names it."""
    return "socket" if config.mode == "signer" else "local"


def start(store: Store, config: Config, session_id: str) -> None:
    """A new key and chain. The config names it last, so a crash leaves the old state."""
    chain_id = f"chain_{uuid.uuid4()}"
    config = config._replace(chain_id=chain_id)
    key, directory = keys.Private.create(_key_dir(store, config)), f"{store.directory}/chains/{chain_id}"
    event = events.own("init", "low", chain_id, session_id)
    event.ours["signer"] = _who_signs(config)
    link = {"chain_id": chain_id, "sequence": 1, "previous_receipt_hash": None}
    layer.write_file(public := f"{directory}/genesis.pub.pem", key.public.pem.encode())
    layer.write_file(
        lines := f"{directory}/receipts.jsonl", receipts.make(event, link, key.public.did, config.principal, key)
    )
    store.share(config, public, lines, directory, f"{store.directory}/chains", store.directory)
    store.save_config(config)


class Writer:
    """The end of the current chain, which `check` has found to be sound."""

    def __init__(
        self, store: Store, config: Config, directory: str, lines: index.Index, check: soundness.Check
    ) -> None:
        self._store, self._config, self._directory, self._lines, self._check = store, config, directory, lines, check
        self._first = keys.genesis(directory)
        self.last, self.key = check.end()
        if (self.last.link["chain_id"], self.last.link["sequence"]) != (config.chain_id, lines.length):
            raise soundness.Break("it is another chain, or has just changed").error()

    def head(self) -> Json:
        link = self.last.link
        return {"chain_id": link["chain_id"], "sequence": link["sequence"], "hash": self.last.hash}

    def require_open(self) -> None:
        if self.last.link.get("terminal"):
            raise amq.AmqError("this chain is closed; start another with `amq audit init --new-chain`", "chain_closed")

    def _private(self) -> keys.Private:
        return keys.Private.load(_key_dir(self._store, self._config), self.key)

    def append(self, wanted: Sequence[Event], ending: Json | None = None) -> list[Event]:
        """Sign and sync. An observed event that the chain already has is left out."""
        self.require_open()
        if self.last.link["sequence"] > self._lines.length:  # Or this writer's own lines would pass for a torn end.
            self._lines.catch_up()
        if not (new := unsealed(self._lines, wanted)):
            return new
        key, lines = self._private(), []
        for event in new:
            event.ours["signer"] = _who_signs(self._config)
            head = self.head()
            link = {
                "chain_id": head["chain_id"],
                "sequence": head["sequence"] + 1,
                "previous_receipt_hash": head["hash"],
            }
            lines.append(receipts.make(event, link | (ending or {}), self._first.did, self._config.principal, key))
            self.last = receipts.Receipt(lines[-1])
        if not self._check.is_current():
            raise amq.AmqError("something other than amq has just changed the audit chain; try again", "chain_corrupt")
        if torn := self._lines.torn_tail():
            layer.write_file(f"{self._directory}/torn/{time.time_ns()}", torn)
        layer.append_file(f"{self._directory}/receipts.jsonl", b"".join(lines), keep=self._lines.end if torn else None)
        self._check.add_own(lines, self.last)
        return new

    def rotate(self, session_id: str) -> Json:
        self.require_open()
        self._private()
        old, directory = self.key, _key_dir(self._store, self._config)
        new = keys.Private.create(directory).public
        event = events.own("rotate", "high", self.head()["chain_id"], session_id)
        event.subject["keyRotation"] = {
            "event_type": "key_rotated",
            "new_public_key": keys.multibase(new.raw),
            "old_key_fingerprint": old.fingerprint,
            "new_key_fingerprint": new.fingerprint,
            "old_algorithm": "ed25519",
            "new_algorithm": "ed25519",
            "signed_with": "old",
        }
        self.append([event])
        layer.remove_file(keys.path_of(directory, old))
        return self.head() | {"key_fingerprint": new.fingerprint}

    def close(self, session_id: str) -> Json:
        self.append(
            [events.own("close", "low", self.head()["chain_id"], session_id)], {"terminal": True, "status": "complete"}
        )
        return self.head()

    def checkpoint(self) -> Json:
        head, key = self.head(), self._private()
        layer.append_file(f"{self._directory}/receipts.jsonl", b"")  # Vouch only for what is synced.
        witness = {"schema": verify.CHECKPOINT, "chain_id": head["chain_id"], "sequence": head["sequence"]}
        witness |= {"head_hash": head["hash"], "created": frames.stamp(), "key_fingerprint": self.key.fingerprint}
        witness["signature"] = keys.multibase(key.sign(events.canonical(witness)))
        path = f"{self._directory}/checkpoints/{head['sequence']:012}.json"
        layer.write_file(path, events.canonical(witness) + b"\n")
        self._store.share(self._config, path, os.path.dirname(path))
        return witness


def unsealed(lines: index.Index, wanted: Sequence[Event]) -> list[Event]:
    new, keys_here = [], set()
    for event in wanted:
        if event.identity:
            known = lines.sealed(event.action["idempotency_key"])
            if known and event.content_digest not in ("", known):
                event = events.as_changed(event, known)
                known = lines.sealed(event.action["idempotency_key"])
            if known is not None or event.if_changed or event.action["idempotency_key"] in keys_here:
                continue
            keys_here.add(event.action["idempotency_key"])
        new.append(event)
    return new


@contextmanager
def writer(store: Store, *, to_append: bool = False) -> Iterator[Writer]:
    """One who only appends is spared reading a long chain again. One who vouches for it is not."""
    config = store.required_config()
    if config.mode == "socket":
        step = "its user stops it and runs this with --store DIR"
        raise amq.AmqError(f"only the signer has the key; {step}", "signer_refused")
    check = soundness.Check(directory := store.chain(), to_append=to_append)
    if check.fault:
        raise check.fault.error()
    with index.opened(directory) as lines:
        yield Writer(store, config, directory, lines, check)


def handle(store: Store, frame: Json, peer: Json | None = None, timeout: float = 10) -> Json:
    """Answer one frame. This takes the store's lock itself."""
    if type(frame.get("v")) is not int or frame["v"] != 1:
        raise frames.invalid("v must be 1")
    if (op := frame.get("op", "append")) not in ("append", "head", "checkpoint"):
        raise amq.AmqError(
            f"{str(op)[:40]} cannot be requested; the signer's user runs it with --store", "signer_refused"
        )
    wanted = events.from_frame(frame) if op == "append" else []
    if peer:
        for event in wanted:
            event.action["peer_credential"] = peer
    with store.locked(timeout), writer(store, to_append=op != "checkpoint") as chain:
        if op == "checkpoint":
            return chain.checkpoint()
        new = chain.append(wanted)
        if frame.get("channel") == "seal" or op == "head":
            return chain.head() | {"types": [event.action["type"] for event in new]}
        return chain.head() | {"id": chain.last.data["id"], "session_id": frame["session_id"]}
