"""Emulate a terminal, to know what an agent's screen shows. It keeps what it takes to find a prompt or a dialog."""

from __future__ import annotations

import codecs
import copy
import re
import unicodedata
from itertools import groupby, islice
from typing import Any

import pyte

from amq.hosts.wake.screen import background_after, dim_and_inverse_after

_BACKLOG = 1 << 20  # Bytes. Emulating is slow, so of a larger flood of output only the end is emulated.
# pyte normalises a cell's whole text for each combining accent that it adds, so a cell takes only about this many.
_LONGEST_CELL = 8
# The last letters of the control sequences that move the cursor, erase or scroll.
_CURSOR_POSITIONING = "ABCDEFGHJKLMPSTXadefr@"
_SEQUENCE = re.compile(
    r"\x1b\[(?P<private>[<=>?]?)(?P<numbers>[\d;:]{0,99})(?P<verb>[@-~])"
    r"|\x1b\[[0-?]*[ -/]*[@-~]"  # Any other control sequence.
    r"|\x1b[P\]_^X][^\x07\x1b]*(?:\x07|\x1b\\)"  # Titles, links, images and queries.
    r"|\x1b(?![78DEMc])[ -/]*[0-~]?"  # Any other escape, but for those that move the cursor or clear the screen.
    r"|[\x80-\x9f]",  # pyte would take these for the start of a sequence, and misread the text that follows.
    re.ASCII,
)
# The start of an escape sequence whose rest has not arrived yet.
_UNFINISHED = re.compile(r"\x1b(?:\[[0-?]*[ -/]*|[P\]_^X][^\x07\x1b]*\x1b?|[ -/]+)?\Z")
# xterm's private modes: bracketed paste, a visible cursor, and the alternate screen.
_PASTE, _CURSOR, _ALTERNATE = "2004", "25", {"47", "1047", "1049"}


def _can_be_placed(character: str) -> bool:
    width = pyte.screens.wcwidth(character)
    return width > 0 or (width == 0 and unicodedata.combining(character) != 0)


def _has_no_width(character: str) -> bool:
    return pyte.screens.wcwidth(character) == 0


def _colour_codes(is_dim: bool, is_inverse: bool, background: str) -> str:
    codes = "\x1b[0" + (";2" if is_dim else "") + (";7" if is_inverse else "") + "m"
    return codes if background == "default" else f"{codes}\x1b[{background}m"


class _Screen(pyte.Screen):
    def draw(self, data: str) -> None:
        """At a character that it cannot place, such as one of no width, pyte drops all the text that follows.

        A person's draft could hide behind that, so such characters are left out.
        """
        for are_accents, run in groupby(filter(_can_be_placed, data), key=_has_no_width):
            if not are_accents:
                super().draw("".join(run))
            elif len(self._text_before_cursor()) < _LONGEST_CELL:
                super().draw("".join(islice(run, _LONGEST_CELL)))

    def _text_before_cursor(self) -> str:
        """What the cell holds to which pyte would add an accent."""
        x, y = self.cursor.x, self.cursor.y
        if x:
            return self.buffer[y][x - 1].data
        return self.buffer[y - 1][self.columns - 1].data if y else ""


class Mirror:
    """The emulated screen. `add` only stores the program's output, and `catch_up` or `capture` emulates it.

    pyte emulates a Linux console, and misreads some of xterm's sequences. So this class parses them first, and gives
    pyte only those that it knows. `takes_pastes` says whether the program has turned bracketed paste on.
    """

    def __init__(self, rows: int, columns: int) -> None:
        self._screen = _Screen(columns, rows)
        self._stream = pyte.Stream(self._screen)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._backlog = bytearray()
        self._unfinished = ""
        self._main: Any = None  # The main screen's cells and cursor, while the alternate one is shown.
        self._captured: tuple[str, int | None] | None = None  # Kept until the screen changes.
        self.takes_pastes = False

    @property
    def is_behind(self) -> bool:
        return bool(self._backlog)

    @property
    def is_flooded(self) -> bool:
        """Whether catching up all at once would hold the real screen up."""
        return len(self._backlog) > _BACKLOG // 16

    def add(self, output: bytes) -> None:
        self._backlog += output
        if len(self._backlog) > _BACKLOG:
            del self._backlog[: -_BACKLOG // 16]

    def catch_up(self, size: int = _BACKLOG) -> None:
        """Emulate up to `size` bytes of the stored output."""
        if not self._backlog:
            return
        self._captured = None
        text = self._unfinished + self._decoder.decode(self._backlog[:size])
        del self._backlog[:size]
        cut = unfinished.start() if (unfinished := _UNFINISHED.search(text)) else len(text)
        text, self._unfinished = text[:cut], text[cut:][:256]  # Of a long title or image, the start will do.
        start = 0
        for sequence in _SEQUENCE.finditer(text):
            self._stream.feed(text[start : sequence.start()])
            start = sequence.end()
            if sequence["verb"]:
                self._obey(sequence["private"], sequence["numbers"], sequence["verb"])
        self._stream.feed(text[start:])

    def _obey(self, private: str, numbers: str, verb: str) -> None:
        """Act on the control sequence `ESC [ private numbers verb`, if it matters for the text on the screen."""
        if private == "?" and verb in ("h", "l"):
            self._switch(set(numbers.split(";")), verb == "h")
        elif private:
            return
        elif verb == "m":
            self._set_style(numbers)
        elif verb in ("s", "u"):  # Save and restore the cursor, which pyte knows only in the older form.
            self._stream.feed("\x1b7" if verb == "s" else "\x1b8")
        elif verb in _CURSOR_POSITIONING and ":" not in numbers and len(numbers) < 12:
            arguments = numbers.split(";")[: 2 if verb in "Hfr" else 1]
            if verb in "ST":
                self._scroll(int(arguments[0] or 1), up=verb == "S")
            elif verb not in "JK" or arguments[0] in ("", "0", "1", "2"):  # 3 clears only the scrollback.
                self._stream.feed(f"\x1b[{';'.join(arguments)}{verb}")

    def _switch(self, modes: set[str], on: bool) -> None:
        """Turn private modes on or off."""
        screen = self._screen
        if _PASTE in modes:
            self.takes_pastes = on
        if _CURSOR in modes:
            screen.cursor.hidden = not on
        if modes & _ALTERNATE and on != bool(self._main):
            cells, cursor = self._main or ({}, screen.cursor)
            self._main = (dict(screen.buffer), copy.copy(screen.cursor)) if on else None
            screen.buffer.clear()
            screen.buffer.update(cells)
            screen.cursor.x, screen.cursor.y = cursor.x, min(cursor.y, screen.lines - 1)

    def _set_style(self, numbers: str) -> None:
        """Keep only dim, inverse and the background, which mark hints, a drawn cursor and a highlighted button.

        pyte has no dim, so blink stands for it.
        """
        style = self._screen.cursor.attrs
        dim, inverse = dim_and_inverse_after(numbers, style.blink, style.reverse)
        background = background_after(numbers, style.bg) or "default"
        self._screen.cursor.attrs = style._replace(blink=dim, reverse=inverse, bg=background)

    def _scroll(self, count: int, *, up: bool) -> None:
        screen, row = self._screen, self._screen.cursor.y
        top, bottom = screen.margins or (0, screen.lines - 1)
        screen.cursor.y = bottom if up else top
        for _ in range(min(count, screen.lines)):
            (screen.index if up else screen.reverse_index)()
        screen.cursor.y = row

    def resize(self, rows: int, columns: int) -> None:
        self.catch_up()
        self._captured = None
        screen = self._screen
        # A terminal that shrinks keeps the cursor's row in sight, where pyte would always drop the top.
        lost = max(0, screen.cursor.y + 1 - rows)
        kept = {row - lost: line for row, line in screen.buffer.items() if lost <= row < lost + rows}
        x, y = screen.cursor.x, screen.cursor.y - lost
        screen.resize(rows, columns)
        screen.buffer.clear()
        screen.buffer.update(kept)
        screen.cursor.x, screen.cursor.y = min(x, columns - 1), y

    def capture(self) -> tuple[str, int | None]:
        """The screen as `tmux capture-pane -e` would give it, and the cursor's row, or None if that is hidden."""
        self.catch_up()
        self._captured = self._captured or self._render()
        return self._captured

    def _render(self) -> tuple[str, int | None]:
        screen, rows = self._screen, []
        for row in range(screen.lines):
            cells = (screen.buffer[row][column] for column in range(screen.columns))
            runs = groupby(cells, key=lambda cell: (cell.blink, cell.reverse, cell.bg))
            rows.append("".join(_colour_codes(*style) + "".join(cell.data for cell in run) for style, run in runs))
        return "\n".join(rows), None if screen.cursor.hidden else screen.cursor.y
