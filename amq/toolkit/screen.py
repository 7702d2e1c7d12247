"""A full-screen view, as for `status --watch`. On leaving it, the terminal shows what it showed before."""

from __future__ import annotations

import signal
import sys
from contextlib import ExitStack

from amq.toolkit import output, tables


class Screen:
    """A context manager. Call `show` only if it `is_on`, which it is not through a pipe or on a dumb terminal."""

    def __init__(self, *, is_wanted: bool = True) -> None:
        self._console = tables.console()
        self.is_on = is_wanted and output.on_terminal() and not self._console.is_dumb_terminal
        self._stack = ExitStack()

    def __enter__(self) -> Screen:
        if self.is_on:
            from rich.live import Live

            self._live = self._stack.enter_context(Live(console=self._console, screen=True, auto_refresh=False))
            # SIGTERM would otherwise end the process without `__exit__`, and leave the terminal in this view.
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def show(self, drawn: str) -> None:
        """Replace the view with this text, which may have colour codes. A footer counts the lines that do not fit."""
        from rich.text import Text

        lines = list(Text.from_ansi(drawn.rstrip()).wrap(self._console, self._console.width))
        room = max(self._console.height - 2, 1)
        more = f"{len(lines) - room} more lines do not fit. " if lines[room:] else ""
        self._live.update(
            Text("\n").join([*lines[:room], Text(), Text(f"{more}Ctrl-C ends this.", "dim")]), refresh=True
        )
