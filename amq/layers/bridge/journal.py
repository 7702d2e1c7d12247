"""What the bridge knows of its server and links, for `status` and for its next run. Losing it costs only repeats."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from typing import Any

import amq
from amq import layer

_KEPT = 20  # Refusals, so that a flood of strangers fills neither the file nor the log.


def read(path: str) -> dict[str, Any]:
    try:
        found = json.loads(layer.read_file(path, 1 << 28) or b"{}")
    except (amq.AmqError, ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def _like(model: dict[str, Any], found: object) -> dict[str, Any]:
    """The model, with those of the found values that have its types."""
    found = found if isinstance(found, dict) else {}
    return {key: found[key] if type(found.get(key)) is type(value) else value for key, value in model.items()}


class Journal:
    def __init__(self, directory: str, report: Callable[[str], None] = lambda _: None) -> None:
        self._path, self.report = f"{directory}/state.json", report
        self.facts = _like({"server": "", "problem": "", "serial": 0, "links": {}, "refused": []}, read(self._path))
        self.facts["refused"] = [
            _like({"from": "", "reason": "", "count": 0, "last": 0.0}, entry) for entry in self.facts["refused"]
        ]
        self.counts = {"sent": 0, "confirmed": 0, "received": 0, "refused": 0}
        self._saved = ""
        self._said: dict[str, float] = {}

    def link(self, address: str) -> dict[str, Any]:
        """`census`, `news` and `answers` are the newest serials of those; `heard` is by our own clock."""
        model = {"heard": 0.0, "census": 0, "news": 0, "answers": 0, "unlinked": False, "problem": ""}
        self.facts["links"][address] = found = _like(model, self.facts["links"].get(address))
        return found

    def serial(self) -> int:
        """Grows with each envelope, even if this file is lost or the clock goes back."""
        self.facts["serial"] = serial = max(time.time_ns(), int(self.facts["serial"]) + 1)
        return serial

    def say(self, line: str) -> bool:
        """Report a line, unless that was done in the last minute, or too many others were."""
        now = time.monotonic()
        self._said = {said: when for said, when in self._said.items() if now - when < 60}
        if fresh := line not in self._said and len(self._said) < _KEPT:
            self._said[line] = now
            self.report(line)
        return fresh

    def problem(self, facts: dict[str, Any], problem: str, prefix: str = "") -> None:
        """Set or clear the problem of the bridge, or of a link."""
        if problem and problem != facts["problem"]:
            self.say(prefix + problem)
        facts["problem"] = problem

    def refuse(self, sender: str, reason: str) -> bool:
        """True if it was reported."""
        self.counts["refused"] += 1
        entries = {(entry["from"], entry["reason"]): entry for entry in self.facts["refused"]}
        count = entries.pop((sender, reason), {"count": 0})["count"] + 1
        newest = {"from": sender, "reason": reason, "count": count, "last": time.time()}
        self.facts["refused"] = [*entries.values(), newest][-_KEPT:]
        return self.say(f"refused {sender}: {reason}")

    def save(self) -> None:
        try:
            if (text := json.dumps(self.facts)) != self._saved:
                layer.write_file(self._path, text.encode())
                self._saved = text
        except amq.AmqError as error:
            self.say(str(error))
