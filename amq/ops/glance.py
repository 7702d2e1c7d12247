"""The whole tree at a glance, whoever asks."""

from __future__ import annotations

import time

from amq.base import clock
from amq.queue import survey
from amq.requests.glance import Glance

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from amq.base.codec import Json
    from amq.queue.roots import Root


def look(root: Root, is_covered: Callable[[Json], bool] = lambda _: False, seconds: float = float("inf")) -> Glance:
    return Glance(root, is_covered, seconds)


def rows(found: Glance) -> Json:
    """Its `agents`, its open `requests`, and what `needs_you`."""
    return {"agents": found.agents, "requests": found.requests, "needs_you": found.needs_you}


def of(root: Root) -> Json:
    """Nothing is marked as read."""
    return rows(look(root))


def _is_used(row: Json) -> bool:
    return bool(row["seen"] or row["state"] != "unknown" or row["unread"] or row["leased"] or row["lapsed"])


def worth_showing(agents: list[Json]) -> tuple[list[Json], int]:
    """And how many were left out because their session has not heard from them for a week.

    Every root has a mailbox for each agent. One that was never used counts only if the agent has no other.
    """
    long_ago = clock.stamp(time.time_ns() - survey.SILENT_AFTER * clock.SECOND)

    def has_left(row: Json) -> bool:
        is_over = row["session"] and row["state"] in ("unknown", "gone") and not row["leased"]
        return bool(is_over and "" < row["seen"] < long_ago)

    used = list(filter(_is_used, agents))
    known, busy = {row["handle"] for row in used}, {row["session"] for row in used}
    unknown = [row for row in agents if row["handle"] not in known]
    spare = {
        row["handle"]: row for row in sorted(unknown, key=lambda row: (row["session"] in busy, not row["session"]))
    }
    staying = [row for row in agents if not has_left(row)]
    shown = [row for row in staying if _is_used(row) or spare.get(row["handle"]) is row]
    return shown, len(agents) - len(staying)
