"""Print tables: aligned and coloured on a terminal, and as plain lines through a pipe."""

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
_DIFF_COLOURS = {"+": 32, "-": 31, "@": 36}  # Green, red and cyan.


def has_colour() -> bool:
    return output.on_terminal() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def paint(words: str, colour: int) -> str:
    """The words in an ANSI colour, if the terminal shows colours. Escape their control characters first."""
    return f"\x1b[{colour}m{words}\x1b[0m" if colour and has_colour() else words


def diff_line(line: str) -> str:
    """A line of a diff, in the colour that its first character calls for."""
    return paint(line, _DIFF_COLOURS.get(line[:1], 0))


def console(*, stderr: bool = False) -> Console:
    """A rich console that prints text as it is, since the text may be another agent's."""
    from rich.console import Console

    colour = not os.environ.get("NO_COLOR")
    return Console(stderr=stderr, color_system="auto" if colour else None, markup=False, highlight=False, emoji=False)


def _plain(cell: Cell) -> str:
    return text.one_line(cell if isinstance(cell, str) else cell[0])


def show(columns: Sequence[str], rows: Iterable[Sequence[Cell]], empty: str = "") -> None:
    output.write(render(columns, rows, empty))


def render(columns: Sequence[str], rows: Iterable[Sequence[Cell]], empty: str = "") -> str:
    """The table as text. On a terminal, one without rows is the sentence `empty`.

    Only the last column is wrapped, so that an id in another can be copied whole.
    """
    if not output.on_terminal():
        return "".join("  ".join(map(_plain, row)).rstrip() + "\n" for row in rows)
    if not (rows := list(rows)):
        return f"{empty}\n" if empty else ""
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="bold underline")
    for column in columns:
        table.add_column(column, no_wrap=column != columns[-1], overflow="fold")
    for row in rows:
        table.add_row(*(Text(_plain(cell), "" if isinstance(cell, str) else cell[1]) for cell in row))
    screen = console()
    unwrapped_width = 0
    for index in range(len(columns) - 1):
        unwrapped_width += max(Text(_plain(row[index])).cell_len for row in (columns, *rows)) + 2  # With the gap.
    # On a narrow terminal rich would cut those columns short. It is better that the terminal wraps the lines.
    screen.width = max(screen.width, unwrapped_width + 20)
    with screen.capture() as captured:
        screen.print(table)
    return "".join(f"{line.rstrip()}\n" for line in captured.get().split("\n")[:-1])


def short(message_id: str) -> str:
    """On a terminal, the last 8 characters of an id that amq has made, which are random. Otherwise the whole id."""
    generated = message.is_own_id(message_id) or message_id.startswith("dlq_")
    return message_id[-8:] if generated and output.on_terminal() else message_id


def styled(word: str) -> Cell:
    """A cell for the status of a check: ok, warn or error."""
    return word, _STYLES.get(word, "")


def when(stamp: str) -> str:
    """A timestamp as an age on a terminal, such as "3m ago", and unchanged through a pipe."""
    instant = clock.instant(stamp) if output.on_terminal() else None
    return stamp if instant is None else f"{clock.span(time.time() - instant / 1e9)} ago"
