"""What `amq status` says, arranged for the page."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from amq import layers
from amq.admin.directory import Directory
from amq.base.address import Address
from amq.base.errors import AmqError
from amq.base.message import Message
from amq.queue.layout import HUMAN
from amq.requests import operations as requests
from amq.requests.records import AgentSummary, RequestSummary
from amq.search.tree_view import TreeView

if TYPE_CHECKING:
    from amq.base.codec import Json


def rank_of_state(state: str) -> int:
    """In a list, stuck agents come first, and those in no known state last."""
    return {"gone": 0, "limited": 0, "blocked": 0, "working": 1, "idle": 2}.get(state, 3)


def _address_in(row: object) -> Address | None:
    """From a JSON object with a `handle`, and perhaps a `session` and a `project`."""
    if not (isinstance(row, dict) and row.get("handle")):
        return None
    return Address(str(row["handle"]), session=str(row.get("session", "")), project=str(row.get("project", "")))


@dataclass
class Card:
    """One thing that waits for the person: a need of the core's, or of a layer's.

    Its command acts in the name of the agent at `address`, on the message `id` or on `count` messages, and passes
    work on to `move_to`. The agent that is the cause is `about`. A need may lack any of these.
    """

    kind: str
    text: str
    command: str
    address: Address | None
    about: Address | None
    move_to: Address | None
    id: str
    count: int

    @property
    def is_a_handover(self) -> bool:
        """Whether it advises moving all of an agent's work, and not one message."""
        return bool(self.address and self.move_to and not self.id)

    @classmethod
    def of_need(cls, need: Json) -> Card:
        """From an entry of `needs_you`, which is how layers give theirs."""
        return cls(
            kind=need["kind"],
            text=need["text"],
            command=need["command"],
            address=_address_in(need),
            about=_address_in(need.get("about")),
            move_to=_address_in(need.get("move_to")),
            id=need.get("id", ""),
            count=need.get("count", 1),
        )


@dataclass
class Choice:
    """The agents in a form's list. If none is `chosen`, the person must pick one."""

    agents: list[AgentSummary]
    chosen: Address | None


class Board:
    """The agents, the open requests and the needs of a whole tree. Reading old mail stops after `seconds`."""

    def __init__(self, view: TreeView, seconds: float) -> None:
        self._view = view
        self.is_covered = layers.covering(view.root)
        self.overview = overview = requests.overview(view.root, self.is_covered, seconds)
        self.is_whole, self.has_gaps = overview.is_whole, overview.has_gaps
        self._needs: list[Json] = layers.with_needs(view.root, overview.to_json())["needs_you"]
        self.cards = [Card.of_need(need) for need in self._needs]
        self.count = sum(card.count for card in self.cards)
        self.waits = overview.waits
        self.circles = overview.circles
        troubled_first = sorted(overview.requests, key=lambda request: not request.problem)
        self.requests = {request.message.id: request for request in troubled_first}
        self.directory = Directory(view.root, overview.agents)
        shown, self.silent = requests.agents_worth_showing(overview.agents)
        self.agents = sorted(filter(self._is_listed, shown), key=lambda agent: rank_of_state(agent.state))
        self._owed: dict[Address, list[RequestSummary]] = {}
        self._by_thread: dict[str, list[RequestSummary]] = {}
        for request in (*overview.requests, *overview.from_other_projects):
            self._by_thread.setdefault(request.message.thread, []).append(request)
            for recipient in request.recipients:
                self._owed.setdefault(recipient, []).append(request)

    def _is_listed(self, agent: AgentSummary) -> bool:
        """A layer's program is listed only while it has unread mail."""
        return self.directory.is_an_agent(agent) or (agent.address.handle != HUMAN and agent.unread > 0)

    def needs_of(self, kind: str) -> list[Json]:
        """As `amq status --json` has them, for a layer that shows them itself."""
        return [need for need in self._needs if need["kind"] == kind]

    def owed_by(self, address: Address) -> list[RequestSummary]:
        return self._owed.get(address, [])

    def open_in(self, thread: str, sessions: list[str]) -> list[Address]:
        """Who owes an answer in a conversation."""
        return [
            recipient
            for request in self._by_thread.get(thread, ())
            for recipient in request.recipients
            if recipient.session in sessions or request.asker.session in sessions
        ]

    def _choice(self, agents: list[AgentSummary], holder: Address, advised: Address | None) -> Choice:
        """Unless an agent is `advised`, the first is chosen, if it can work and is of the holder's project."""
        if advised:
            others = [agent for agent in agents if agent.address != advised]
            return Choice([self.directory.agent(advised), *others], advised)
        if agents and self.directory.can_work(agents[0]) and agents[0].address.project == holder.project:
            return Choice(agents, agents[0].address)
        return Choice(agents, None)

    def could_answer(self, request: RequestSummary, advised: Address | None = None) -> Choice:
        """The agents to whom its asker could forward a request."""
        holder = request.recipients[0]
        first_asked = [Address(handle, session=holder.session, project=holder.project) for handle in request.message.to]
        involved = [request.asker, *request.recipients, *first_asked]
        return self._choice(self.directory.could_take_over(holder, involved), holder, advised)

    def could_take(self, holder: Address, mail: Message, advised: Address | None = None) -> Choice:
        """The agents to whom a message could be passed on from `holder`, who has received it."""
        sender = Address.for_reply(mail.header) or Address(mail.sender, session=holder.session)
        involved = [sender, *(Address(handle, session=holder.session) for handle in mail.to)]
        return self._choice(self.directory.could_take_over(holder, involved), holder, advised)

    def mail_of(self, card: Card) -> Message | None:
        """The message that a card is about. None if it has gone since the board was made."""
        try:
            return self._view.fetch(card.address, card.id)[1] if card.address else None
        except (AmqError, OSError):
            return None  # The card then shows its command, until the next board drops it.

    def advised_heir(self, owner: Address) -> Address | None:
        """To whom a need advises handing all of an agent's work."""
        return next((card.move_to for card in self.cards if card.address == owner and card.is_a_handover), None)

    def heirs_of(self, owner: Address, advised: Address | None = None) -> Choice:
        """Who could take over all of an agent's work, which must stay in this project.

        Those who wait for it come after the others that can work, since their requests would only go back to them.
        """
        askers = {request.asker for request in self.owed_by(owner)}
        heirs = [agent for agent in self.directory.could_take_over(owner, ()) if not agent.address.project]

        def rank(heir: AgentSummary) -> tuple[bool, ...]:
            return not self.directory.can_work(heir), heir.address.session != owner.session, heir.address in askers

        return self._choice(sorted(heirs, key=rank), owner, advised)

    def busiest_session(self) -> str:
        """Where an agent was last seen."""
        latest = max(self.agents, key=lambda agent: agent.seen, default=None)
        return latest.address.session if latest else ""

    def in_circle_with(self, id: str) -> list[RequestSummary]:
        """The requests that form a circle with this one."""
        circle = next((wait.circle for wait in self.waits if wait.message.id == id and wait.circle), None)
        ids = dict.fromkeys(wait.message.id for wait in self.waits if wait.circle == circle)
        return [self.requests[member] for member in ids]
