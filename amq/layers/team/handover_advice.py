"""When `status` and the page advise a handover, and to whom."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from amq import layer

_Row = Mapping[str, Any]
_REPLACED_KINDS = ["request", "lease"]  # One handover ends all such needs of an agent.


class _Agent(NamedTuple):
    handle: str
    session: str
    project: str = ""

    @classmethod
    def of(cls, row: _Row) -> _Agent:
        return cls(row["handle"], row["session"], row.get("project", ""))


class _Work:
    """What is open in a tree, by agent. `tree` is as `amq status --json` has it."""

    def __init__(self, queue: layer.Queue, tree: _Row) -> None:
        self.askers: dict[_Agent, list[_Agent]] = {}  # One for each request that the agent owes.
        for request in tree["requests"]:
            for recipient in map(_Agent.of, request["recipients"]):
                self.askers.setdefault(recipient, []).append(_Agent(request["from"], request["session"]))
        self.needs: dict[_Agent, Counter[str]] = {}  # How many of each kind the agent is the cause of.
        for need in tree["needs_you"]:
            if "about" in need:
                self.needs.setdefault(_Agent.of(need["about"]), Counter())[need["kind"]] += 1
        holders = (holder for offer in layer.offers("claim_holders") for holder in offer(queue))
        self.claims = Counter(_Agent(handle, session) for handle, session in holders)

    def _count_needs(self, agent: _Agent, kind: str) -> int:
        return self.needs.get(agent, Counter())[kind]

    def requests(self, agent: _Agent) -> int:
        """Those from other projects show only as needs. One that has stalled has its own advice, and is left out."""
        ours = len(self.askers.get(agent, ())) - self._count_needs(agent, "stalled")
        return max(ours, self._count_needs(agent, "request"))

    def has_mail(self, row: _Row) -> bool:
        waiting = row["unread"] - row["notices"] + row["leased"] + row["lapsed"]
        return bool(waiting > self._count_needs(_Agent.of(row), "stalled"))

    def heir_of(self, owner: _Agent, able: list[_Row]) -> _Agent | None:
        """An agent of the same session if there is one. Mere mail is not worth moving to another session."""
        if not (self.requests(owner) or self.claims[owner]):
            able = [row for row in able if row["session"] == owner.session]
        askers = set(self.askers.get(owner, ()))

        def rank(row: _Row) -> tuple[bool, ...]:
            heir = _Agent.of(row)
            is_elsewhere, is_another = heir.session != owner.session, heir.handle != owner.handle
            # An asker comes late, since its requests would only go back to it.
            return is_elsewhere, heir in askers, heir in self.needs, is_another, row["state"] != "idle"

        return _Agent.of(min(able, key=rank)) if able else None

    def summary(self, owner: _Agent) -> str:
        counts = {"request": self.requests(owner), "claim": self.claims[owner]}
        return " and ".join(layer.plural(count, noun) for noun, count in counts.items() if count) or "mail"


def _need(queue: layer.Queue, owner: _Agent, state: str, heir: _Agent, summary: str) -> dict[str, object]:
    heirs_name = queue.sibling(owner.session).name_for(heir.handle, heir.session)
    place = ["--session", owner.session] if owner.session else ["--root", queue.base]
    where = f" in session {owner.session}" if owner.session else ""
    text = f"{owner.handle} is {state}{where}, with work open that {heirs_name} could take over ({summary})"
    return {
        "kind": "handover",
        "text": text,
        "alert": text,
        "command": shlex.join(["amq", "handover", owner.handle, "--to", heirs_name, *place]),
        "handle": owner.handle,
        "session": owner.session,
        "about": owner._asdict(),
        "move_to": heir._asdict(),
        "replaces": _REPLACED_KINDS,
    }


def advice(queue: layer.Queue, tree: _Row) -> list[dict[str, object]]:
    """A handover for each agent that is gone or limited and has work open, if one that runs could take that."""
    stuck = [row for row in tree["agents"] if row["state"] in ("gone", "limited") and row["handle"] != "user"]
    able = [row for row in tree["agents"] if row["state"] in ("idle", "working") and row["handle"] != "user"]
    if not (stuck and able):
        return []
    work, needs = _Work(queue, tree), []
    for row in stuck:
        owner = _Agent.of(row)
        has_work = work.requests(owner) or work.claims[owner] or work.has_mail(row)
        if has_work and (heir := work.heir_of(owner, able)):
            needs.append(_need(queue, owner, row["state"], heir, work.summary(owner)))
    return needs
