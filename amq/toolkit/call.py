"""One call of a command: the common flags, and what nearly every command does with them."""

from __future__ import annotations

import os

from amq.base import text
from amq.hosts import IDENTITY
from amq.mail.caller import Caller
from amq.queue.context import Context
from amq.queue.layout import HUMAN
from amq.toolkit import output

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence
    from typing import Any, TypeVar

    T = TypeVar("T")


class _Terminal(Context):
    def track(self, items: Iterable[T], label: str, total: int, weigh: Callable[[Any], int] = len) -> Iterable[T]:
        if not os.isatty(2):
            return items
        from amq.toolkit import progress

        return progress.track(items, label, total, weigh)


class Call(Caller):
    def __init__(
        self,
        root: str | None = None,
        me: str | None = None,
        json: bool = False,
        strict: bool = False,
        ignore_session_pin: bool = False,
    ) -> None:
        super().__init__(_Terminal(output.warn, identity=IDENTITY), root, me, strict, ignores_pin=ignore_session_pin)
        self.json = json

    def is_person(self) -> bool:
        """Whether nobody is named, and a person is at the terminal."""
        return os.isatty(0) and os.isatty(1) and not (self.ctx.identity.is_in_a_host() or self.me_if_known())

    def me(self) -> str:
        return HUMAN if self.is_person() else super().me()

    def named_me(self) -> str:
        """For what must never happen in the person's name by accident."""
        return super().me()

    def follow(self, id: str, boxes: Sequence[str] = ("new", "held", "cur")) -> str:
        """Unless the terminal is pinned, act in whichever session has this message in those boxes.

        Returns the id, which saves a second search if it has become whole.
        """
        if self.given_root is None and not self.ctx.var("AM_ROOT"):
            from amq.mail import locating

            id = locating.follow_mail(self, id, boxes)
            if self.is_person():
                locating.refuse_others_mail(self, id)
        return id

    def emit(self, value: object, *lines: str) -> None:
        """Print the value under --json, and otherwise the lines, with control characters escaped."""
        if self.json:
            output.write_json(value)
        else:
            output.write("".join(f"{text.one_line(line)}\n" for line in lines))

    def hint(self, line: str) -> None:
        """Advice for a reader of text. Tools merge the streams, so JSON carries its hints in keys."""
        if not self.json:
            output.tell(line)

    def again(self, *words: str, session: str | None = None) -> str:
        """A command line that acts as the same agent in the same place."""
        line = ["amq", *words]
        if self.ignores_pin:
            line.append("--ignore-session-pin")
        for flag, value in (("--me", self.given_me), ("--root", self.given_root), ("--session", session)):
            if value:
                line += [flag, value]
        return text.command(*line)
