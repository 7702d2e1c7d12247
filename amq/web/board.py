"""What `amq status` says, arranged for the page."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from amq import layers
from amq.admin import steering
from amq.base.address import Address
from amq.queue.layout import HUMAN
from amq.requests import operations as requests
from amq.requests.records import AgentSummary, RequestSummary
from amq.search.tree_view import TreeView

if TYPE_CHECKING:
    from amq.base.codec import Json

# Ranks by state. Any other state comes last.
_STUCK_FIRST = {"gone": 0, "limited": 0, "blocked": 0, "working": 1, "idle": 2}
_FREE_FIRST = {"idle": 0, "working": 1, "unknown": 2}


@dataclass
class Card:
    """One thing that waits for the person: a need of the core's, or of a layer's.

    It is about the mailbox at `address`, if it has one, and there about the message `id` or about `count` messages.
    """

    kind: str
    text: str
    command: str
    address: Address | None
    id: str
    count: int

    @classmethod
    def of_need(cls, need: Json) -> Card:
        """From an entry of `needs_you`, which is how layers give theirs."""
        address = Address(need["handle"], session=need.get("session", "")) if need.get("handle") else None
        return cls(need["kind"], need["text"], need["command"], address, need.get("id", ""), need.get("count", 1))


class Board:
    """The agents, the open requests and the needs of a whole tree. Reading old mail stops after `seconds`."""

    def __init__(self, view: TreeView, seconds: float) -> None:
        self._view = view
        self._addressable: dict[str, list[Address]] = {}
        self.is_covered = layers.covering(view.root)
        overview = requests.overview(view.root, self.is_covered, seconds)
        self.is_whole = overview.is_whole
        self.cards = [Card.of_need(need) for need in layers.with_needs(view.root, overview.to_json())["needs_you"]]
        self.count = sum(card.count for card in self.cards)
        self.waits = overview.waits
        self.circles = overview.circles
        troubled_first = sorted(overview.requests, key=lambda request: not request.problem)
        self.requests = {request.message.id: request for request in troubled_first}
        self._agent_at = {agent.address: agent for agent in overview.agents}
        shown, self.silent = requests.agents_worth_showing(overview.agents)
        self.agents = sorted(filter(self._is_an_agent, shown), key=lambda agent: _STUCK_FIRST.get(agent.state, 3))
        self._owed: dict[Address, list[RequestSummary]] = {}
        for request in overview.requests:
            for name in request.waiting_for:
                self._owed.setdefault(Address(name, session=request.asker.session), []).append(request)

    def _addressable_in(self, session: str) -> list[Address]:
        if session not in self._addressable:
            handles = steering.addressable(self._view.place(session))
            self._addressable[session] = [Address(handle, session=session) for handle in handles]
        return self._addressable[session]

    def _is_an_agent(self, agent: AgentSummary) -> bool:
        """Not the person, nor a layer's program, which is off the roster and has no state."""
        is_listed = agent.address in self._addressable_in(agent.address.session)
        return agent.address.handle != HUMAN and bool(is_listed or agent.state != "unknown" or agent.unread)

    def owed_by(self, agent: AgentSummary) -> list[RequestSummary]:
        return self._owed.get(agent.address, [])

    def agent(self, address: Address) -> AgentSummary:
        """One that has no mailbox yet is in the state `unknown`."""
        return self._agent_at.get(address) or AgentSummary(address, "unknown", "", "", "")

    def agents_in(self, session: str) -> list[AgentSummary]:
        return [self.agent(address) for address in self._addressable_in(session)]

    def _likeliest_first(self, session: str, excluded: list[str]) -> list[AgentSummary]:
        candidates = [agent for agent in self.agents_in(session) if agent.address.handle not in excluded]
        return sorted(candidates, key=lambda agent: _FREE_FIRST.get(agent.state, 3))

    def could_answer(self, request: RequestSummary) -> list[AgentSummary]:
        """The agents to whom a request could be forwarded, the likeliest first."""
        involved = [request.asker.handle, *request.waiting_for, *request.message.to]
        return self._likeliest_first(request.asker.session, involved)

    def heirs_of(self, agent: AgentSummary) -> list[AgentSummary]:
        """Who could take over all of an agent's work.

        Those who wait for it come last, since their requests would only go back to them.
        """
        askers = {request.asker for request in self.owed_by(agent)}
        others = self._likeliest_first(agent.address.session, [agent.address.handle])
        return sorted(others, key=lambda other: other.address in askers)

    def busiest_session(self) -> str:
        """Where an agent was last seen."""
        latest = max(self.agents, key=lambda agent: agent.seen, default=None)
        return latest.address.session if latest else ""

    def in_circle_with(self, id: str) -> list[RequestSummary]:
        """The requests that form a circle with this one."""
        circle = next((wait.circle for wait in self.waits if wait.message.id == id and wait.circle), None)
        ids = dict.fromkeys(wait.message.id for wait in self.waits if wait.circle == circle)
        return [self.requests[member] for member in ids]
