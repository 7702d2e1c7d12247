"""What came of an attempt to land a branch."""

from __future__ import annotations

from typing import Literal, NamedTuple

Reason = Literal[
    "nothing_to_land",
    "uncommitted",
    "changes_requested",
    "other_content_approved",
    "branch_moved",
    "conflict",
    "check_failed",
    "hook_refused",
    "local_changes",
]


class Outcome(NamedTuple):
    """`commit` is where the branch `into` has moved to. If it has not, `reason` says why.

    `summary` says either in a sentence or two, with the next step. `output` is the end of what a failed check or hook
    has printed, and `request` the id of the request by which the agent was told.
    """

    landed: bool
    into: str
    commit: str | None
    reason: Reason | None
    summary: str
    output: str = ""
    request: str | None = None

    @property
    def is_failure(self) -> bool:
        """A branch that has nothing to bring is none: it may have been landed a moment ago."""
        return self.reason not in (None, "nothing_to_land")

    def to_json(self) -> dict[str, object]:
        return {"schema_version": 1, **self._asdict()}
