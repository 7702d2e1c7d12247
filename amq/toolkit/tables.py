"""Print tables, with headings and aligned columns. On a terminal they also have colours, and are wrapped to fit."""

from __future__ import annotations

import os

from amq.base import text
from amq.toolkit import output

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from rich.console import Console

    Cell = str | tuple[str, str]  # Text, or text and its style.

_STYLES = {"ok": "green", "warn": "yellow", "error": "bold red"}
_AGENT_STYLES = {"working": "green", "idle": "", "blocked": "bold yellow", "limited": "bold yellow", "gone": "bold red"}
_DIFF_COLOURS = {"+": 32, "-": 31, "@": 36}  # Green, red and cyan.
_GAP = "  "
_WIDEST = 80  # A longer cell sticks out of its column, or every other row would be padded to its width.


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


def _width(words: str) -> int:
    """In the columns of a terminal, where a Chinese character takes two and a combining accent none."""
    if words.isascii():
        return len(words)
    import unicodedata

    spacing = [char for char in words if unicodedata.category(char) not in ("Mn", "Me", "Cf")]
    return len(spacing) + sum(unicodedata.east_asian_width(char) in ("W", "F") for char in spacing)


def aligned(rows: Iterable[Sequence[Cell]]) -> list[str]:
    """One plain line for each row, with no heading. This does not load rich, which takes longer than most commands."""
    columns = [list(map(_plain, column)) for column in zip(*rows, strict=True)]
    for column in columns[:-1]:
        widths = list(map(_width, column))
        widest = max((width for width in widths if width <= _WIDEST), default=0)
        column[:] = [words + " " * (widest - width) for words, width in zip(column, widths, strict=True)]
    return [_GAP.join(row).rstrip() for row in zip(*columns, strict=True)]


def _for_a_terminal(columns: Sequence[str], rows: Sequence[Sequence[Cell]]) -> list[str]:
    """Only the last column is wrapped, so that an id in another can be copied whole."""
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
        unwrapped_width += max(Text(_plain(row[index])).cell_len for row in (columns, *rows)) + len(_GAP)
    # On a narrow terminal rich would cut those columns short. It is better that the terminal wraps the lines.
    screen.width = max(screen.width, unwrapped_width + 20)
    with screen.capture() as captured:
        screen.print(table)
    return [line.rstrip() for line in captured.get().split("\n")[:-1]]


def render(columns: Sequence[str], rows: Iterable[Sequence[Cell]], empty: str = "") -> str:
    """The table as text, less any column in which no row says anything. One without rows is the sentence `empty`."""
    if not (rows := list(rows)):
        return f"{empty}\n" if empty else ""
    used = [index for index in range(len(columns)) if any(_plain(row[index]) for row in rows)]
    headings = [columns[index] for index in used]
    cells = [[row[index] for index in used] for row in rows]
    lines = _for_a_terminal(headings, cells) if output.on_terminal() else aligned([headings, *cells])
    return "".join(f"{line}\n" for line in lines)


def show(columns: Sequence[str], rows: Iterable[Sequence[Cell]], empty: str = "") -> None:
    output.write(render(columns, rows, empty))


def agent_state(state: str) -> tuple[str, str]:
    """A cell for what an agent is doing."""
    return state, _AGENT_STYLES.get(state, "dim")


def styled(word: str) -> Cell:
    """A cell for the status of a check: ok, warn or error."""
    return word, _STYLES.get(word, "")
