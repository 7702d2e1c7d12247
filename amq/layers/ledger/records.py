"""What the ledger's functions give each other. The files, `--json` and `Ledger` have the same keys."""

from __future__ import annotations

from typing import NotRequired, TypedDict


class Resource(TypedDict):
    """What a claim or a decision is about. `scope` is "path" or "topic"; a path starts at the project's directory."""

    scope: str
    resource: str


class LiveClaim(Resource):
    """`holder` is a handle, or in a session handle@session."""

    holder: str
    intent: str
    claimed_at: str
    expires_at: str
    expires_in_seconds: int


class Evidence(TypedDict):
    locator: str
    at: NotRequired[str]
    note: NotRequired[str]


class StoredDecision(TypedDict):
    """One line of a writer's file."""

    v: int
    id: str
    writer: str
    statement: str
    rationale: NotRequired[str]
    about: NotRequired[Resource]
    evidence: list[Evidence]
    supersedes: list[str]
    decided_at: str


class DecisionEntry(StoredDecision):
    """With what later decisions have made of it. Two that replace the same one are `contested_with` each other."""

    in_force: bool
    superseded_by: list[str]
    contested_with: list[str]


class Problem(TypedDict):
    """A warning. For a damaged file it has the `file`, and the `line` or the `holder` of its claims."""

    code: str
    file: NotRequired[str]
    line: NotRequired[int]
    holder: NotRequired[str]
    message: str


class ClaimCheck(TypedDict):
    free: bool
    conflicts: list[LiveClaim]
    warnings: list[Problem]


class ClaimList(TypedDict):
    claims: list[LiveClaim]
    warnings: list[Problem]


class TakenClaim(TypedDict):
    """`status` is "granted" or "refreshed". Only a forced claim has `conflicts`."""

    status: str
    claim: LiveClaim
    conflicts: list[LiveClaim]
    warnings: list[Problem]


class RecordedDecision(TypedDict):
    """`related` has the ids of the other decisions that are in force on its subject."""

    status: str
    decision: StoredDecision
    related: list[str]
    warnings: list[Problem]


class GuardChange(TypedDict):
    """What installing or removing the commit guard did. `hook` is the path of Git's hook."""

    hook: str
    changed: bool
    warnings: NotRequired[list[Problem]]
