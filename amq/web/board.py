"""What `amq status` says, arranged for the page."""

from __future__ import annotations

from typing import TYPE_CHECKING

from amq import layers
from amq.admin import steering
from amq.queue.layout import HUMAN
from amq.requests import operations as requests
from amq.search.tree_view import TreeView

if TYPE_CHECKING:
    from amq.base.codec import Json

# Ranks by state. Any other state comes last.
_STUCK_FIRST = {"gone": 0, "limited": 0, "blocked": 0, "working": 1, "idle": 2}
_FREE_FIRST = {"idle": 0, "working": 1, "unknown": 2}


class Board:
    """The templates get the rows of `amq status --json`. Reading old mail stops after `seconds`."""

    def __init__(self, view: TreeView, seconds: float) -> None:
        self._view = view
        self._addressable: dict[str, list[str]] = {}
        self.is_covered = layers.covering(view.root)
        overview = requests.overview(view.root, self.is_covered, seconds)
        self.is_whole = overview.is_whole
        rows = layers.with_needs(view.root, overview.to_json())
        self.needs: list[Json] = rows["needs_you"]
        self.count = sum(need.get("count", 1) for need in self.needs)
        self.waits = [wait.to_json() for wait in overview.waits]
        self.circles = overview.circles
        self.requests = {row["id"]: row for row in sorted(rows["requests"], key=lambda row: not row["problem"])}
        self._by_name = {(row["session"], row["handle"]): row for row in rows["agents"]}
        shown, self.silent = requests.agents_worth_showing(overview.agents)
        agents = [row for row in (agent.to_json() for agent in shown) if self._is_an_agent(row)]
        self.agents = sorted(agents, key=lambda row: _STUCK_FIRST.get(row["state"], 3))
        self._owed: dict[tuple[str, str], list[Json]] = {}
        for row in rows["requests"]:
            for handle in row["to"]:
                self._owed.setdefault((row["session"], handle), []).append(row)

    def _is_an_agent(self, row: Json) -> bool:
        """Not the person, nor a layer's program, which is off the roster and has no state."""
        is_listed = row in self.agents_in(row["session"])
        return row["handle"] != HUMAN and bool(is_listed or row["state"] != "unknown" or row["unread"])

    def owed_by(self, agent: Json) -> list[Json]:
        return self._owed.get((agent["session"], agent["handle"]), [])

    def agent(self, session: str, handle: str) -> Json:
        return self._by_name.get((session, handle)) or {"session": session, "handle": handle, "state": "unknown"}

    def agents_in(self, session: str) -> list[Json]:
        if session not in self._addressable:
            self._addressable[session] = steering.addressable(self._view.place(session))
        return [self.agent(session, handle) for handle in self._addressable[session]]

    def able(self, session: str, *others: str) -> list[Json]:
        """Who could take work over from the others there, the likeliest first."""
        candidates = [row for row in self.agents_in(session) if row["handle"] not in others]
        return sorted(candidates, key=lambda row: _FREE_FIRST.get(row["state"], 3))

    def heirs_of(self, agent: Json) -> list[Json]:
        """Who could take over all of an agent's work.

        Those who wait for it come last, since their requests would only go back to them.
        """
        askers = {row["from"] for row in self.owed_by(agent)}
        return sorted(self.able(agent["session"], agent["handle"]), key=lambda row: row["handle"] in askers)

    def busiest_session(self) -> str:
        """Where an agent was last seen."""
        latest = max(self.agents, key=lambda row: str(row["seen"]), default=None)
        return str(latest["session"]) if latest else ""

    def in_circle_with(self, id: str) -> list[Json]:
        """The requests that form a circle with this one."""
        circle = next((wait["circle"] for wait in self.waits if wait["id"] == id and wait["circle"]), None)
        ids = dict.fromkeys(wait["id"] for wait in self.waits if wait["circle"] == circle)
        return [self.requests[member] for member in ids]
