"""What came of an attempt to land a branch."""

from __future__ import annotations

from subprocess import CompletedProcess
from typing import Literal, NamedTuple

Reason = Literal[
    "nothing_to_land",
    "uncommitted",
    "changes_requested",
    "other_content_approved",
    "branch_moved",
    "conflict",
    "check_failed",
    "git_refused",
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
        """To have nothing to land is no failure, since the branch may have landed a moment ago."""
        return self.reason not in (None, "nothing_to_land")

    def to_json(self) -> dict[str, object]:
        return {"schema_version": 1, **self._asdict()}


class Refusal(Exception):
    """A step has found that the branch cannot land. The operation makes an `Outcome` of it."""

    def __init__(self, reason: Reason, summary: str, output: str = "") -> None:
        super().__init__(summary)
        self.reason: Reason = reason
        self.summary = summary
        self.output = output


def last_words(done: CompletedProcess[bytes]) -> str:
    """The end of what Git and its hooks have printed."""
    return (done.stdout + done.stderr)[-4000:].decode(errors="replace").strip()
