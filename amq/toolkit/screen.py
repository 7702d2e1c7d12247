"""A view that takes the whole terminal, and gives it back as it was."""

from __future__ import annotations

import signal
import sys
from contextlib import ExitStack

from amq.toolkit import output, tables


class Screen:
    """`is_on` is false through a pipe, and on a terminal that cannot do it."""

    def __init__(self, *, is_wanted: bool = True) -> None:
        self._console = tables.console()
        self.is_on = is_wanted and output.on_terminal() and not self._console.is_dumb_terminal
        self._stack = ExitStack()

    def __enter__(self) -> Screen:
        if self.is_on:
            from rich.live import Live

            self._live = self._stack.enter_context(Live(console=self._console, screen=True, auto_refresh=False))
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def show(self, drawn: str) -> None:
        """`drawn` may have amq's own colours. Lines that do not fit are counted."""
        from rich.text import Text

        lines = list(Text.from_ansi(drawn.rstrip()).wrap(self._console, self._console.width))
        room = max(self._console.height - 2, 1)
        more = f"{len(lines) - room} more lines do not fit. " if lines[room:] else ""
        self._live.update(
            Text("\n").join([*lines[:room], Text(), Text(f"{more}Ctrl-C ends this.", "dim")]), refresh=True
        )
