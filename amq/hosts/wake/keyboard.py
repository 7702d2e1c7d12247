"""Type the doorbell at an agent's prompt, when that can disturb nobody."""

from __future__ import annotations

import termios
import time
from abc import ABC, abstractmethod

from amq.base import clock
from amq.base.errors import AmqError
from amq.hosts.state import DOORBELLS
from amq.hosts.wake import screen

_BEFORE_ENTER = 0.15  # Agents take an Enter that comes with the text for part of a paste.
_ECHO = 1.0  # Seconds in which typed text must appear on the screen.


class NotNow(AmqError):
    """Nothing was typed, and the obstacle may pass at any moment."""


def require_echo(terminal: int) -> None:
    """Typed at a password prompt, the doorbell would stay in the line unseen."""
    modes = termios.tcgetattr(terminal)[3]
    if modes & termios.ICANON and not modes & termios.ECHO:
        raise NotNow("the prompt hides what is typed")


class Keyboard(ABC):
    own_screen = False  # Whether all that is on the screen is the agent's.
    _seen = ""
    _changed_at = 0.0

    @abstractmethod
    def is_there(self) -> bool:
        """Whether it leads to the agent at all."""

    @abstractmethod
    def look(self) -> tuple[str, int | None]:
        """What `screen.input_line` takes. Raises NotNow if keys might go elsewhere, or mix with a person's."""

    @abstractmethod
    def type(self, words: str) -> None: ...

    @abstractmethod
    def press_enter(self) -> None: ...

    def show(self, notice: str) -> bool:
        """Put a notice where it spoils no screen. False if there is no such place."""
        return False

    def still_for(self) -> float:
        """For how many seconds each call has found the same screen."""
        try:
            capture, _ = self.look()
        except AmqError:
            return 0
        if capture != self._seen:
            self._seen, self._changed_at = capture, time.monotonic()
        return time.monotonic() - self._changed_at

    def typed(self) -> str:
        """What is on the input line, without spaces or borders. Raises NotNow if there is none."""
        if (typed := screen.input_line(*self.look(), own_screen=self.own_screen)) is None:
            raise NotNow("no prompt is in sight, or a dialog may be open")
        return typed

    def submit(self, doorbell: str) -> None:
        """Press Enter only on a line that holds the doorbell and nothing else. Raises AmqError if it did not."""
        typed = self.typed()
        if typed not in map(screen.squeeze, DOORBELLS):  # If one is there, an earlier Enter was withheld or lost.
            if typed:
                raise NotNow("there is a draft on the input line")
            self.type(doorbell)
            self._await_alone(doorbell)
            time.sleep(_BEFORE_ENTER)  # From the echo on, since a busy agent takes the keys late.
            self._await_alone(doorbell)
        self.press_enter()

    def _holds_only(self, doorbell: str) -> bool:
        try:
            return self.typed() == screen.squeeze(doorbell)
        except NotNow:
            return False  # The screen may be half drawn.

    def _await_alone(self, doorbell: str) -> None:
        if not clock.wait_until(lambda: self._holds_only(doorbell), _ECHO):
            raise AmqError("the input line does not hold the doorbell alone, so it was not submitted")
