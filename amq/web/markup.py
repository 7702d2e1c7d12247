"""Turn times and agents into words, and waits into a picture."""

from __future__ import annotations

import functools
import math
import time
from dataclasses import dataclass

from markupsafe import Markup

from amq.base import clock, message
from amq.base.address import Address
from amq.requests.records import AgentSummary, Wait
from amq.web.forms import field_in


@dataclass
class Node:
    name: str
    x: int
    y: int


@dataclass
class Arrow:
    path: str  # As the `d` of an SVG path.
    circular: bool


@dataclass
class Graph:
    nodes: list[Node]
    arrows: list[Arrow]


def subject(words: str) -> str:
    """As it is shown. The one that amq gives a reply to mail without a subject says nothing, and is left out."""
    return "" if words.strip() == message.RE_NO_SUBJECT else words.strip()[:200]


def topic(words: str) -> str:
    """A subject that is the same for a message and its replies."""
    return subject(words).removeprefix("Re: ")


def name_in(address: Address, session: str) -> str:
    """An agent's name, with its place unless that is this session."""
    if address.project or address.session not in ("", session):
        return str(address)
    return address.handle if address.session == session else f"{address.handle} at the base"


@functools.lru_cache(maxsize=4096)  # A page may have a hundred lists of the same agents.
def _option(agent: Address, state: str, session: str, is_chosen: bool) -> str:
    label = name_in(agent, session) + ("" if state == "unknown" else f" ({state})")
    return Markup('<option value="{}" {}>{}</option>').format(field_in(agent, session), "selected" * is_chosen, label)


def options(agents: list[AgentSummary], chosen: Address | None, session: str) -> Markup:
    """For a list in a form of that session: where each agent is, and what it is doing."""
    return Markup("\n".join(_option(one.address, one.state, session, one.address == chosen) for one in agents))


def _seconds(stamp: str) -> float:
    return (clock.instant(stamp) or 0) / 1e9


def age(when: str | float) -> str:
    """`when` is an RFC 3339 time, or seconds since 1970."""
    return clock.span(time.time() - (_seconds(when) if isinstance(when, str) else when))


def ago(stamp: str) -> str:
    if _seconds(stamp) > time.time() + 60:  # The writer's clock is ahead.
        return stamp[:16].replace("T", " ")
    return f"{age(stamp)} ago"


def _curve(origin: complex, target: complex) -> str:
    """It bends to one side, so that an arrow in the other direction shows too, and stops short of both nodes."""
    bend = (origin + target) / 2 + (target - origin) * 0.12j
    start, end = (node + (bend - node) / abs(bend - node) * 16 for node in (origin, target))
    return "M{} Q{} {}".format(*(f"{point.real:.0f},{point.imag:.0f}" for point in (start, bend, end)))


def graph(waits: list[Wait]) -> Graph:
    """Who waits on whom: the agents on an ellipse in a box of 520 by 320. Points are complex numbers, x + yj."""
    agents = {agent for wait in waits for agent in (wait.waiter, wait.on)}
    points = {}
    for number, agent in enumerate(sorted(agents, key=lambda agent: (agent.project, agent.session, agent.handle))):
        angle = math.pi + math.tau * number / len(agents)
        points[agent] = complex(260 + 190 * math.cos(angle), 160 + 120 * math.sin(angle))
    is_circular = {(wait.waiter, wait.on): bool(wait.circle) for wait in waits if wait.waiter != wait.on}
    return Graph(
        [Node(str(agent), round(point.real), round(point.imag)) for agent, point in points.items()],
        [Arrow(_curve(points[waiter], points[on]), circular) for (waiter, on), circular in is_circular.items()],
    )
