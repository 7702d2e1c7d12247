"""`audit`: the commands that read a chain."""

from __future__ import annotations

import os

import amq
from amq import layer
from amq.layers.audit import commands

_AS_IS = "; to take the chain as it is, add --as-is"


def _to_the_millisecond(nanoseconds: int) -> str:
    """A UTC time as a receipt's begins, so that the two can be compared as text."""
    seconds, _, fraction = layer.format_time(nanoseconds).removesuffix("Z").partition(".")
    return f"{seconds}.{fraction[:3]:0<3}"


def _sound_chain(call: layer.Call, store: str | None, chain: str | None) -> str:
    """Its directory."""
    from amq.layers.audit import soundness

    directory = commands.store_of(call, store).chain(chain)
    if fault := soundness.Check(directory).fault:
        raise fault.error(_AS_IS)
    return directory


def _is_the_queues_own(call: layer.Call, store: str | None, chain: str | None) -> bool:
    """Whether it is the chain that this queue's events go to."""
    return not store and (not chain or chain == commands.store_of(call, None).current().required_config().chain_id)


def _chain_to_show(call: layer.Call, store: str | None, chain: str | None, as_is: bool) -> str:
    """The tool calls that wait are signed first. One who may only read the chain is told what it lacks."""
    from amq.layers.audit import pending

    if as_is:
        return commands.store_of(call, store).chain(chain)
    directory = _sound_chain(call, store, chain)
    if _is_the_queues_own(call, store, chain):
        try:
            pending.sign(commands.store_of(call, None))
        except amq.AmqError as error:
            layer.warn(f"tool calls wait to be signed: {error}")
        if loss := pending.loss(commands.store_of(call, None)):
            layer.warn(loss)
    return directory


@layer.command()
def list_(
    call: layer.Call,
    *,
    session_id: str | None = None,
    session: layer.Name | None = None,
    agent: layer.Name | None = None,
    type: layer.Name | None = None,
    since: layer.Name | None = None,
    limit: layer.Count = 50,
    chain: layer.Name | None = None,
    store: layer.Name | None = None,
    as_is: bool = False,
) -> None:
    """List receipts, newest first, if the chain is sound.

    Flags:
        session_id: Only those of this host session.
        session: Only those of this session of the queue.
        agent: Only those of this handle, or handle@session.
        type: Only this action type.
        since: Only since a duration ago (2d), a UTC date or an RFC 3339 time.
        limit: At most this many; 0 is all.

    Example:
        amq audit list --agent alice --since 1d
    """
    from amq.layers.audit import browse
    from amq.layers.audit.index import dig

    if agent and "@" in agent:
        agent, its_session = layer.split_address(agent)
        if session not in (None, its_session):
            raise amq.UsageError("--agent and --session name different sessions; leave out --session")
        session = its_session
    filters = {"session_id": session_id or None, "queue_session": session, "agent": agent, "type": type}
    wanted = {column: value for column, value in filters.items() if value is not None}
    earliest = _to_the_millisecond(layer.parse_since(since)) if since else ""
    directory = _chain_to_show(call, store, chain, as_is)
    receipts = browse.listing(directory, wanted, earliest, limit)
    if call.json:
        return commands.show(call, {"receipts": receipts})
    paths = ("issuer.runtime.agent_id", "credentialSubject.action.type", "credentialSubject.outcome.status")
    rows = (
        (
            str(r["credentialSubject"]["chain"]["sequence"]),
            layer.show_time(r["issuanceDate"]),
            *(dig(r, p) or "-" for p in paths),
            dig(r, "credentialSubject.action.target.resource") or "",
        )
        for r in receipts
    )
    layer.show_table(("No.", "When", "Agent", "Type", "Outcome", "Resource"), rows, "No receipts.")


@layer.command()
def show(
    call: layer.Call,
    sequence: layer.Count,
    *,
    chain: layer.Name | None = None,
    store: layer.Name | None = None,
    as_is: bool = False,
) -> None:
    """Print one receipt, if the chain is sound.

    Flags:
        sequence: Its number.

    Example:
        amq audit show 7
    """
    from amq.layers.audit import browse

    receipt = browse.show(_chain_to_show(call, store, chain, as_is), sequence)
    layer.write_json({"schema_version": 1, "receipt": receipt} if call.json else receipt)


@layer.command()
def status(call: layer.Call) -> int:
    """Show the chain's mode and head, and how many events wait to be sealed. Exits 1 if it is corrupt.

    Example:
        amq audit status
    """
    from amq.layers.audit import browse

    status = browse.status(call.queue())
    chain = status.chain
    lines = [
        f"{chain.chain_id} ({chain.state}, {status.mode} mode): {layer.plural(chain.sequence, 'receipt')}",
        f"Last: {chain.last_receipt_at} {chain.hash}",
        f"Not yet sealed: {layer.plural(status.unsealed, 'event')}",
    ]
    if chain.fault:
        lines.append(f"INVALID: {chain.fault.error()}")
    commands.show(call, status.to_json(), *lines)
    return 1 if chain.fault else 0


@layer.command()
def chains(call: layer.Call, *, store: layer.Name | None = None) -> None:
    """List the current chain and the old ones.

    Example:
        amq audit chains
    """
    from amq.layers.audit import browse

    place = commands.store_of(call, store)
    config = place.current().config()
    current_id = config.chain_id if config else ""
    summaries = [browse.summary(directory) for directory in place.chains().values()]
    rows, lines = [], []
    for chain in sorted(summaries, key=lambda chain: (chain.chain_id == current_id, chain.last_receipt_at)):
        is_current = chain.chain_id == current_id
        rows.append(chain.head_json() | chain.state_json() | {"current": is_current})
        mark = "  current" if is_current else ""
        lines.append(f"{chain.chain_id}  {chain.state}  {chain.sequence}  {chain.last_receipt_at}{mark}")
    commands.show(call, {"chains": rows}, *lines)


@layer.command()
def pubkey(call: layer.Call, *, chain: layer.Name | None = None, store: layer.Name | None = None) -> None:
    """Print the chain's first public key, which is all that a verifier needs.

    Example:
        amq audit pubkey > key.pem
    """
    from amq.layers.audit import keys

    key = keys.genesis(commands.store_of(call, store).chain(chain))
    commands.show(call, {"public_key": key.pem, "key_fingerprint": key.fingerprint}, *key.pem.splitlines())


@layer.command()
def export(
    call: layer.Call,
    *,
    out: layer.Name | None = None,
    format: str = "jsonl",
    chain: layer.Name | None = None,
    session_id: str | None = None,
    store: layer.Name | None = None,
    as_is: bool = False,
) -> None:
    """Seal, and copy the chain out, for someone else to verify. No private key goes with it.

    Flags:
        out: The new file.
        format: jsonl, or sqlite for the Agent Receipts tools.
        session_id: Only this host session's receipts. That has gaps, and will not verify.

    Example:
        amq audit export --out receipts.jsonl
    """
    from amq.layers.audit import browse

    if not out or format not in ("jsonl", "sqlite"):
        raise amq.UsageError("export needs --out PATH, and --format is jsonl or sqlite")
    if not as_is and _is_the_queues_own(call, store, chain):
        commands.seal_first(call, "nothing was exported", _AS_IS)
    directory = commands.store_of(call, store).chain(chain) if as_is else _sound_chain(call, store, chain)
    count = browse.export(directory, call.path(out), format, session_id or None, call.track)
    warnings = ["this is an excerpt: it has gaps, and will not verify as a chain"] if session_id else []
    result = {"path": call.path(out), "count": count, "excerpt": bool(session_id), "warnings": warnings}
    commands.show(call, result, f"Exported {layer.plural(count, 'receipt')} to {out}")


@layer.command()
def verify(
    call: layer.Call,
    *,
    chain: layer.Name | None = None,
    file: layer.Name | None = None,
    public_key: layer.Name | None = None,
    checkpoint: layer.Repeated = (),
    expect_length: layer.Count | None = None,
    expect_head: layer.Name | None = None,
    require_terminal: bool = False,
    session_id: str | None = None,
    store: layer.Name | None = None,
) -> int:
    """Check every signature and link of a chain. Exits 1 if it is not valid.

    With --file and --public-key it needs no queue, private key, signer or network.

    Flags:
        file: An exported chain.
        public_key: A PEM file with the chain's first key. Default: the stored one.
        checkpoint: A checkpoint file that the chain must reach and match. Repeat it for several.
        expect_length: The number of receipts that it must have.
        expect_head: The hash that its last receipt must have.
        require_terminal: It must have been closed.
        session_id: Also count this host session's receipts.

    Example:
        amq audit verify --file receipts.jsonl --public-key key.pem
    """
    from amq.layers.audit import keys, verify
    from amq.layers.audit.store import available, stored_checkpoints

    if chain and file:
        raise amq.UsageError("--chain and --file both name the chain; use one of them")
    directory = "" if file and public_key else commands.store_of(call, store).chain(chain)
    if public_key:
        pem = public_key.encode() if "-----BEGIN" in public_key else layer.read_input("--public-key", public_key, 4096)
        key = keys.Public.from_pem(pem, "--public-key")
    else:
        key = keys.genesis(directory)
    witnesses = [
        layer.read_input("--checkpoint", name, 4096)
        for name in (*checkpoint, *([] if file else stored_checkpoints(directory)))
    ]
    with available(), open(call.path(file) or f"{directory}/receipts.jsonl", "rb") as source:
        lines = call.track(verify.lines_of(source), "Verifying", os.fstat(source.fileno()).st_size)
        verdict = verify.verify(
            lines,
            key,
            witnesses,
            length=expect_length,
            head=expect_head,
            terminal=require_terminal,
            session_id=session_id,
        )
    result = {**verdict, "key_source": "flag" if public_key else "store"}
    if not verdict["valid"]:
        where = f" at line {verdict['broken_at']}" if verdict["broken_at"] else ""
        commands.show(call, result, f"INVALID: {verdict['reason']}{where}")
        return 1
    notes = [f"Valid: {layer.plural(verdict['length'], 'receipt')} in {verdict['chain_id']}, head {verdict['head']}"]
    if session_id is not None:
        notes.append(f"{verdict.get('matched')} are of that session.")
    if not public_key:
        notes.append("The key came from the store, so whoever can replace the chain can replace it: pass --public-key.")
    if not (checkpoint or expect_head or expect_length or verdict["status"] != "unknown"):
        notes.append("No checkpoint was supplied, so a cut-off end would not show: pass one that you kept elsewhere.")
    if verdict["signer"] != "socket":
        notes.append(commands.LOCAL_CAVEAT)
    commands.show(call, result, *notes)
    return 0
