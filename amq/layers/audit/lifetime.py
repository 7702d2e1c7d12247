"""Begin a chain, change its key, and end it. An old chain is never resumed."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TypedDict

import amq
from amq import layer
from amq.layers.audit import chain, events, keys, pending, soundness
from amq.layers.audit.store import NAME, Config, Store

_OWNS = [
    f"extensions/{NAME}/{name}" for name in ("config.json", "lock", "seen", "pending", ".gitignore", "keys", "chains")
]
_NOBODY = "did:user:unknown"


@contextmanager
def without_signer(store: Store) -> Iterator[None]:
    """Take the lock that a running signer holds, so that none runs meanwhile."""
    with ExitStack() as held:
        try:
            held.enter_context(layer.locked(f"{store.directory}/signer.lock", 0))
        except amq.TimedOutError:
            raise amq.AmqError(f"a signer is running on {store.directory}; stop it first", "signer_running") from None
        yield


@contextmanager
def own_chain(store: Store) -> Iterator[chain.Writer]:
    with ExitStack() as held:
        if store.required_config().mode == "signer":
            held.enter_context(without_signer(store))
        with store.locked(), chain.writer(store) as writer:
            pending.sign_with(store, writer)
            yield writer


class Begun(TypedDict):
    """`created` is false if a chain was there already. The id and key are "" if only the signer can read them."""

    created: bool
    mode: str
    chain_id: str
    key_fingerprint: str
    warnings: list[str]


def _moves_the_chain(old: Config, wanted: Config) -> bool:
    """Whether events would go to another signer than before."""
    return (old.mode, old.socket, old.store) != (wanted.mode, wanted.socket, wanted.store)


def begin(store: Store, wanted: Config, session_id: str, *, anew: bool = False) -> Begun:
    """`wanted` is the new config, less its chain. With one in place, nothing changes unless `anew`."""
    events.text({"principal": wanted.principal}, "principal")
    with store.locked():
        old, warnings = store.config(), []
        if old and not anew and wanted.mode != "local" and _moves_the_chain(old, wanted):
            raise amq.AmqError("there is a chain already; add --new-chain to close it and go on apart", "chain_exists")
        if old and anew and old.mode != "socket":
            try:
                with chain.writer(store) as writer:
                    pending.sign_with(store, writer)
                    writer.close(session_id)
            except (amq.AmqError, OSError) as error:
                if getattr(error, "code", "") != "chain_closed":
                    warnings.append(f"the old chain was left open: {error}")
        if created := anew or not old:
            if wanted.mode == "socket":
                store.save_config(wanted)
            else:
                before = old or wanted
                principal = wanted.principal or before.principal or _NOBODY
                config = wanted._replace(principal=principal, key_dir=wanted.key_dir or before.key_dir)
                chain.start(store, config, session_id)
    mode, chain_id, fingerprint = store.required_config().mode, "", ""
    try:
        directory = store.chain()
        chain_id, fingerprint = os.path.basename(directory), keys.genesis(directory).fingerprint
        # For a signer this is also the first, slow check, which no caller should have to wait for.
        if fault := soundness.Check(directory).fault:
            warnings.append(str(fault.error()))
    except amq.AmqError as error:
        if mode != "socket":
            raise
        warnings.append(f"the signer's chain cannot be read from here yet: {error}")
    return Begun(created=created, mode=mode, chain_id=chain_id, key_fingerprint=fingerprint, warnings=warnings)


def init(queue: layer.Queue, wanted: Config, session_id: str, *, anew: bool = False) -> Begun:
    base = queue.sibling("")
    if not os.path.exists(f"{(home := base.extension_dir(NAME))}/manifest.json"):
        layer.write_file(f"{home}/.gitignore", b"keys/\n")
        base.write_manifest(NAME, amq.__version__, _OWNS)
    return begin(Store(home), wanted, session_id, anew=anew)
