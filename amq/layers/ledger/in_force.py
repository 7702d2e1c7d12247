"""The decisions in force, for hooks and the page: read in full only after a file of decisions has changed."""

from __future__ import annotations

import marshal
import zlib
from itertools import islice

from amq.layers.ledger import decisions, rules
from amq.layers.ledger.rules import Json
from amq.layers.ledger.store import Store

_CHUNK = 50
_Digest = tuple[list[Json], str, list[bytes]]  # Warnings; then, newest first, resources a line each, and packed chunks.


def _digest(store: Store) -> _Digest:
    history = decisions.read(store)
    found = history.select()
    resources = (rules.composed(entry["about"]["resource"]) if "about" in entry else "\0" for entry in found)
    chunks = [zlib.compress(marshal.dumps(found[start : start + _CHUNK]), 1) for start in range(0, len(found), _CHUNK)]
    return history.warnings, "".join(name.partition("\n")[0] + "\n" for name in resources), chunks


class InForce:
    def __init__(self, store: Store) -> None:
        files = [f"{store.home}/{file}" for file in store.files("decisions", ".jsonl")]
        digest = store.queue._remembered("decisions", files, lambda: _digest(store))
        self.warnings, self._resources, self._chunks = digest
        self._unpacked: dict[int, list[Json]] = {}

    def _entry(self, number: int) -> Json:
        chunk, place = divmod(number, _CHUNK)
        if chunk not in self._unpacked:
            self._unpacked[chunk] = marshal.loads(zlib.decompress(self._chunks[chunk]))
        return self._unpacked[chunk][place]

    def newest(self, limit: int) -> list[Json]:
        return [self._entry(number) for number in range(min(limit, self._resources.count("\n")))]

    def about(self, resource: Json, limit: int) -> list[Json]:
        wanted, names = rules.composed(resource["resource"]).partition("\n")[0], self._resources.split("\n")[:-1]
        near = (self._entry(n) for n, name in enumerate(names) if name in wanted or wanted in name)
        return list(islice((one for one in near if "about" in one and rules.overlap(resource, one["about"])), limit))
