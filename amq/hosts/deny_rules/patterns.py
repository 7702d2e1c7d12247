"""Tests of a path against the patterns that hosts' settings use.

Where hosts or their versions read a pattern in different ways, it is read in all of them. Matching too much only
sends an agent to the `amq` command, whereas matching too little gives a file away.
"""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Callable, Iterable

from pathspec import GitIgnoreSpec

Test = Callable[[str], bool]  # Takes an absolute path.

_WILDCARD = re.compile(r"[*?\[{\\]")
_CHOICE = re.compile(r"\{([^{}]*,[^{}]*)\}")
_MOST_CHOICES = 1000


def _folded(text: str) -> str:
    """On macOS a file opens under any letter case, and with its accents composed or not."""
    return unicodedata.normalize("NFC", text).lower()


def _prefixes(directory: str) -> set[str]:
    """How a folded path below the directory begins, whether or not links are resolved."""
    return {_folded(spelling).rstrip("/") + "/" for spelling in (directory, os.path.realpath(directory))}


def everything(_path: str) -> bool:
    return True


def like_gitignore(directory: str, lines: Iterable[str]) -> Test:
    """As if the lines were that directory's `.gitignore`. Raises ValueError for a line that is no pattern."""
    spec = GitIgnoreSpec.from_lines(map(_folded, lines))
    prefixes = _prefixes(directory)

    def matches(path: str) -> bool:
        path = _folded(path)
        return any(path.startswith(prefix) and spec.match_file(path.removeprefix(prefix)) for prefix in prefixes)

    return matches


def _without_braces(pattern: str) -> list[str]:
    """The pattern, and each that its `{a,b}` stand for."""
    patterns = [pattern]
    for each in patterns:  # The list grows until no choice is left in its last members.
        if choice := _CHOICE.search(each):
            patterns += [each[: choice.start()] + word + each[choice.end() :] for word in choice[1].split(",")]
        if len(patterns) > _MOST_CHOICES:
            raise ValueError(f"a pattern stands for more than {_MOST_CHOICES:,} others")
    return patterns


def glob(directory: str, pattern: str) -> Test:
    """The files that a pattern names from a directory, and all that lies below them."""
    parts = [part for part in pattern.split("/") if part]
    while parts and not _WILDCARD.search(parts[0]):
        directory = os.path.normpath(os.path.join(directory, parts.pop(0)))
    if parts:
        return like_gitignore(directory, _without_braces("/" + "/".join(parts)))
    named = _prefixes(directory)
    return lambda path: f"{_folded(path)}/".startswith(tuple(named))
