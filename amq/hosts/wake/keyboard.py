"""Wake an idle agent by typing at its prompt, as a person would.

The line that is typed is called the doorbell: a fixed sentence that tells the agent to read its mail. Keys that
arrive at the wrong moment could answer a dialog, or submit a person's half-written prompt. So the screen is read
before the line is typed, and again before Enter is pressed.
"""

from __future__ import annotations

import termios
import time
from abc import ABC, abstractmethod

from amq.base import clock
from amq.base.errors import AmqError
from amq.hosts.state import DOORBELLS
from amq.hosts.wake import screen

_PAUSE_BEFORE_ENTER = 0.15  # Seconds. A host takes an Enter that comes right after text for a newline in a paste.
_ECHO_TIMEOUT = 1.0  # Seconds within which typed text must appear on the screen.
_LOCAL_MODES = 3  # The index of `lflag` in what `termios.tcgetattr` returns.


class NotNow(AmqError):
    """It is not safe to type at this moment, and nothing was typed. The caller may try again soon."""


def reads_whole_lines(terminal: int) -> bool:
    """Whether the terminal is in line mode. A program that draws its own screen turns that off."""
    return bool(termios.tcgetattr(terminal)[_LOCAL_MODES] & termios.ICANON)


def require_echo(terminal: int) -> None:
    """Raise NotNow if the terminal is at a password prompt: it reads whole lines, and does not echo them."""
    modes = termios.tcgetattr(terminal)[_LOCAL_MODES]
    if modes & termios.ICANON and not modes & termios.ECHO:
        raise NotNow("the prompt hides what is typed")


class Keyboard(ABC):
    """A way to see an agent's screen and to type into it: a tmux pane, or a pseudo-terminal of amq's."""

    own_screen = False  # True if the agent has drawn all of the screen. In tmux, some may be an earlier shell's.
    _last_capture = ""
    _changed_at = 0.0

    @abstractmethod
    def is_there(self) -> bool:
        """Whether keys that are typed here would reach the agent."""

    @abstractmethod
    def look(self) -> tuple[str, int | None]:
        """The screen with its colour codes, and the cursor's row, which is None if the cursor is hidden.

        Raises NotNow if another program would get the keys, or if a person has just been typing.
        """

    @abstractmethod
    def type(self, words: str) -> None:
        """Type the words, without Enter."""

    @abstractmethod
    def press_enter(self) -> None: ...

    def show(self, notice: str) -> bool:
        """Show a notice outside the agent's screen, as in tmux's status line. False if there is no such place."""
        return False

    def still_for(self) -> float:
        """The seconds since a call of this method last found the screen changed. 0 if it cannot be seen."""
        try:
            capture, _ = self.look()
        except AmqError:
            return 0
        if capture != self._last_capture:
            self._last_capture, self._changed_at = capture, time.monotonic()
        return time.monotonic() - self._changed_at

    def typed(self) -> str:
        """The text on the agent's input line, without spaces or borders. Raises NotNow if no such line is shown."""
        capture, cursor_row = self.look()
        typed = screen.input_line(capture, cursor_row, own_screen=self.own_screen)
        if typed is None:
            raise NotNow("no prompt is in sight, or a dialog may be open")
        return typed

    def submit(self, doorbell: str) -> None:
        """Type the doorbell and press Enter. Raises AmqError, without Enter, unless the line holds just a doorbell."""
        typed = self.typed()
        is_left_from_last_try = typed in map(screen.squeeze, DOORBELLS)  # Then only its Enter is missing.
        if not is_left_from_last_try:
            if typed:
                raise NotNow("there is a draft on the input line")
            self.type(doorbell)
            self._wait_until_line_is(doorbell)
            # The pause starts once the text has appeared, since a busy host may read the keys late.
            time.sleep(_PAUSE_BEFORE_ENTER)
            self._wait_until_line_is(doorbell)  # A person may have typed during the pause.
        self.press_enter()

    def _line_is(self, words: str) -> bool:
        try:
            return self.typed() == screen.squeeze(words)
        except NotNow:
            return False  # The host may be in the middle of redrawing the screen.

    def _wait_until_line_is(self, doorbell: str) -> None:
        if not clock.wait_until(lambda: self._line_is(doorbell), _ECHO_TIMEOUT):
            raise AmqError("the input line does not hold the doorbell alone, so it was not submitted")
