"""Find an agent's input line on a captured screen, so that a waker knows whether it may type.

A capture is the screen's text with its colour codes. A screen that is not recognised counts as unsafe to type into.
"""

from __future__ import annotations

import functools
import re
from itertools import takewhile

from amq.hosts import catalog

# A colour code, whose numbers are the group; a link; or a change of character set.
_ESCAPE = re.compile(r"\x1b\[([\d;:]*)m|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|[\x0e\x0f]")
# The start of an input line, such as "> " or "│ > ".
_PROMPT = re.compile(r"[\s│┃]*(?:\w*>{1,3}|[❯›])(?=\s|$)")
# The top or bottom edge of a box.
_RULE = re.compile(r"\s*[╭╰┌└]?[─━▀▄]{3}")
_CODE = re.compile(r"[345]8;(?:5;\d+|2;\d+;\d+;\d+)|[\d:]+")  # One instruction among the numbers of a colour code.
_COLOUR = re.compile(r"\b[345]8;(5;\d+|2;\d+;\d+;\d+)")
_BACKGROUND = re.compile(r"4[0-7]|10[0-7]|48[;:].*")
_LEGEND = r"esc to cancel|enter to (confirm|select|continue)"
# What dialogs show: "y/n", a legend of keys, or a pointer at a numbered choice.
_DIALOG = re.compile(rf"\by(es)?/no?\b|{_LEGEND}|[>❯›●]\s+\d+\.\s", re.I)
YES_OR_NO = r"[\[(]y(es)?/no?\b[^\])]*[\])]|\by(es)?/no?\W*$"  # As a question has it, and a sentence does not.
_QUESTION = re.compile(rf"{YES_OR_NO}|{_LEGEND}", re.I)
_CHOICE = re.compile(r"[\s>❯›●]*\[?\d+[.)\]]\s")
# A shell command that may be unfinished. Below it, "> " would be the shell asking for the rest.
_SHELL_LINE = re.compile(r"\S*[$#%] +\S.*[\"'`|&({]|\S*[$#%] +(for|if|while|case) ")
_DRAWN_CURSOR = re.compile(r"\x1b\[(?:0;)?7m(?:\x1b\[[\d;:]*m)*[^\x1b](?:\x1b|$)")  # One cell in inverse video.


def squeeze(text: str) -> str:
    """The text without spaces and box borders, so that it compares equal however the host has wrapped it."""
    return re.sub(r"[\s│┃\u200b]", "", text)


@functools.cache
def _host_hints() -> set[str]:
    """The hints of all hosts, since the program on the screen may have been started by any name."""
    return {squeeze(host.input_hint) for host in catalog.every()}


def plain_rows(capture: str) -> list[str]:
    return _ESCAPE.sub("", capture).split("\n")


def last_rows(capture: str) -> str:
    """The bottom of the screen, without colours or empty rows. That is where a host says what it is doing."""
    return "\n".join([row for row in plain_rows(capture) if row.strip()][-20:])


def _without_hints(capture: str) -> str:
    """The text, with what is dim blanked out: an empty input line often shows a suggestion that way."""
    cells: list[str] = []
    dim = inverse = False
    drawn_cursor = -1
    # `split` gives text and the pattern's group in turns, so each odd piece is the numbers of a colour code.
    for index, piece in enumerate(_ESCAPE.split(capture)):
        if index % 2 and piece is not None:
            dim, inverse = dim_and_inverse_after(piece, dim, inverse)
        elif piece:
            if dim and drawn_cursor >= 0 and piece[0] not in "\n│┃":
                cells[drawn_cursor] = " "  # The cursor shows the suggestion's first letter, which is not dim.
            drawn_cursor = len(cells) if inverse and len(piece) == 1 else -1
            cells += re.sub(r"[^\n]", " ", piece) if dim else piece
    return "".join(cells)


def dim_and_inverse_after(numbers: str, dim: bool, inverse: bool) -> tuple[bool, bool]:
    """Whether text is dim, and whether it is inverse, once a colour code with these numbers has been applied."""
    for code in _COLOUR.sub("39", numbers).split(";"):  # The numbers of a colour are not attributes.
        dim = code == "2" or (dim and code not in ("", "0", "22"))
        inverse = code == "7" or (inverse and code not in ("", "0", "27"))
    return dim, inverse


def background_after(numbers: str, background: str) -> str:
    """The code of the background colour once a colour code with these numbers has been applied. "" is the default."""
    for code in _CODE.findall(numbers) or ["0"]:
        if code in ("0", "49"):
            background = ""
        elif _BACKGROUND.fullmatch(code):
            background = code
    return background


def backgrounds(capture: str) -> list[list[str]]:
    """The background of each character in `plain_rows`."""
    rows: list[list[str]] = [[]]
    background = ""
    for index, piece in enumerate(_ESCAPE.split(capture)):
        if index % 2:
            background = background if piece is None else background_after(piece, background)
            continue
        first, *further_rows = piece.split("\n")
        rows[-1] += [background] * len(first)
        rows += [[background] * len(row) for row in further_rows]
    return rows


def _is_follow_up_prompt(above: list[str], own_screen: bool) -> bool:
    """Whether a prompt below these rows asks for the answer to their question, or for the rest of a shell command."""
    if any(_QUESTION.search(row) for row in above[-3:]):
        return True
    if len(above) > 1 and all(map(_CHOICE.match, above[-2:])):
        return True
    if above and above[-1].rstrip().endswith("\\"):
        return True
    # On a screen that the agent shares with a shell, this would be the line that started it.
    before = next((row for row in reversed(above) if not _PROMPT.match(row)), "")
    return own_screen and bool(_SHELL_LINE.match(before))


def _could_be_in_a_draft(row: str, column: int) -> bool:
    """Whether the row is empty, or indented like a later line of a draft whose prompt ends at this column."""
    return not row[: column + 1].strip()


def _last_prompt(rows: list[str]) -> tuple[int, int] | None:
    """Its row, and the column at which it ends."""
    prompts = [(number, prompt.end()) for number, row in enumerate(rows) if (prompt := _PROMPT.match(row))]
    if not prompts:
        return None
    top, column = prompts[-1]
    for row, end_of_prompt in reversed(prompts):  # A draft's later line may look like a prompt, but is indented.
        between = rows[row + 1 : top]
        is_unbroken = all(line.strip() for line in between)
        is_indented = all(_could_be_in_a_draft(line, end_of_prompt) for line in rows[row + 1 : top + 1])
        if end_of_prompt < column and (is_unbroken or is_indented) and not any(map(_RULE.match, between)):
            top, column = row, end_of_prompt
    return top, column


def _end_of_unboxed_draft(rows: list[str], top: int, column: int, cursor_row: int | None) -> int:
    """The row after it. That is the first empty one from the cursor on, or the first that cannot belong to it."""
    last = top
    if cursor_row is not None and cursor_row > top:
        first_empty = next((row for row in range(top + 1, len(rows)) if not rows[row].strip()), len(rows))
        rest = rows[first_empty : cursor_row + 1]
        # Below a line program's prompt, the cursor is where it prints its answer.
        has_footer = any(row.strip() for row in rows[cursor_row + 1 :])
        if rest and has_footer and all(_could_be_in_a_draft(row, column) for row in rest):
            last = cursor_row
    return next((row for row in range(last + 1, len(rows)) if not rows[row].strip()), len(rows))


def input_line(capture: str, cursor_row: int | None, *, own_screen: bool = False) -> str | None:
    """What has been typed at the prompt, squeezed. None if there is no prompt, or a dialog may be open.

    `capture` has its colour codes. `cursor_row` is None if the program hides the cursor.
    """
    rows, rows_without_hints = plain_rows(capture), _without_hints(capture).split("\n")
    if not (prompt := _last_prompt(rows)):
        return None
    top, column = prompt
    # A draft, which is what a person has typed so far, can have several lines, and empty ones among them.
    is_boxed = top > 0 and bool(_RULE.match(rows[top - 1]))
    if is_boxed:
        end = next((row for row in range(top + 1, len(rows)) if _RULE.match(rows[row])), len(rows))
    else:
        if cursor_row is None:
            drawn = (row for row, line in enumerate(capture.split("\n")) if row >= top and _DRAWN_CURSOR.search(line))
            cursor_row = next(drawn, -1)
        end = _end_of_unboxed_draft(rows, top, column, cursor_row)
    if cursor_row is not None and not top <= cursor_row < end:
        return None  # The prompt is an old one, and the keys would go elsewhere.
    is_closed = is_boxed and end < len(rows)
    if any(_DIALOG.search(row) for row in rows[end if is_closed else top :]):
        return None
    # Above an input box or a footer is the conversation, which asks nothing, whatever its words are.
    has_footer = any(row.strip() for row in rows[end:])
    if not (is_boxed or has_footer) and _is_follow_up_prompt(rows[:top], own_screen):
        return None
    typed = squeeze(rows_without_hints[top][column:] + "".join(rows_without_hints[top + 1 : end]))
    if not (is_boxed or typed or rows[top][column:].strip()):
        # A host's empty input shows a hint. Without one, a draft may begin with empty lines.
        typed = squeeze("".join(takewhile(lambda row: _could_be_in_a_draft(row, column), rows_without_hints[end:])))
    return "" if typed in _host_hints() else typed
