"""The agents that the page's forms offer, each at the address where it reads its mail."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from amq.base.address import Address
from amq.base.errors import AmqError
from amq.mail.send import other_projects, routing
from amq.queue import guests, layout, presence, whereabouts
from amq.queue.layout import HUMAN
from amq.queue.roots import Root
from amq.requests.records import AgentSummary


def addressable(root_path: str, base: str) -> list[str]:
    """The handles that mail may be written to in a root: the roster, or without one whoever has a mailbox."""
    roster = routing.roster_for(root_path, base)
    return sorted({*(layout.handles(root_path) if roster is None else roster)} - {HUMAN})


def _running_in_project(base: Root, project: str) -> list[AgentSummary]:
    try:
        path = other_projects.base_root(base, project)
        running = whereabouts.running(path)
    except (AmqError, OSError):
        return []  # Mail could not go there either. `amq doctor` says why.
    agents = []
    for there in running:
        now = presence.activity(layout.mailbox(layout.root_in(path, there.session), there.handle))
        address = Address(there.handle, session=there.session, project=project)
        agents.append(AgentSummary(address, now.state, now.since, now.detail, now.seen))
    return agents


def _each_once(agents: Iterable[AgentSummary]) -> list[AgentSummary]:
    return list({agent.address: agent for agent in agents}.values())


class Directory:
    """The agents of the tree at `base`, whose `mailboxes` are as the overview has them, and of its linked projects.

    Every root has a mailbox for each agent on the roster, so a mailbox does not show that anyone reads it.
    """

    def __init__(self, base: Root, mailboxes: Sequence[AgentSummary]) -> None:
        self._base = base
        self._mailboxes = mailboxes
        self._rosters: dict[str, list[str]] = {}
        self._near: dict[str, list[AgentSummary]] = {}
        self._is_running: dict[Address, bool] = {}
        self._serves_sessions: dict[str, bool] = {}  # By handle.

    @cached_property
    def _agent_at(self) -> dict[Address, AgentSummary]:
        return {agent.address: agent for agent in self._mailboxes}

    def _path(self, session: str) -> str:
        return layout.root_in(self._base.path, session)

    def roster(self, session: str) -> list[str]:
        if session not in self._rosters:
            self._rosters[session] = addressable(self._path(session), self._base.path)
        return self._rosters[session]

    def is_an_agent(self, agent: AgentSummary) -> bool:
        """Not the person, nor a layer's program, which is off the roster and has no state."""
        address = agent.address
        return address.handle != HUMAN and (agent.state != "unknown" or address.handle in self.roster(address.session))

    def agent(self, address: Address) -> AgentSummary:
        """One of which nothing is known is in the state `unknown`."""
        known = self._linked.get(address) if address.project else self._agent_at.get(address)
        return known or AgentSummary(address, "unknown", "", "", "")

    @cached_property
    def _linked(self) -> dict[Address, AgentSummary]:
        """Those that run in linked projects. A project may have been linked since the page was started."""
        base = self._base.read_again()
        return {agent.address: agent for project in base.peers for agent in _running_in_project(base, project)}

    @cached_property
    def _seen(self) -> list[AgentSummary]:
        return [agent for agent in self._mailboxes if agent.seen]

    @cached_property
    def _last_seen(self) -> dict[str, AgentSummary]:
        """By handle: where in this tree each agent was last seen."""
        latest: dict[str, AgentSummary] = {}
        for agent in sorted(self._seen, key=lambda agent: agent.seen, reverse=True):
            if agent.address.handle not in latest and self.is_an_agent(agent):
                latest[agent.address.handle] = agent
        return latest

    @cached_property
    def _running(self) -> dict[Address, AgentSummary]:
        """In this tree, and then in linked projects."""
        running = (agent for agent in self._seen if agent.state != "gone" and self._runs(agent.address))
        return {agent.address: agent for agent in running if self.is_an_agent(agent)} | self._linked

    def _may_run(self, agent: AgentSummary) -> bool:
        """False if the overview rules that out, which spares a look into each old session."""
        handle = agent.address.handle
        if handle not in self._serves_sessions:
            self._serves_sessions[handle] = guests.is_promised(self._base.path, handle)
        return not agent.is_vacant or self._serves_sessions[handle]

    def _runs(self, address: Address) -> bool:
        if address.project:
            return address in self._linked
        if address not in self._is_running:
            self._is_running[address] = self._may_run(self.agent(address)) and whereabouts.runs_in(
                self._path(address.session), address.handle
            )
        return self._is_running[address]

    def _running_near(self, session: str) -> list[AgentSummary]:
        """A worker that serves the base root and every session is there once: in this session, or else at the base."""

        def is_a_guest(handle: str, in_session: str) -> bool:
            return bool(in_session) and guests.is_served(layout.mailbox(self._path(in_session), handle))

        def is_a_repeat(address: Address) -> bool:
            if address.project or address.session == session:
                return False
            if address.session:
                return is_a_guest(address.handle, address.session)
            return Address(address.handle, session=session) in self._running and is_a_guest(address.handle, session)

        if session not in self._near:
            self._near[session] = [agent for agent in self._running.values() if not is_a_repeat(agent.address)]
        return self._near[session]

    def readers(self, address: Address) -> list[AgentSummary]:
        """Where mail for this agent should go.

        That is here if it runs here, else each root in which it runs, else where it was last seen, and else here.
        """
        here = self.agent(address)
        if self._runs(address):
            return [here]
        name, near = (address.handle, address.project), self._running_near(address.session)
        namesakes = [agent for agent in near if (agent.address.handle, agent.address.project) == name]
        return namesakes or [here if address.project else self._last_seen.get(address.handle, here)]

    def here(self, session: str) -> list[Address]:
        """Those of a session's roster whose mail should go to that session."""
        addresses = (Address(handle, session=session) for handle in self.roster(session))
        return [address for address in addresses if self.readers(address)[0].address == address]

    def for_new_mail(self, session: str, named: Sequence[Address]) -> list[AgentSummary]:
        """A session's roster, each where it is, and then the `named` agents and all others that run."""
        roster = [
            reader for handle in self.roster(session) for reader in self.readers(Address(handle, session=session))
        ]
        return _each_once([*roster, *map(self.agent, named), *self._running_near(session)])

    def for_thread(self, participants: Iterable[Address]) -> list[AgentSummary]:
        """Each participant where it is. One that has left, and runs in several roots, stays where it took part."""
        offered = []
        for address in participants:
            readers = self.readers(address)
            reader = readers[0] if len(readers) == 1 else self.agent(address)
            if self.is_an_agent(reader) or (address.project and address.handle != HUMAN):
                offered.append(reader)
        return _each_once(offered)

    @cached_property
    def _occasional(self) -> list[AgentSummary]:
        """Agents that only call amq now and then, and so never count as running: each where it was last seen."""
        running = {address.handle for address in self._running if not address.project}
        by_name = sorted(self._last_seen.items())
        return [agent for handle, agent in by_name if handle not in running and agent.state == "unknown"]

    def can_work(self, agent: AgentSummary) -> bool:
        return agent.state not in presence.STUCK and self._runs(agent.address)

    def could_take_over(self, holder: Address, excluded: Collection[Address]) -> list[AgentSummary]:
        """Who could take work from `holder`, the likeliest first. One that has never been seen is not among them."""
        candidates = _each_once([*self._running_near(holder.session), *self._occasional])

        def rank(agent: AgentSummary) -> tuple[bool, ...]:
            there = agent.address
            is_far = (there.project != holder.project, there.session != holder.session)
            return (not self.can_work(agent), *is_far, agent.state != "idle")

        return sorted((agent for agent in candidates if agent.address not in (holder, *excluded)), key=rank)
