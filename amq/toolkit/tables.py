"""Rows of facts: a coloured table at a terminal, plain lines through a pipe."""

from __future__ import annotations

import os
import time

from amq.base import clock, message, text
from amq.toolkit import output

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from rich.console import Console

    Cell = str | tuple[str, str]  # Text, or text and its style.

_STYLES = {"ok": "green", "warn": "yellow", "error": "bold red"}


def has_colour() -> bool:
    return output.on_terminal() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def paint(words: str, colour: int) -> str:
    """The caller has escaped the words."""
    return f"\x1b[{colour}m{words}\x1b[0m" if colour and has_colour() else words


def diff_line(line: str) -> str:
    return paint(line, {"+": 32, "-": 31, "@": 36}.get(line[:1], 0))


def console(*, stderr: bool = False) -> Console:
    from rich.console import Console

    colour = not os.environ.get("NO_COLOR")
    return Console(stderr=stderr, color_system="auto" if colour else None, markup=False, highlight=False, emoji=False)


def _plain(cell: Cell) -> str:
    return text.one_line(cell if isinstance(cell, str) else cell[0])


def show(columns: Sequence[str], rows: Iterable[Sequence[Cell]], empty: str = "") -> None:
    output.write(render(columns, rows, empty))


def render(columns: Sequence[str], rows: Iterable[Sequence[Cell]], empty: str = "") -> str:
    """The last column takes up the slack; the others are never wrapped, so that ids can be copied."""
    if not output.on_terminal():
        return "".join("  ".join(map(_plain, row)).rstrip() + "\n" for row in rows)
    if not (rows := list(rows)):
        return empty and f"{empty}\n"
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="bold underline")
    for column in columns:
        table.add_column(column, no_wrap=column != columns[-1], overflow="fold")
    for row in rows:
        table.add_row(*(Text(_plain(cell), "" if isinstance(cell, str) else cell[1]) for cell in row))
    screen = console()
    fixed = sum(max(Text(_plain(row[i])).cell_len for row in (columns, *rows)) + 2 for i in range(len(columns) - 1))
    screen.width = max(screen.width, fixed + 20)
    with screen.capture() as captured:
        screen.print(table)
    return "".join(f"{line.rstrip()}\n" for line in captured.get().split("\n")[:-1])


def short(message_id: str) -> str:
    """At a terminal, the random end of a generated id."""
    generated = message.is_own_id(message_id) or message_id.startswith("dlq_")
    return message_id[-8:] if generated and output.on_terminal() else message_id


def styled(word: str) -> Cell:
    return word, _STYLES.get(word, "")


def when(stamp: str) -> str:
    """An age for people, the exact time for programs."""
    instant = clock.instant(stamp) if output.on_terminal() else None
    return stamp if instant is None else f"{clock.span(time.time() - instant / 1e9)} ago"
