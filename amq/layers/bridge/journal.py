"""state.json: what the bridge knows of its server and links, for `status` and for its next run.

Losing the file only makes the bridge send some things again.
"""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import amq
from amq import layer

_MAX_REFUSALS = 20  # So that a flood of strangers cannot fill the file.
_MAX_LINES_A_MINUTE = 20  # Nor the log.


@dataclass
class LinkState:
    heard: float = 0.0  # When the project was last heard from, by our own clock.
    # The serial of its newest envelope that had a census, news or answers. Envelopes may come out of order.
    census: int = 0
    news: int = 0
    answers: int = 0
    unlinked: bool = False  # It has told us that it has not linked this project.
    problem: str = ""


@dataclass
class RefusalEntry:
    sender: str = ""
    reason: str = ""
    count: int = 0
    last: float = 0.0

    def to_json(self) -> dict[str, Any]:
        return {"from": self.sender, "reason": self.reason, "count": self.count, "last": self.last}


@dataclass
class RunCounts:
    """Messages in this run. `refused` also counts whole envelopes."""

    sent: int = 0
    confirmed: int = 0
    received: int = 0
    refused: int = 0


_T = TypeVar("_T")


def read_object(path: str) -> dict[str, Any]:
    """A JSON file that the bridge can do without. One that is missing or damaged counts as empty."""
    try:
        stored = json.loads(layer.read_file(path, 1 << 28) or b"{}")
    except (amq.AmqError, ValueError, RecursionError):
        return {}
    return stored if isinstance(stored, dict) else {}


def _field(stored: object, key: str, default: _T) -> _T:
    """A stored value, if it has the default's type. Any agent may have written to the file."""
    value: Any = stored.get(key) if isinstance(stored, dict) else None
    return value if type(value) is type(default) else default


def _link_state(stored: object) -> LinkState:
    return LinkState(**{key: _field(stored, key, default) for key, default in vars(LinkState()).items()})


def _refusal(stored: object) -> RefusalEntry:
    return RefusalEntry(*(_field(stored, key, default) for key, default in RefusalEntry().to_json().items()))


class Journal:
    """It also reports trouble, through `report`, without repeating itself."""

    def __init__(self, directory: str, report: Callable[[str], None] = lambda _: None) -> None:
        self._path = f"{directory}/state.json"
        self.report = report
        stored = read_object(self._path)
        self.server = _field(stored, "server", "")  # The URL, while the bridge is connected.
        self.problem = _field(stored, "problem", "")
        self._serial = _field(stored, "serial", 0)
        links: dict[str, object] = _field(stored, "links", {})
        self._links = {address: _link_state(state) for address, state in links.items()}
        refusals: list[object] = _field(stored, "refused", [])
        self.refusals = [_refusal(entry) for entry in refusals]
        self.counts = RunCounts()
        self._saved_text = ""
        self._reported_at: dict[str, float] = {}

    def link(self, address: str) -> LinkState:
        return self._links.setdefault(address, LinkState())

    def next_serial(self) -> int:
        """A number for an envelope. It grows each time, even if this file is lost or the clock goes back."""
        self._serial = max(time.time_ns(), self._serial + 1)
        return self._serial

    def warn(self, line: str) -> bool:
        """Report a line, unless the last minute has had that line or too many others. True if it was reported."""
        now = time.monotonic()
        self._reported_at = {earlier: when for earlier, when in self._reported_at.items() if now - when < 60}
        if line in self._reported_at or len(self._reported_at) >= _MAX_LINES_A_MINUTE:
            return False
        self._reported_at[line] = now
        self.report(line)
        return True

    def note_refusal(self, sender: str, reason: str) -> bool:
        """True if it was reported."""
        self.counts.refused += 1
        by_cause = {(refusal.sender, refusal.reason): refusal for refusal in self.refusals}
        earlier = by_cause.pop((sender, reason), RefusalEntry())
        newest = RefusalEntry(sender, reason, earlier.count + 1, time.time())
        self.refusals = [*by_cause.values(), newest][-_MAX_REFUSALS:]
        return self.warn(f"refused {sender}: {reason}")

    def save(self) -> None:
        text = json.dumps(
            {
                "server": self.server,
                "problem": self.problem,
                "serial": self._serial,
                "links": {address: vars(state) for address, state in self._links.items()},
                "refused": [refusal.to_json() for refusal in self.refusals],
            }
        )
        if text == self._saved_text:
            return
        try:
            layer.write_file(self._path, text.encode())
            self._saved_text = text
        except amq.AmqError as error:
            self.warn(str(error))
