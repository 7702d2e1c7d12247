"""What is in force. It follows from who supersedes whom, never from a clock. Pure."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import amq
from amq import layer
from amq.layers.ledger import rules
from amq.layers.ledger.records import DecisionEntry, Problem, Resource, StoredDecision


def _reachable(start: Iterable[str], edges: dict[str, list[str]]) -> set[str]:
    reached: set[str] = set()
    queue = list(start)
    while queue:
        fresh = [other for other in edges.get(queue.pop(), ()) if other not in reached]
        reached.update(fresh)
        queue += fresh
    return reached


def _without_open_ends(nodes: set[str], inward: dict[str, list[str]], outward: dict[str, list[str]]) -> set[str]:
    """What is left when nodes that nothing leads to are taken away, again and again."""
    left = {node: sum(other in nodes for other in inward.get(node, ())) for node in nodes}
    free = [node for node, count in left.items() if not count]
    for node in free:
        for other in outward.get(node, ()):
            if other in left:
                left[other] -= 1
                if not left[other]:
                    free.append(other)
    return nodes - set(free)


def _is_by(writer: str, wanted: str) -> bool:
    """A plain handle means that agent in any session, and `bob@/` only at the base root."""
    return wanted in ("", writer, f"{writer}@/", writer.partition("@")[0])


class History:
    """All decisions, and which has superseded which. One is in force until another supersedes it."""

    def __init__(self, records: dict[str, StoredDecision], warnings: list[Problem]) -> None:
        self.records, self.warnings = records, warnings
        self._older = {
            id: [target for target in dict.fromkeys(record["supersedes"]) if target in records]
            for id, record in records.items()
            if record["supersedes"]
        }
        self._newer: dict[str, list[str]] = {}
        for id, targets in self._older.items():
            for target in targets:
                self._newer.setdefault(target, []).append(id)
        # Only a decision that both supersedes and is superseded can be on a cycle.
        middle = self._older.keys() & self._newer.keys()
        if cycle := _without_open_ends(_without_open_ends(middle, self._older, self._newer), self._newer, self._older):
            message = f"these supersede each other, so none is in force: {', '.join(sorted(cycle))}"
            warnings.append({"code": "supersession_cycle", "message": message})

    def current(self, id: str) -> list[str]:
        """The successors of a decision that are in force."""
        return sorted(other for other in _reachable([id], self._newer) if other not in self._newer)

    def entry(self, id: str) -> DecisionEntry:
        """A decision is contested with the others in force that descend from one which it has replaced."""
        in_force = id not in self._newer
        relatives = _reachable(_reachable([id], self._older), self._newer) if in_force else set()
        return {
            **self.records[id],
            "in_force": in_force,
            "superseded_by": sorted(self._newer.get(id, ())),
            "contested_with": sorted(other for other in relatives if other != id and other not in self._newer),
        }

    def _newest_first(self, ids: Iterable[str], limit: int = 0) -> list[DecisionEntry]:
        ordered = sorted(ids, key=lambda id: (-rules.milliseconds(self.records[id]["decided_at"]), id))
        return [self.entry(id) for id in ordered[: limit or None]]

    def select(
        self, about: Sequence[Resource] = (), by: str = "", superseded: bool = False, limit: int = 0
    ) -> list[DecisionEntry]:
        """`about` is a resource, and then other spellings of it."""
        ids = (
            id
            for id, record in self.records.items()
            if (superseded or id not in self._newer)
            and _is_by(record["writer"], by)
            and (
                not about
                or ("about" in record and (rules.overlap(about[0], record["about"]) or record["about"] in about))
            )
        )
        return self._newest_first(ids, limit)

    def lineage(self, id: str) -> list[DecisionEntry]:
        """A decision with all that came before and after it."""
        return self._newest_first({id} | _reachable([id], self._older) | _reachable([id], self._newer))

    def resolve(self, given: str) -> str:
        if (given := given.strip()) in self.records:
            return given
        matches = [id for id in self.records if id.startswith(given.lower())] if len(given) >= 8 else []
        if len(matches) > 1:
            raise amq.UsageError(f'"{given}" starts {len(matches)} ids; give more of it', "ambiguous_id")
        if not matches:
            listing = layer.Step("`amq decisions --include-superseded`", "peer_decisions with include_superseded")
            remedy = ("give its id, or the first 8 characters; ", listing, " shows them")
            raise amq.NotFoundError(f'there is no decision "{given[:80]}"', "decision_not_found", remedy=remedy)
        return matches[0]
