"""Turn times into words, and waits into a picture."""

from __future__ import annotations

import math
import time
from typing import TYPE_CHECKING

from amq.base import clock

if TYPE_CHECKING:
    from amq.base.codec import Json


def subject(words: str) -> str:
    """Empty for what a reply to mail without a subject is given."""
    return "" if words.strip() == "Re: (no subject)" else words.strip()[:200]


def age(when: str | float) -> str:
    return clock.span(time.time() - ((clock.instant(when) or 0) / 1e9 if isinstance(when, str) else when))


def ago(stamp: str) -> str:
    return stamp[:16].replace("T", " ") if (clock.instant(stamp) or 0) / 1e9 > time.time() + 60 else f"{age(stamp)} ago"


def graph(waits: list[Json]) -> Json:
    """Names on an ellipse in a 520 by 320 box, and a curved arrow for each pair, so that both directions show."""
    names = sorted({wait[end] for wait in waits for end in ("waiter", "on")}, key=lambda name: name.split("@")[::-1])
    angles = {name: math.pi + math.tau * i / len(names) for i, name in enumerate(names)}
    at = {name: complex(260 + 190 * math.cos(a), 160 + 120 * math.sin(a)) for name, a in angles.items()}
    arrows = []
    for one, other, circular in sorted(
        {(w["waiter"], w["on"], bool(w["circle"])) for w in waits if w["waiter"] != w["on"]}
    ):
        bend = (at[one] + at[other]) / 2 + (at[other] - at[one]) * 0.12j
        start, end = (at[name] + (bend - at[name]) / abs(bend - at[name]) * 16 for name in (one, other))
        path = "M{} Q{} {}".format(*(f"{point.real:.0f},{point.imag:.0f}" for point in (start, bend, end)))
        arrows.append({"path": path, "circular": circular})
    return {
        "nodes": [{"name": name, "x": round(p.real), "y": round(p.imag)} for name, p in at.items()],
        "arrows": arrows,
    }
