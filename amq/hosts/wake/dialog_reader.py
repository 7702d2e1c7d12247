"""Find a host's dialog on a captured screen.

The conversation is on that screen too, and so is the command that a dialog asks about. An agent writes both, and can
make them look like anything. So a dialog is known by what only its host controls: it is the last thing on the screen,
it stands in place of the input line, and its frame and its pointer are further left than any text inside it.
"""

from __future__ import annotations

import re
import textwrap
from dataclasses import dataclass, field

from amq.hosts.wake import screen

_POINTER = re.compile(r"(?P<indent> *)[❯›●>]\ufe0e?(?: +|$)")  # At the highlighted choice, or at a prompt.
_NUMBER = re.compile(r"(\d+)\. +")
_ITEM = re.compile(r"(?P<indent> *)[•●⏺✦■✓❯›>]\ufe0e? ")  # The start of a prompt, an answer or a tool's result.
_ENTER_GOES_ON = r"\benter (to )?(confirm|continue|select)\b"
_LEGEND = re.compile(rf"{_ENTER_GOES_ON}|\besc (to )?cancel\b|waiting for user confirmation", re.I)
_WAITS_FOR_A_KEY = re.compile(rf"{_ENTER_GOES_ON}|{screen.YES_OR_NO}", re.I)
_BUTTONS_LEGEND = re.compile(r"(ctrl\+f \w+ +)?⇆ select +enter confirm")  # Beside or below a row of buttons.
_SIDES = re.compile(r"^( *)[│┃]|[\s│█]+$")  # Of a box, and a scroll bar.
_LINES = " ─━╌╭╮╰╯│┃"
_SPINNER = re.compile(r"^( *)[⠀-⣿](?= )| [⠀-⣿]$")
_LONGEST_FOOTER = 6  # Rows below the choices that are not empty.
_MAY_BE_CUT = "[The top of this dialog may be off the screen.]"


@dataclass(frozen=True)
class Menu:
    """A dialog as it is drawn. `highlighted` is the index of the label that Enter would choose."""

    text: str
    labels: list[str] = field(default_factory=list)
    highlighted: int = 0
    is_a_row: bool = False  # The choices stand side by side.


@dataclass
class _Choices:
    """A list of choices, which takes up the rows from `top` to before `end`."""

    top: int
    end: int
    labels: list[str]
    highlighted: int


def _indent(row: str) -> int:
    return len(row) - len(row.lstrip())


def _is_empty(row: str) -> bool:
    return not row.strip(_LINES)


def _numbered(rows: list[str], pointed: int, column: int) -> _Choices | None:
    """The choices "1.", "2." and so on that begin at this column. A label may go on in rows further right."""
    starts = {row: int(number[1]) for row in range(len(rows)) if (number := _NUMBER.match(rows[row], column))}
    starts = {row: number for row, number in starts.items() if _indent(rows[row]) == column}
    top = next((row for row in range(pointed, -1, -1) if starts.get(row) == 1), pointed)
    choices = _Choices(top, top, [], starts.get(pointed, 0) - 1)
    for row in range(top, len(rows)):
        if starts.get(row) == len(choices.labels) + 1:
            choices.labels.append(_NUMBER.sub("", rows[row].strip(), count=1))
        elif _is_empty(rows[row]):
            continue
        elif choices.labels and _indent(rows[row]) > column:
            choices.labels[-1] += f" {rows[row].strip()}"
        else:
            break
        choices.end = row + 1
    return choices if choices.end > pointed else None


def _unnumbered(rows: list[str], pointed: int, column: int) -> _Choices:
    top, end = pointed, pointed + 1
    while top and rows[top - 1] and _indent(rows[top - 1]) == column:
        top -= 1
    while end < len(rows) and rows[end] and _indent(rows[end]) == column:
        end += 1
    return _Choices(top, end, [row.strip() for row in rows[top:end]], pointed - top)


def _choices_at(inside: list[str], pointed: int) -> _Choices | None:
    """The choices around a pointer in this row, if they are the last thing on the screen but for a dialog's foot."""
    if not (pointer := _POINTER.match(inside[pointed])):
        return None
    column = pointer.end()
    rows = [*inside[:pointed], " " * column + inside[pointed][column:], *inside[pointed + 1 :]]
    is_numbered = bool(_NUMBER.match(rows[pointed], column))
    choices = _numbered(rows, pointed, column) if is_numbered else _unnumbered(rows, pointed, column)
    if not choices or len(choices.labels) < 2:
        return None
    footer = [row for row in rows[choices.end :] if row]
    if len(footer) > _LONGEST_FOOTER or any(map(_POINTER.match, footer)):
        return None
    ends_a_dialog = is_numbered and (not footer or footer[0].lstrip().startswith("╰"))
    return choices if ends_a_dialog or any(map(_LEGEND.search, footer)) else None


def _top_of_dialog(rows: list[str], below: int) -> int:
    """The first row of the dialog to which the row `below` belongs."""
    margin = _indent(rows[below])
    if (side := rows[below][margin]) in "│┃":
        return next((row + 1 for row in range(below, -1, -1) if rows[row][margin : margin + 1] != side), 0)
    for row in range(below - 1, -1, -1):
        if rows[row].startswith("───"):
            return row + 1
        item = _ITEM.match(rows[row])
        if item and len(item["indent"]) < max(margin, 1):
            is_its_rest = (
                rows[later].strip() and _indent(rows[later]) >= item.end() for later in range(row + 1, below)
            )
            return row + 1 + next((count for count, goes_on in enumerate(is_its_rest) if not goes_on), 0)
    return 0


def _text(rows: list[str], top: int, end: int) -> str:
    """What these rows say, without frames and spinners."""
    inner = [_SPINNER.sub(r"\1 ", _without_sides(_without_sides(row))) for row in rows[top:end]]
    text = textwrap.dedent("\n".join("" if _is_empty(row) else row.rstrip() for row in inner))
    text = re.sub(r"\n{3,}", "\n\n", text).strip("\n")
    fills_the_screen = top == 0 and rows[0].strip() and any(row.strip() for row in rows[-3:])
    return f"{_MAY_BE_CUT}\n{text}" if fills_the_screen else text


def _without_sides(row: str) -> str:
    return _SIDES.sub(lambda side: "" if side[1] is None else f"{side[1]} ", row).rstrip()


def _list_of_choices(rows: list[str], inside: list[str]) -> Menu | None:
    # From the top, since a label may hold text that looks like a list of its own.
    for pointed in range(len(rows)):
        if choices := _choices_at(inside, pointed):
            top = min(_top_of_dialog([*rows[: choices.top], rows[pointed]], choices.top), choices.top)
            return Menu(_text(rows, top, choices.top), choices.labels, choices.highlighted)
    return None


def _row_of_buttons(capture: str, rows: list[str], inside: list[str]) -> Menu | None:
    """Choices side by side, of which the highlighted one has a background of its own."""
    filled = [row for row in range(len(rows)) if inside[row]]
    legend_row = next((row for row in reversed(filled[-3:]) if _BUTTONS_LEGEND.search(inside[row])), None)
    if legend_row is None:
        return None
    beside = _BUTTONS_LEGEND.split(inside[legend_row])[0]
    row = legend_row if beside.strip() else max((row for row in filled if row < legend_row), default=legend_row)
    buttons = list(re.finditer(r"\S+( \S+)*", beside if row == legend_row else inside[row]))
    backgrounds = screen.backgrounds(capture)[row]
    usual = backgrounds[_indent(rows[row]) + 1]  # Just inside the frame.
    lit = [index for index, button in enumerate(buttons) if backgrounds[button.start()] != usual]
    if len(lit) != 1:
        return None
    return Menu(_text(rows, _top_of_dialog(rows, row), row), [button[0] for button in buttons], lit[0], is_a_row=True)


def _other_question(rows: list[str], inside: list[str]) -> Menu | None:
    """One whose answers amq cannot tell, such as a request for a key or a "[y/n]"."""
    filled = [row for row in range(len(rows)) if not _is_empty(inside[row])]
    asking = next((row for row in reversed(filled[-2:]) if _WAITS_FOR_A_KEY.search(inside[row])), None)
    return None if asking is None else Menu(_text(rows, _top_of_dialog(rows, asking), asking + 1))


def read(capture: str, cursor_row: int | None) -> Menu | None:
    """The dialog that is open, if there is one. The arguments are as for `screen.input_line`."""
    if screen.input_line(capture, cursor_row) is not None:
        return None
    rows = screen.plain_rows(capture)
    inside = [_without_sides(row) for row in rows]
    return _list_of_choices(rows, inside) or _row_of_buttons(capture, rows, inside) or _other_question(rows, inside)
