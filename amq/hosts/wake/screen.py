"""Find an agent's input line on a captured screen. Whatever is not recognised counts as unsafe."""

from __future__ import annotations

import functools
import re

from amq.hosts import catalog

_ESCAPE = re.compile(r"\x1b\[([\d;:]*)m|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|[\x0e\x0f]")
_PROMPT = re.compile(r"[\s│┃]*(?:\w*>{1,3}|[❯›])(?=\s|$)")
_RULE = re.compile(r"\s*[╭╰┌└]?[─━▀▄]{3}")
_DIALOG = re.compile(r"\by(es)?/no?\b|esc to cancel|enter to (confirm|select|continue)|[>❯›●]\s+\d+\.\s", re.I)
_CHOICE = re.compile(r"\s*\[?\d+[.)\]]\s")
_SHELL_LINE = re.compile(r"\S*[$#%] +\S.*[\"'`|&({]|\S*[$#%] +(for|if|while|case) ")
_DRAWN_CURSOR = re.compile(r"\x1b\[(?:0;)?7m(?:\x1b\[[\d;:]*m)*[^\x1b](?:\x1b|$)")  # One cell in inverse video.


def squeeze(text: str) -> str:
    """Without the spaces and borders that wrapping adds."""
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
    for index, piece in enumerate(_ESCAPE.split(capture)):
        if index % 2 and piece is not None:
            # The numbers of a colour are not attributes.
            for code in re.sub(r"\b[345]8;(5;\d+|2;\d+;\d+;\d+)", "39", piece).split(";"):
                dim = code == "2" or (dim and code not in ("", "0", "22"))
                inverse = code == "7" or (inverse and code not in ("", "0", "27"))
        elif piece:
            if dim and drawn_cursor >= 0 and piece[0] not in "\n│┃":
                cells[drawn_cursor] = " "  # It sits on the suggestion's first letter.
            drawn_cursor = len(cells) if inverse and len(piece) == 1 else -1
            cells += re.sub(r"[^\n]", " ", piece) if dim else piece
    return "".join(cells)


def _goes_on(above: list[str], own_screen: bool) -> bool:
    """Whether a plain prompt below these rows asks for a choice among them, or for the rest of an unfinished line."""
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
    rows, solid = plain_rows(capture), _without_hints(capture).split("\n")
    prompts = [(number, prompt.end()) for number, row in enumerate(rows) if (prompt := _PROMPT.match(row))]
    if not prompts:
        return None
    top, column = prompts[-1]
    for row, end_of_prompt in reversed(prompts):  # A draft's later line may look like a prompt, but is indented.
        if end_of_prompt < column and all(line.strip() and not _RULE.match(line) for line in rows[row:top]):
            top, column = row, end_of_prompt
    if any(_DIALOG.search(row) for row in rows[max(0, top - 3) :]):
        return None
    # A draft can have several lines: down to the bottom of its box or, without one, to an empty row.
    boxed = top > 0 and bool(_RULE.match(rows[top - 1]))
    if not boxed and _goes_on(rows[:top], own_screen):
        return None
    ends = (n for n in range(top + 1, len(rows)) if (_RULE.match(rows[n]) if boxed else not rows[n].strip()))
    end = next(ends, len(rows))
    if cursor_row is None:
        has_focus = boxed or any(map(_DRAWN_CURSOR.search, capture.split("\n")[top:end]))
    else:
        has_focus = top <= cursor_row < end
    if not has_focus:
        return None  # The prompt is an old one, and the keys would go elsewhere.
    typed = squeeze(solid[top][column:] + "".join(solid[top + 1 : end]))
    return "" if typed in _host_hints() else typed
