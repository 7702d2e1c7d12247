"""A command in a host's settings that runs amq: which words are amq's, and which the person's."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from amq.hosts.install import programs

_SHELL_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+""")


class AmqCommand(NamedTuple):
    """A command in four parts, as in `env X=1`, `amq`, `hook claude` and `--audit`.

    If amq is buried in one word, as after `sh -c`, all of the command is `wrapper`.
    """

    wrapper: list[str]
    program: list[str]
    verb: list[str]  # Such as `mcp`, or `hook claude`.
    rest: list[str]
    in_shell: bool  # The words are as a shell gets them, with their quotes.

    def words(self) -> list[str]:
        return [*self.wrapper, *self.program, *self.verb, *self.rest]

    def plain_program(self) -> list[str]:
        return [_unquoted(word) for word in self.program] if self.in_shell else self.program

    def flag(self, name: str) -> str:
        """The value of one of amq's flags, or ""."""
        words = [_unquoted(word) if self.in_shell else word for word in self.rest]
        joined = dict(word.partition("=")[::2] for word in words if "=" in word)
        return joined.get(name) or dict(pairwise(words)).get(name, "")

    def does_only_this(self) -> bool:
        """False if the person's line runs something else too, which must not go when amq does."""
        line = " ".join(self.words()).removesuffix(" || true")
        return bool(self.program) and not re.search(r"&&|[;|]", line)

    def running(self, program: Sequence[str]) -> AmqCommand:
        """With another program, unless this is a path to the same one, or a name that a wrapper looks up."""
        old = self.plain_program()
        if not old or (self.wrapper and not os.path.isabs(old[0])) or programs.is_path_to(old, program):
            return self
        return self._replace(program=[shlex.quote(word) if self.in_shell else word for word in program])

    def with_flag(self, *flag: str) -> AmqCommand:
        has_it = any(word.partition("=")[0] == flag[0] for word in self.rest)
        return self if has_it or not self.program else self._replace(rest=[*flag, *self.rest])

    def without_flag(self, name: str, *, has_value: bool = False) -> AmqCommand:
        rest = [word for word in self.rest if not word.startswith(f"{name}=")]
        if name in rest:
            at = rest.index(name)
            del rest[at : at + (2 if has_value else 1)]
        return self._replace(rest=rest)


def _unquoted(word: str) -> str:
    try:
        return " ".join(shlex.split(word))
    except ValueError:
        return word


def in_words(words: list[str], verb: list[str], *, in_shell: bool = False) -> AmqCommand | None:
    """None if the words do not run this command of amq."""
    for at in range(1, len(words)):
        if words[at : at + len(verb)] == verb and os.path.basename(words[at - 1].strip("'\"")) == "amq":
            start = at - 1
            for python_flags in (["-m"], ["-P", "-m"]):
                if at - 2 >= len(python_flags) and words[at - 1 - len(python_flags) : at - 1] == python_flags:
                    start = at - 2 - len(python_flags)
            return AmqCommand(words[:start], words[start:at], verb, words[at + len(verb) :], in_shell)
    buried = re.compile(rf"""(?<![\w-])amq['"]? {" ".join(verb)}(?![\w-])""")
    return AmqCommand(words, [], [], [], in_shell) if buried.search(" ".join(words)) else None


def in_line(line: str, verb: list[str]) -> AmqCommand | None:
    return in_words(_SHELL_WORD.findall(line), verb, in_shell=True)
