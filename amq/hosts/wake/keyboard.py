"""Wake an idle agent by typing at its prompt, as a person would.

The line that is typed is called the doorbell: a fixed sentence that tells the agent to read its mail. Keys that
arrive at the wrong moment could answer a dialog, or submit a person's half-written prompt. So the screen is read
before the line is typed, and again before Enter is pressed.
"""

from __future__ import annotations

import termios
import time
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Literal

from amq.base import clock
from amq.base.errors import AmqError
from amq.hosts.state import DOORBELLS
from amq.hosts.wake import screen

_PAUSE_BEFORE_ENTER = 0.15  # Seconds. A host takes an Enter that comes right after text for a newline in a paste.
_ECHO_TIMEOUT = 2.0  # Seconds within which typed text must appear on the screen.
_SLOW_HOST = 8.0  # Seconds within which a busy host begins to read it.
_BETWEEN_KEYS = 0.03  # Seconds.
_LOCAL_MODES = 3  # The index of `lflag` in what `termios.tcgetattr` returns.
_STRAY_LINES = 8  # How many new lines after a doorbell are erased with it.
_DOORBELLS_START = ":amqhas"  # Squeezed. Anything shorter may be the start of a person's draft.

Key = Literal["Enter", "BSpace", "Up", "Down", "Left", "Right"]  # As tmux names them.


class NotNow(AmqError):
    """It is not safe to type at this moment, and nothing was typed. The caller may try again soon."""


class PersonIsTyping(NotNow):
    def __init__(self) -> None:
        super().__init__("someone is typing")


class DraftInTheWay(NotNow):
    def __init__(self) -> None:
        super().__init__("there is a draft on the input line")


def _is_a_doorbell(typed: str) -> bool:
    """Whether all of this squeezed text is amq's own.

    That can be several doorbells, if a busy host has shown one only after the next was typed. The last of them may
    have been partly erased.
    """
    bells = [screen.squeeze(bell) for bell in DOORBELLS]
    while first := next((bell for bell in bells if typed.startswith(bell) and typed != bell), ""):
        typed = typed.removeprefix(first)
    return typed.startswith(_DOORBELLS_START) and any(bell.startswith(typed) for bell in bells)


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
    idle_pause = 0.0  # The least seconds between two looks for a dialog, while the agent is idle.
    _last_capture = ""
    _changed_at = 0.0

    @abstractmethod
    def is_there(self) -> bool:
        """Whether keys that are typed here would reach the agent."""

    @abstractmethod
    def where(self) -> str:
        """In words, how a person gets to the agent's terminal."""

    @abstractmethod
    def see(self) -> tuple[str, int | None]:
        """The screen with its colour codes, and the cursor's row, which is None if the cursor is hidden.

        Raises AmqError if the screen is not the agent's.
        """

    @abstractmethod
    def look(self) -> tuple[str, int | None]:
        """As `see`, before typing. Raises NotNow if the keys would go astray, or if a person has just been typing."""

    @abstractmethod
    def type(self, words: str) -> None:
        """Type the words, without Enter."""

    @abstractmethod
    def press(self, key: Key, times: int = 1) -> None: ...

    def alone(self) -> AbstractContextManager[None]:
        """Hold the person's keys back during a sequence of ours, where that is possible. May raise NotNow."""
        return nullcontext()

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

    def submit(self, doorbell: str) -> bool:
        """Type the doorbell and press Enter. False, without Enter, unless the line then holds just the doorbell."""
        self.take_back()
        with self.alone():
            if self.typed():
                return False  # An earlier doorbell could not be erased.
            self.type(doorbell)
            clock.wait_until(lambda: not self._line_is(""), _SLOW_HOST, 0.05)  # Typing again would double the line.
            if not self._line_becomes(doorbell):
                return False
            # The pause starts once the text has appeared, since a busy host may read the keys late.
            time.sleep(_PAUSE_BEFORE_ENTER)
            if not self._line_becomes(doorbell):  # A person may have typed during the pause.
                return False
            self.press("Enter")
        return True

    def take_back(self) -> None:
        """Erase a doorbell that is left on the input line. Raises NotNow if anything else is there, even beside it."""
        if not (typed := self.typed()):
            return
        if not _is_a_doorbell(typed):
            raise DraftInTheWay
        with self.alone():
            # Backspace erases only what is before the cursor, all of which has just been read.
            most = typed.count(_DOORBELLS_START) * max(map(len, DOORBELLS)) + _STRAY_LINES
            self.press("BSpace", most)
            if self._line_becomes(""):
                return
            for _ in range(most):  # Some hosts drop keys that come all at once.
                if not self._holds(start_of=typed):
                    return
                self.press("BSpace")
                time.sleep(_BETWEEN_KEYS)
            self._line_becomes("")

    def _holds(self, start_of: str) -> bool:
        """Whether the line is not empty, and holds no more than the start of these squeezed words."""
        try:
            return bool(typed := self.typed()) and start_of.startswith(typed)
        except NotNow:
            return False

    def holds_a_doorbell(self) -> bool:
        try:
            return _is_a_doorbell(self.typed())
        except NotNow:
            return False  # No input line is in sight, as in a turn of some programs.

    def _line_is(self, words: str) -> bool:
        try:
            return self.typed() == screen.squeeze(words)
        except NotNow:
            return False  # The host may be in the middle of redrawing the screen.

    def _line_becomes(self, words: str) -> bool:
        return clock.wait_until(lambda: self._line_is(words), _ECHO_TIMEOUT)
