"""One call of a command: the common flags, and what nearly every command does with them."""

from __future__ import annotations

import os

from amq import text
from amq.cli import output
from amq.core import config, pin, roots

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any, TypeVar

    from amq.core.inbox import Inbox
    from amq.layer import Queue

    T = TypeVar("T")


class _Terminal(roots.Context):
    def track(self, items: Iterable[T], label: str, total: int, weigh: Callable[[Any], int] = len) -> Iterable[T]:
        if not os.isatty(2):
            return items
        from amq.cli import progress

        return progress.track(items, label, total, weigh)


class Call:
    def __init__(
        self, root: str | None = None, me: str | None = None, json: bool = False, strict: bool = False
    ) -> None:
        self.given_root = root
        self.given_me = me
        self.json = json
        self.strict = strict
        self.override = False
        self.ctx = _Terminal(output.warn)

    def me(self) -> str:
        return self.ctx.me(self.given_me, self.given_root)

    def me_if_known(self) -> str:
        return self.ctx.me_if_known(self.given_me, self.given_root)

    def root(self, session: str | None = None) -> roots.Root:
        if session is None:
            return roots.find(self.ctx, self.given_root)
        return pin.session(self.ctx, session, self.given_root)

    def queue(self) -> Queue:
        from amq.layer import Queue

        return Queue._of(self.root())

    def path(self, typed: str | None) -> str:
        """Absolute, or "" if none was typed."""
        return config.absolute(typed, self.ctx.cwd) if typed else ""

    def inbox(self, session: str | None, ignore_pin: bool = False) -> Inbox:
        from amq.core.inbox import Inbox

        me, self.override = self.me(), ignore_pin
        return Inbox(pin.own_root(self.ctx, self.given_root, session, ignore=ignore_pin), me, strict=self.strict)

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
        flags = {"--me": self.given_me, "--root": self.given_root, "--session": session}
        words += ("--ignore-session-pin",) * self.override
        return text.command("amq", *words, *(word for pair in flags.items() if pair[1] for word in map(str, pair)))
