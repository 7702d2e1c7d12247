"""Turn people's text into HTML that stays text, and figures into words."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from markdown_it import MarkdownIt
from markupsafe import Markup, escape

from amq import clock

if TYPE_CHECKING:
    from amq.codec import Json

MAX_SHOWN = 100_000  # Characters of one body.
_MAX_CELLS = 10_000
_REFERENCE = re.compile(r"\]:(?:.|\n(?![ \t]*\n))*")  # Its address and title end with the paragraph at the latest.
_CLASSES = {"+": "added", "-": "removed", "@": "hunk"}
_DIFF = re.compile(r"diff --git |--- .*\n\+\+\+ ")


def diff(lines: Iterable[str]) -> Markup:
    return Markup("").join(
        Markup('<span class="line {}">{}\n</span>').format(_CLASSES.get(s[:1], ""), s) for s in lines
    )


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("http://", "https://", "mailto:"))


def _highlight(code: str, language: str, _: str) -> str:
    return str(diff(code.removesuffix("\n").split("\n"))) if language in ("diff", "patch") else ""


_markdown = _Markdown("js-default", {"html": False, "breaks": True, "highlight": _highlight}).disable("image")


def _would_swell(text: str) -> bool:
    """Whether Markdown could make far more of it than it is: short rows are padded, and references are copied."""
    cells = columns = 0
    for line in re.split(r"\r\n?|\n", text):
        columns = max(columns, line.count("|") + 1) if line.strip(" \t") else 0
        cells += columns
    longest_reference = max(map(len, _REFERENCE.findall(text)), default=0)
    return cells > _MAX_CELLS or longest_reference * text.count("]") > 20 * MAX_SHOWN


def _html(text: str) -> Markup:
    if _DIFF.match(text):
        return Markup("<pre><code>{}</code></pre>").format(diff(text.split("\n")))
    return Markup("<pre>{}</pre>").format(text) if _would_swell(text) else Markup(_markdown.render(text))


def body(text: str) -> Markup:
    shown = text[:MAX_SHOWN]
    cut = Markup('<p class="quiet">{:,} more characters are in the message\'s file.</p>').format(len(text) - len(shown))
    return _html(shown) + (cut if shown != text else escape(""))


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
