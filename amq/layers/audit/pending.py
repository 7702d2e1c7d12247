"""Sign the tool calls that hooks have noted in `pending/new`.

That file is first renamed after the chain and its length. After a crash, the receipts past that length therefore
show which of its calls are in already. A damaged line is kept in `pending/torn`, and the chain records the gap.
"""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple

import amq
from amq import layer
from amq.layers.audit import emitter, frames
from amq.layers.audit.frames import Json
from amq.layers.audit.store import Store, available

if TYPE_CHECKING:
    from amq.layers.audit.chain import Writer
    from amq.layers.audit.events import Event

_BATCH = 1000
_LARGEST = 1 << 32


class _Call(NamedTuple):
    """A noted call as a local chain takes it, and as a signer does."""

    event: Event
    frame: Json


def _names(folder: str) -> list[str]:
    with available():
        return sorted(os.listdir(folder)) if os.path.isdir(folder) else []


def _files(store: Store) -> list[str]:
    """`new` comes last."""
    top = f"{store.directory}/pending"
    return [f"{top}/{name}" for name in _names(top) if name == "new" or name.startswith("chain_")]


def _lines(path: str) -> list[bytes]:
    return [line for line in (layer.read_file(path, _LARGEST) or b"").split(b"\n") if line]


def count(store: Store) -> int:
    return sum(len(_lines(path)) for path in _files(store))


def count_lost(store: Store) -> int:
    return len(_names(f"{store.directory}/pending/torn"))


def loss(store: Store) -> str:
    """What to say of the calls that could not be signed, or "" if there are none."""
    if not (lost := count_lost(store)):
        return ""
    calls = "1 tool call" if lost == 1 else f"{lost:,} tool calls"
    step = f"look at what is left in {store.directory}/pending/torn, and then delete those files"
    return f"the chain lacks {calls} whose note was damaged before it could be signed; {step}"


def _call_in(line: bytes) -> _Call:
    from amq.layers.audit import events

    noted = json.loads(line)
    frame = noted["frame"] | {"channel": "sdk"}
    if noted.keys() - {"frame", "input", "output"}:
        raise ValueError("it has an unknown key")
    [event] = events.from_frame(frame)
    # A signer makes its own digests, and the values are gone. It gets what stands in for a value that is too large.
    if digest := events.text(noted, "input"):
        event.action["parameters_hash"] = digest
        frame["input"] = {"sha256": digest.removeprefix("sha256:")}
    if digest := events.text(noted, "output"):
        event.outcome["response_hash"] = digest
        frame["output"] = {"sha256": digest.removeprefix("sha256:")}
    return _Call(event, frame)


def _gap(path: str) -> _Call:
    """For one lost call. It has the file's time, so that a second try after a crash makes the same event."""
    from amq.layers.audit import events

    time = frames.stamp(datetime.fromtimestamp(os.stat(path).st_mtime, UTC))
    frame = {"v": 1, "ts_emit": time, "session_id": "unknown", "channel": "seal", "events": [], "drop_count": 1}
    return _Call(events.from_frame(frame)[0], frame)


def _calls(store: Store, path: str) -> Iterator[_Call]:
    for number, line in enumerate(_lines(path)):
        try:
            yield _call_in(line)
        except (amq.UsageError, ValueError, LookupError, TypeError, RecursionError):
            layer.write_file(f"{store.directory}/pending/torn/{os.path.basename(path)}.{number}", line)
            yield _gap(path)


def _signed_since(store: Store, path: str) -> Counter[tuple[str | None, ...]]:
    from amq.layers.audit import index

    chain_id, _, length = os.path.basename(path).partition(".")
    try:
        directory = store.chains().get(chain_id)
    except amq.AmqError:  # A signer's store may be closed to agents. A call is better signed twice than never.
        directory = None
    if not (length.isdecimal() and directory):
        return Counter()
    keys = ("issuer.session_id", "credentialSubject.action.timestamp", "credentialSubject.action.idempotency_key")
    with index.opened(directory) as lines:
        receipts = (json.loads(lines.line(number + 1)) for number in range(int(length), lines.length))
        return Counter(tuple(index.dig(receipt, key) for key in keys) for receipt in receipts)


def _sign_all(store: Store, head: Callable[[], Json], append: Callable[[Sequence[_Call]], object]) -> int:
    done = 0
    for path in _files(store):
        signed: Counter[tuple[str | None, ...]] = Counter()
        if path.endswith("/new"):
            last, top = head(), os.path.dirname(path)
            with layer.locked(top, 10):
                name = f"{last['chain_id']}.{last['sequence']}"
                layer.rename_file(path, name)
                path = f"{top}/{name}"
        else:
            signed = _signed_since(store, path)
        wanted = []
        for call in _calls(store, path):
            key = (call.event.session_id, call.event.action["timestamp"], call.event.action.get("idempotency_key"))
            if signed[key]:
                signed[key] -= 1
            else:
                wanted.append(call)
        for start in range(0, len(wanted), _BATCH):
            append(wanted[start : start + _BATCH])
        layer.remove_file(path)
        done += sum(call.frame["channel"] == "sdk" for call in wanted)
    return done


def sign_with(store: Store, writer: Writer) -> int:
    """The caller has the store's lock. Returns how many it signed."""
    if _files(store):
        writer.require_open()
    return _sign_all(store, writer.head, lambda calls: writer.append([call.event for call in calls]))


def sign(store: Store, timeout: float = 10) -> int:
    """With the store's own key, or through its signer. `timeout` is for the store's lock."""
    if not _files(store):
        return 0
    with store.locked(timeout):
        if (config := store.required_config()).mode == "socket":

            def ask(frame: Json) -> Json:
                return emitter.ask_signer(config.socket, frame, 2)

            return _sign_all(
                store, lambda: ask({"v": 1, "op": "head"}), lambda calls: [ask(one.frame) for one in calls]
            )
        from amq.layers.audit import chain

        with chain.writer(store, to_append=True) as writer:
            return sign_with(store, writer)
