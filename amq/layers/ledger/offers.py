"""What the ledger adds to the brief, to hooks, to `doctor`, to a handover and to the audit chain."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence

import amq
from amq.layer import Queue, split_address
from amq.layers.ledger import claims, decisions, reports
from amq.layers.ledger.records import LiveClaim
from amq.layers.ledger.rules import Json
from amq.layers.ledger.store import Store

_UNREADABLE = "The ledger of decisions cannot be read: {}"


def brief(queue: Queue, me: str) -> list[str]:
    try:
        return reports.brief(Store(queue, me))
    except amq.AmqError as error:
        return [_UNREADABLE.format(error)]


def before_edit(queue: Queue, me: str, paths: Sequence[str]) -> dict[str, str]:
    try:
        return reports.before_edit(Store(queue, me), paths)
    except amq.AmqError as error:
        return {"claim unreadable": _UNREADABLE.format(error)}


def check_guard(queue: Queue) -> Json | None:
    from amq.layers.ledger import git, guard

    try:
        directory = "." if queue.relative(os.getcwd()) is not None else queue.project_dir
    except FileNotFoundError:
        directory = queue.project_dir
    try:
        return guard.finding(directory)
    except amq.AmqError as error:
        if git.has_no_commits_to_guard(error):
            return None
        return {"name": "Claim guard", "status": "warn", "message": f"it cannot be checked: {error}"}


def check_files(queue: Queue) -> Json | None:
    store, problems = Store(queue), []
    try:
        if damage := claims.live(store)[1]:
            problems.append(str(claims.unreadable(store, damage)))
        if damage := decisions.damage_in(decisions.read(store).warnings):
            problems.append(str(decisions.unreadable(store, damage, "")))
    except amq.AmqError as error:
        problems.append(str(error))
    return {"name": "Ledger", "status": "error", "message": " ".join(problems)} if problems else None


def claim_holders(queue: Queue) -> list[tuple[str, str]]:
    """For each claim in the tree, the handle and the session of its holder."""
    try:
        held, _ = claims.live(Store(queue))
    except amq.AmqError:
        return []  # `doctor` and the page say why the ledger cannot be read.
    return [claims.holder_of(claim) for claim in held]


def claims_of(queue: Queue, owner: str) -> list[LiveClaim]:
    return claims.own(Store(queue, owner))


def move_claims(queue: Queue, held: list[LiveClaim], owner: str, heir: str) -> None:
    """`heir` is a handle of this root, or `handle@session`."""
    handle, session = split_address(heir)
    heirs_queue = queue if session is None else queue.sibling(session)
    claims.move(held, Store(queue, owner), Store(heirs_queue, handle))


def audit_events(queue: Queue, warn: Callable[[str], None]) -> Iterator[Json]:
    history = decisions.read(Store(queue))
    for warning in history.warnings:
        warn(warning["message"])
    for id, record in history.records.items():
        yield {
            "type": "decision.recorded",
            "id": id,
            "writer": record["writer"],
            "at": record["decided_at"],
            "facts": {"decision_id": id},
            "digests": {"decision_sha256": record},
            "more": {},
        }
