"""Find an agent's input line on a captured screen, so that a waker knows whether it may type.

A capture is the screen's text with its colour codes. A screen that is not recognised counts as unsafe to type into.
"""

from __future__ import annotations

import functools
import re

from amq.hosts import catalog

# A colour code, whose numbers are the group; a link; or a change of character set.
_ESCAPE = re.compile(r"\x1b\[([\d;:]*)m|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|[\x0e\x0f]")
# The start of an input line, such as "> " or "│ > ".
_PROMPT = re.compile(r"[\s│┃]*(?:\w*>{1,3}|[❯›])(?=\s|$)")
# The top or bottom edge of a box.
_RULE = re.compile(r"\s*[╭╰┌└]?[─━▀▄]{3}")
# What dialogs show: "y/n", a legend of keys, or a pointer at a numbered choice.
_DIALOG = re.compile(r"\by(es)?/no?\b|esc to cancel|enter to (confirm|select|continue)|[>❯›●]\s+\d+\.\s", re.I)
_CHOICE = re.compile(r"\s*\[?\d+[.)\]]\s")
# A shell command that may be unfinished. Below it, "> " would be the shell asking for the rest.
_SHELL_LINE = re.compile(r"\S*[$#%] +\S.*[\"'`|&({]|\S*[$#%] +(for|if|while|case) ")
_DRAWN_CURSOR = re.compile(r"\x1b\[(?:0;)?7m(?:\x1b\[[\d;:]*m)*[^\x1b](?:\x1b|$)")  # One cell in inverse video.


def squeeze(text: str) -> str:
    """The text without spaces and box borders, so that it compares equal however the host has wrapped it."""
    return re.sub(r"[\s│┃]", "", text)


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
            # The numbers of a colour are not attributes.
            for code in re.sub(r"\b[345]8;(5;\d+|2;\d+;\d+;\d+)", "39", piece).split(";"):
                dim = code == "2" or (dim and code not in ("", "0", "22"))
                inverse = code == "7" or (inverse and code not in ("", "0", "27"))
        elif piece:
            if dim and drawn_cursor >= 0 and piece[0] not in "\n│┃":
                cells[drawn_cursor] = " "  # The cursor shows the suggestion's first letter, which is not dim.
            drawn_cursor = len(cells) if inverse and len(piece) == 1 else -1
            cells += re.sub(r"[^\n]", " ", piece) if dim else piece
    return "".join(cells)


def _is_follow_up_prompt(above: list[str], own_screen: bool) -> bool:
    """Whether a prompt below these rows asks for one of their numbered choices, or for the rest of a shell command."""
    if len(above) > 1 and all(map(_CHOICE.match, above[-2:])):
        return True
    if above and above[-1].rstrip().endswith("\\"):
        return True
    # On a screen that the agent shares with a shell, this would be the line that started it.
    before = next((row for row in reversed(above) if not _PROMPT.match(row)), "")
    return own_screen and bool(_SHELL_LINE.match(before))


def input_line(capture: str, cursor_row: int | None, *, own_screen: bool = False) -> str | None:
    """What has been typed at the prompt, squeezed. None if there is no prompt, or a dialog may be open.

    `capture` has its colour codes. `cursor_row` is None if the program hides the cursor.
    """
    rows, rows_without_hints = plain_rows(capture), _without_hints(capture).split("\n")
    prompts = [(number, prompt.end()) for number, row in enumerate(rows) if (prompt := _PROMPT.match(row))]
    if not prompts:
        return None
    top, column = prompts[-1]
    for row, end_of_prompt in reversed(prompts):  # A draft's later line may look like a prompt, but is indented.
        if end_of_prompt < column and all(line.strip() and not _RULE.match(line) for line in rows[row:top]):
            top, column = row, end_of_prompt
    if any(_DIALOG.search(row) for row in rows[max(0, top - 3) :]):
        return None
    # A draft, which is what a person has typed so far, can have
    # several lines. It ends at the bottom of its box or, without a box, at an empty row.
    boxed = top > 0 and bool(_RULE.match(rows[top - 1]))
    if not boxed and _is_follow_up_prompt(rows[:top], own_screen):
        return None
    ends = (n for n in range(top + 1, len(rows)) if (_RULE.match(rows[n]) if boxed else not rows[n].strip()))
    end = next(ends, len(rows))
    if cursor_row is None:
        has_focus = boxed or any(map(_DRAWN_CURSOR.search, capture.split("\n")[top:end]))
    else:
        has_focus = top <= cursor_row < end
    if not has_focus:
        return None  # The prompt is an old one, and the keys would go elsewhere.
    typed = squeeze(rows_without_hints[top][column:] + "".join(rows_without_hints[top + 1 : end]))
    return "" if typed in _host_hints() else typed
