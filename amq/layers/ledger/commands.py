"""`decide`, `decisions` and `claim`: the ledger layer."""

from __future__ import annotations

import os
import sys

import amq
from amq import layer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence
    from typing import Any

    from amq.layers.ledger.records import Problem
    from amq.layers.ledger.store import Store


def open_store(call: layer.Call, *, writes: bool = False) -> Store:
    from amq.layers.ledger.store import Store

    me = call.me() if writes else call.me_if_known()
    return Store(call.queue(), me)


def show(call: layer.Call, result: Mapping[str, Any], lines: Iterable[str], doubts: Sequence[Problem] = ()) -> None:
    if doubts:
        result = {**result, "warnings": [*doubts, *result["warnings"]]}
    for warning in result.get("warnings", ()):
        call.hint(f"amq: warning: {warning['code']}: {warning['message']}")
    if call.json:
        layer.write_json({"schema_version": 1, **result}, records=result.get("count", 0))
    else:
        call.emit(None, *lines)


def renew_guard(directory: str) -> None:
    from amq.layers.ledger import guard

    if problem := guard.renew(directory, this_program()):
        layer.warn(problem)


def this_program() -> str:
    program = os.path.join(os.path.dirname(sys.executable), "amq") if sys.argv[0].endswith(".py") else sys.argv[0]
    return os.path.abspath(program)


@layer.command()
def decide(
    call: layer.Call,
    statement: str,
    *,
    why: str = "",
    about: str | None = None,
    topic: str | None = None,
    evidence: layer.Repeated = (),
    evidence_json: layer.Repeated = (),
    supersedes: layer.Repeated = (),
    skip_damaged: bool = False,
) -> None:
    """Record something that has been settled, for agents who come later. It is never edited, only superseded.

    Flags:
        statement: What holds, in up to 500 characters.
        why: The reason, in up to 1,000.
        about: The file or folder that it concerns, from the project's directory.
        topic: Or the topic that it concerns.
        evidence: Where to check it, such as src/a.py:40-52, a commit or a URL. Up to 10.
        evidence_json: The same, as an object with locator, at and note.
        supersedes: A decision that it replaces: its id, or the first 8 characters. Up to 10.

    Example:
        amq decide "Currency stays usd" --why "Tenant billing is not built" --about api/charges.ts --me alice
    """
    from amq.layers.ledger import decisions

    try:
        proofs = [*evidence, *(layer.parse_json(os.fsencode(item)) for item in evidence_json)]
    except ValueError as error:
        raise amq.UsageError(f"--evidence-json is not valid JSON ({error}); correct it", "invalid_evidence") from None
    store = open_store(call, writes=True)
    done = decisions.decide(
        store,
        statement,
        why=why,
        about=store.subject(about, topic),
        evidence=proofs,
        supersedes=supersedes,
        skip_damaged=skip_damaged,
    )
    lines = [f"Recorded {done['decision']['id']}"]
    if done["related"]:
        lines.append(f"Also in force there, in case this contradicts them: {', '.join(done['related'][:10])}")
    show(call, done, lines, store.doubts)


@layer.command()
def decisions(
    call: layer.Call,
    *,
    about: str | None = None,
    topic: str | None = None,
    include_superseded: bool = False,
    by: str = "",
    limit: layer.Count = 0,
    id: layer.Name | None = None,
    markdown: bool = False,
    skip_damaged: bool = False,
) -> None:
    """Show the decisions that are in force, newest first. Look before you change a file.

    Flags:
        about: Those on this path, on a folder above it, or on anything below it.
        topic: Those on this topic.
        include_superseded: Show the history too.
        by: Only this writer's: a handle in any session, or one such as codex@collab.
        limit: At most this many; 0 is all.
        id: One decision, with all that came before and after it.
        markdown: As a document, by area.

    Example:
        amq decisions --about api/charges.ts
    """
    from amq.layers.ledger import decisions, reports

    if (markdown and call.json) or (id and (about is not None or topic is not None or by or limit)):
        raise amq.UsageError("--id takes no filter, and --markdown does not go with --json")
    store = open_store(call)
    subjects, history = store.subjects(about, topic), decisions.read_whole(store, skip_damaged=skip_damaged)
    chosen = (
        history.lineage(history.resolve(id)) if id else history.select(subjects, by.strip(), include_superseded, limit)
    )

    def lines() -> Iterable[str]:
        short = reports.short_ids(history.records)
        for decision in chosen:
            yield from (*reports.lines(decision, short), "")
        yield "To change one: amq decide STATEMENT --why REASON --supersedes ID" if chosen else "No decisions."

    result = {"count": len(chosen), "decisions": chosen, "warnings": history.warnings}
    show(call, result, reports.markdown(chosen, history.warnings) if markdown else lines(), store.doubts)


@layer.command()
def take(
    call: layer.Call,
    resource: str,
    *,
    intent: str = "",
    topic: bool = False,
    ttl: str = "30m",
    force: bool = False,
    skip_damaged: bool = False,
) -> None:
    """Say that you are working on a file, folder or topic. Exits 1 if someone else is.

    Flags:
        resource: A path from the project's directory, or with ./ from the current one.
        intent: What you are doing, so that others can judge whether to wait.
        topic: The resource is a topic.
        ttl: How long it lasts, up to 24h. Take it again to extend it.
        force: Take it although it overlaps another's, because they have agreed.

    Example:
        amq claim take api/charges.ts --intent "Adding refunds" --me alice
    """
    from amq.layers.ledger import claims

    try:
        seconds = layer.parse_duration(ttl)
    except ValueError as error:
        raise amq.UsageError(f"--ttl: {error}", "invalid_ttl") from None
    store = open_store(call, writes=True)
    done = claims.take(store, store.resource(resource, topic), intent, seconds, force=force, skip_damaged=skip_damaged)
    overlaps = (f"Overlaps: {claims.describe(claim)}" for claim in done["conflicts"])
    show(call, done, [f"{done['status'].title()}: {claims.describe(done['claim'])}", *overlaps], store.doubts)
    renew_guard(store.queue.project_dir)


@layer.command()
def release(call: layer.Call, resource: str | None = None, *, topic: bool = False, all: bool = False) -> None:
    """Give up a claim.

    Flags:
        resource: Exactly what you claimed.
        topic: The resource is a topic.
        all: Every claim of yours.

    Example:
        amq claim release --all --me alice
    """
    from amq.layers.ledger import claims

    if all == (resource is not None):
        raise amq.UsageError("say what to release: either a resource or --all", "invalid_resource")
    store = open_store(call, writes=True)
    released = claims.release(store, None if resource is None else store.spellings(resource, topic))
    show(call, {"released": released}, [f"Released {released}"])


@layer.command()
def list_(call: layer.Call, *, mine: bool = False, about: str | None = None, skip_damaged: bool = False) -> None:
    """List the live claims, soonest to expire first.

    Flags:
        mine: Only yours.
        about: Only those that overlap this path.

    Example:
        amq claim list --about api
    """
    from amq.layers.ledger import claims

    store = open_store(call, writes=mine)
    listing = claims.listing(store, mine=mine, about=store.subject(about, None), skip_damaged=skip_damaged)
    show(call, listing, (), store.doubts)
    if not call.json:
        rows = [
            (claims.name_of(claim), claim["holder"], claims.time_left(claim), claim["intent"])
            for claim in listing["claims"]
        ]
        layer.show_table(("Claimed", "By", "Left", "Intent"), rows, "No claims.")


@layer.command()
def check(call: layer.Call, resources: layer.Repeated, *, topic: bool = False, skip_damaged: bool = False) -> int:
    """Exit 1 if someone else has claimed any of these, or may have. Without a handle, every claim counts.

    Flags:
        resources: Paths from the project's directory.
        topic: They are topics.

    Example:
        amq claim check api/charges.ts --me bob
    """
    from amq.layers.ledger import claims

    store = open_store(call)
    verdict = claims.check(store, [store.resource(name, topic) for name in resources], skip_damaged=skip_damaged)
    show(call, verdict, list(map(claims.describe, verdict["conflicts"])) or ["Free"], store.doubts)
    return 0 if verdict["free"] else 1
