"""The whole tree at a glance, whoever asks."""

from __future__ import annotations

from amq.core.requests.glance import Glance

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from amq.codec import Json
    from amq.core.tree.roots import Root


def look(root: Root, is_covered: Callable[[Json], bool] = lambda _: False) -> Glance:
    return Glance(root, is_covered)


def rows(found: Glance) -> Json:
    """Its `agents`, its open `requests`, and what `needs_you`."""
    return {"agents": found.agents, "requests": found.requests, "needs_you": found.needs_you}


def of(root: Root) -> Json:
    """Nothing is marked as read."""
    return rows(look(root))


def _is_used(row: Json) -> bool:
    return row["state"] != "unknown" or any(row[key] for key in ("unread", "leased", "lapsed", "seen"))


def worth_showing(agents: list[Json]) -> list[Json]:
    """Every root has a mailbox for each agent. One that was never used counts only if the agent has no other."""
    used = list(filter(_is_used, agents))
    known, busy = {row["handle"] for row in used}, {row["session"] for row in used}
    spare = {row["handle"]: row for row in sorted(agents, key=lambda row: (row["session"] in busy, not row["session"]))}
    return [row for row in agents if _is_used(row) or (row["handle"] not in known and spare[row["handle"]] is row)]
