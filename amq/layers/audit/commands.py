"""`audit`: the commands that write a chain."""

from __future__ import annotations

import os
import time

import amq
from amq import layer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from amq.layers.audit.emitter import Sender
    from amq.layers.audit.frames import Json
    from amq.layers.audit.lifetime import Begun
    from amq.layers.audit.store import Store

LOCAL_CAVEAT = (
    "The key belongs to the agents' own OS user: this shows tampering by others, not that an agent was honest."
)


def store_of(call: layer.Call, given: str | None) -> Store:
    from amq.layers.audit.store import Store

    return Store(call.path(given)) if given else Store.of(call.queue())


def show(call: layer.Call, result: Mapping[str, Any], *lines: str) -> None:
    for warning in result.get("warnings", ()):
        call.hint(f"amq: warning: {warning}")
    call.emit({"schema_version": 1, **result}, *lines)


def _sender(call: layer.Call, session_id: str | None) -> Sender:
    from amq.layers.audit.emitter import Sender

    return Sender(call.queue(), call.me_if_known(), session_id, channel="cli")


def seal_first(call: layer.Call, refusal: str, way_on: str = "") -> None:
    from amq.layers.audit import seal

    store_of(call, None).required_config()
    seal.seal_first(_sender(call, None), call.track, layer.warn, refusal, way_on)


def _seal_the_old_chain(call: layer.Call) -> None:
    """A new chain is the way on from a broken one, so a failure does not stop it. The new one gets what is left."""
    try:
        if store_of(call, None).config():
            seal_first(call, "the old chain may lack events")
    except amq.AmqError as error:
        layer.warn(str(error))


@layer.command()
def init(
    call: layer.Call,
    *,
    principal: str = "",
    key_dir: layer.Name | None = None,
    new_chain: bool = False,
    socket: layer.Name | None = None,
    store: layer.Name | None = None,
) -> None:
    """Start this queue's audit chain. Run again, it changes nothing.

    Flags:
        principal: On whose behalf the agents act, as a URI.
        key_dir: Keep the private key here, outside the queue.
        new_chain: Close the current chain, and start another with a new key.
        socket: Send every event to the signer that listens here. Needs --store.
        store: The signer's directory. Alone with --new-chain, starts another chain in it.

    Example:
        amq audit init --principal mailto:ops@example.org
    """
    from amq.layers.audit import emitter, lifetime
    from amq.layers.audit.store import Config

    if (socket and (not store or key_dir or principal)) or (store and not (socket or new_chain)):
        raise amq.UsageError("--socket and --store go together; the key and the principal are then the signer's")
    wanted = Config("local", principal.strip(), call.path(key_dir))
    if store and not socket:
        (theirs := store_of(call, store)).required_config()
        with lifetime.without_signer(theirs):
            done = lifetime.begin(theirs, wanted._replace(mode="signer"), emitter.session_id(), anew=True)
    else:
        wanted = Config("socket", socket=call.path(socket), store=call.path(store)) if socket else wanted
        if new_chain:
            _seal_the_old_chain(call)
        done = lifetime.init(call.queue(), wanted, emitter.session_id(), anew=new_chain)
    # With --socket, the chain is the signer's: only the switch to it is new.
    verb = "Already auditing in" if not done["created"] else "Now auditing in" if socket else "Started"
    first = f"{verb} {done['chain_id'] or 'the signer'}"
    lines = [first]
    if done["key_fingerprint"]:
        lines.append(f"Key fingerprint: {done['key_fingerprint']}")
    if done["mode"] == "local":
        lines.append(LOCAL_CAVEAT)
    show(call, done, *lines)


def _json_file(flag: str, name: str) -> object:
    limit = 16 << 20
    data = layer.read_input(flag, name, limit)
    try:
        if len(data) > limit:
            raise ValueError("it is over the limit of 16 MiB")
        return layer.parse_json(data)
    except ValueError as error:
        raise amq.UsageError(f"{flag} must be JSON ({error}); correct it", "invalid_event") from None


@layer.command()
def record(
    call: layer.Call,
    *,
    type: str = "",
    resource: str = "",
    status: str = "",
    risk: str = "",
    decision: str = "",
    input: layer.Name | None = None,
    output: layer.Name | None = None,
    error: str = "",
    idempotency_key: str = "",
    session_id: str | None = None,
) -> None:
    """Append a signed receipt for something that was done.

    Flags:
        type: A standard action type, such as filesystem.file.modify, or your own, such as com.example.deploy.
        resource: What it was done to.
        status: success, failure or pending.
        risk: low, medium, high or critical. It can be raised above the type's, not lowered.
        decision: allowed, denied or pending.
        input: A JSON file, or - for stdin. Only its digest is kept.
        output: The same, for the result.
        error: Why it failed.
        idempotency_key: Marks repeats of one action.

    Example:
        amq audit record --type com.example.deploy --resource staging --me alice
    """
    if not type:
        raise amq.UsageError("record needs --type, such as com.example.deploy", "invalid_event")
    fields: Json = {"resource": resource, "status": status, "risk": risk, "decision": decision, "error": error}
    fields = {key: value for key, value in (fields | {"idempotency_key": idempotency_key}).items() if value}
    fields |= {key: _json_file(f"--{key}", name) for key, name in (("input", input), ("output", output)) if name}
    done = _sender(call, session_id).record(type, **fields) or {}
    show(call, done, f"Recorded {done['sequence']} {done['hash']}")


@layer.command()
def seal(call: layer.Call, *, recheck: bool = False, session_id: str | None = None) -> int:
    """Append a receipt for each message, delivery, dead letter, decision, effect and tool call that the chain lacks.

    It also records edits to sealed mail and decisions. It exits 1 if a file cannot be read, or a tool call was lost.

    Flags:
        recheck: Read all mail again, and not only the files that the file system says have changed.

    Example:
        amq audit seal
    """
    from amq.layers.audit import seal

    done = seal.seal(_sender(call, session_id), call.track, recheck=recheck)
    line = f"Sealed {layer.plural(done.by_type.total(), 'event')}; the chain has {done.head['sequence']:,}"
    show(call, done.row(), line)
    return 0 if done.is_whole else 1


def _stop_on_term() -> None:
    import signal

    signal.signal(signal.SIGTERM, signal.default_int_handler)


@layer.command()
def follow(call: layer.Call, *, interval: layer.Period = 2.0, session_id: str | None = None) -> None:
    """Seal again and again, until stopped. It outlasts a signer's restart.

    Flags:
        interval: The pause between passes.

    Example:
        amq audit follow --interval 10s
    """
    from amq.layers.audit import seal

    sender = _sender(call, session_id)
    _stop_on_term()
    try:
        while True:
            try:
                done = seal.seal(sender).row()
            except amq.AmqError as error:
                if error.code not in ("signer_unavailable", "lock_timeout"):
                    raise
                done = {"sealed": 0, "warnings": [str(error)]}
            for warning in done["warnings"]:
                layer.warn(warning)
            if done["sealed"] and call.json:
                layer.write_json({"schema_version": 1} | done, indent=False)
            elif done["sealed"]:
                call.emit(None, f"Sealed {layer.plural(done['sealed'], 'event')}")
            time.sleep(interval)
    except KeyboardInterrupt:
        pass  # That is how it is stopped.


@layer.command()
def rotate(call: layer.Call, *, store: layer.Name | None = None) -> None:
    """Change the signing key. The first public key still verifies the whole chain.

    Example:
        amq audit rotate
    """
    from amq.layers.audit import emitter, lifetime

    with lifetime.own_chain(store_of(call, store)) as chain:
        done = chain.rotate(emitter.session_id())
    show(call, done, f"Rotated at {done['sequence']} to the key {done['key_fingerprint']}")


@layer.command()
def close(call: layer.Call, *, store: layer.Name | None = None) -> None:
    """Seal, and end the chain for good, so that a verifier can tell that nothing is missing from its end.

    Example:
        amq audit close
    """
    from amq.layers.audit import emitter, lifetime

    if not store:
        seal_first(call, "the chain stays open")
    with lifetime.own_chain(store_of(call, store)) as chain:
        done = chain.close(emitter.session_id())
    show(call, done, f"Closed {done['chain_id']} at {done['sequence']}")


@layer.command()
def checkpoint(call: layer.Call, *, out: layer.Name | None = None) -> None:
    """Seal, and sign the chain's length and head. Kept out of the agents' reach, it shows if the end is cut off.

    Flags:
        out: Write it to this file.

    Example:
        amq audit checkpoint --out /media/usb/checkpoint.json
    """
    if out and not os.path.isdir(folder := os.path.dirname(call.path(out))):
        raise amq.UsageError(f"the folder {folder} does not exist; create it, or choose another --out")
    seal_first(call, "no checkpoint was made")
    signed = _sender(call, None).send({"op": "checkpoint"})
    signed.pop("schema_version", None)
    if out:
        layer.write_file(call.path(out), layer.to_json(signed) + b"\n", mode=0o644)
    if call.json or not out:
        return layer.write_json(signed)
    call.emit(None, f"Wrote the checkpoint at {signed['sequence']} to {out}")


@layer.command()
def session_id(call: layer.Call) -> None:
    """Print a fresh id, to group the receipts of one run.

    Example:
        export AMQ_AUDIT_SESSION_ID="$(amq audit session-id)"
    """
    import uuid

    show(call, {"session_id": (fresh := str(uuid.uuid4()))}, fresh)


@layer.command()
def signer(
    call: layer.Call,
    *,
    socket: layer.Name | None = None,
    store: layer.Name | None = None,
    allow_uid: layer.Words = (),
    principal: str = "",
) -> None:
    """Hold the key and the chain, as another OS user than the agents, and sign what they submit.

    Flags:
        socket: The Unix socket to listen on. Its group may connect.
        store: The directory for the key and the chain.
        allow_uid: The users who may submit events. Default: only this one.
        principal: On whose behalf the agents act, as a URI.

    Example:
        amq audit signer --socket /run/amq/signer.sock --store /var/lib/amq --allow-uid 1000
    """
    from amq.layers.audit import signer

    if not (socket and store and all(uid.isdecimal() for uid in allow_uid)):
        raise amq.UsageError("the signer needs --socket PATH and --store DIR, and --allow-uid takes numbers")
    allowed = set(map(int, allow_uid)) or {os.geteuid()}

    def ready(done: Begun) -> None:
        if os.geteuid() in allowed:
            layer.warn("this signer serves its own OS user, who can read the key; that adds no protection")
        show(call, done, f"Signing {done['chain_id']} on {socket}; key fingerprint {done['key_fingerprint']}")

    _stop_on_term()
    try:
        signer.serve(call.path(socket), store_of(call, store), principal.strip(), allowed, ready)
    except KeyboardInterrupt:
        pass  # That is how it is stopped.
