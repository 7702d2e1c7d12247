"""The decisions in force, for hooks and the page: read in full only after a file of decisions has changed."""

from __future__ import annotations

import json
import zlib
from itertools import islice

from amq.layers.ledger import decisions, rules
from amq.layers.ledger.records import DecisionEntry, Problem, Resource
from amq.layers.ledger.store import Store

_CHUNK = 50


def _digest(store: Store) -> bytes:
    """A line of JSON with the warnings, each decision's resource and each chunk's size; then the packed chunks."""
    history = decisions.read(store)
    in_force = history.select()
    resources = (rules.composed(entry["about"]["resource"]) if "about" in entry else "\0" for entry in in_force)
    groups = (in_force[start : start + _CHUNK] for start in range(0, len(in_force), _CHUNK))
    chunks = [zlib.compress(json.dumps(group).encode(), 1) for group in groups]
    lines = "".join(name.partition("\n")[0] + "\n" for name in resources)
    return json.dumps([history.warnings, lines, list(map(len, chunks))]).encode() + b"\n" + b"".join(chunks)


class InForce:
    def __init__(self, store: Store) -> None:
        files = [f"{store.home}/{file}" for file in store.files("decisions", ".jsonl")]
        digest = store.queue.cached("decisions", files, lambda: _digest(store))
        head, _, self._chunks = digest.partition(b"\n")
        self.warnings: list[Problem]
        self._resources: str
        self.warnings, self._resources, self._sizes = json.loads(head)
        self._unpacked: dict[int, list[DecisionEntry]] = {}

    def _entry(self, number: int) -> DecisionEntry:
        chunk, place = divmod(number, _CHUNK)
        if chunk not in self._unpacked:
            start = sum(self._sizes[:chunk])
            self._unpacked[chunk] = json.loads(zlib.decompress(self._chunks[start : start + self._sizes[chunk]]))
        return self._unpacked[chunk][place]

    def newest(self, limit: int) -> list[DecisionEntry]:
        return [self._entry(number) for number in range(min(limit, self._resources.count("\n")))]

    def about(self, resource: Resource, limit: int) -> list[DecisionEntry]:
        wanted, names = rules.composed(resource["resource"]).partition("\n")[0], self._resources.split("\n")[:-1]
        near = (self._entry(n) for n, name in enumerate(names) if name in wanted or wanted in name)
        return list(islice((one for one in near if "about" in one and rules.overlap(resource, one["about"])), limit))
