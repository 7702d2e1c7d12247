"""`Call`, the first argument of every command: its common flags, who is calling, and how to print a result."""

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


class _TerminalContext(Context):
    """A context that shows a progress bar for long work, if stderr is a terminal."""

    speaks_for_the_person = True

    def track(self, items: Iterable[T], label: str, total: int, weigh: Callable[[Any], int] = len) -> Iterable[T]:
        if not os.isatty(2):
            return items
        from amq.toolkit import progress

        return progress.track(items, label, total, weigh)


class Call(Caller):
    """One run of a command. Its arguments are the flags that all commands can have, such as --root and --me."""

    def __init__(
        self,
        root: str | None = None,
        me: str | None = None,
        json: bool = False,
        strict: bool = False,
        ignore_session_pin: bool = False,
    ) -> None:
        super().__init__(
            _TerminalContext(output.warn, identity=IDENTITY), root, me, strict, ignores_pin=ignore_session_pin
        )
        self.json = json
        self.typed_root, self.typed_me = root, me  # `--me handle@session` changes `given_root` and `given_me`.

    def is_person(self) -> bool:
        """Whether a person is typing this at a terminal, outside any agent, and has named no handle."""
        return os.isatty(0) and os.isatty(1) and not (self.ctx.identity.is_in_a_host() or self.me_if_known())

    def me(self) -> str:
        """The caller's handle. A person who names none is `user`."""
        return HUMAN if self.is_person() else super().me()

    def named_me(self) -> str:
        """As `me`, but a person too must name a handle. For actions that must not be taken as `user` by accident."""
        return super().me()

    def follow(self, id: str, boxes: Sequence[str] = ("new", "held", "cur")) -> str:
        """Point this call at the session that has the message `id` in one of the caller's `boxes`.

        A call that names its root, by --root or AM_ROOT, stays there. Returns the id, in full if the search has
        expanded a short one, so that the command need not search again.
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
        """Print advice on stderr. Not under --json, since agents' tools mix stderr into the JSON on stdout."""
        if not self.json:
            output.tell(line)

    def again(self, *words: str, session: str | None = None) -> str:
        """The command line `amq WORDS...` for a hint, with the flags that keep it on this agent and this root."""
        line = ["amq", *words]
        if self.ignores_pin:
            line.append("--ignore-session-pin")
        for flag, value in (("--me", self.given_me), ("--root", self.given_root), ("--session", session)):
            if value:
                line += [flag, value]
        return text.command(*line)
