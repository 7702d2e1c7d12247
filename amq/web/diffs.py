"""A unified diff as HTML, with a class for each line, and where one begins and ends in other text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from markupsafe import Markup

from amq.base import text

_HUNK = re.compile(r"@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")
START = re.compile(rf"^(?:diff --git |--- .*\n\+\+\+ |{_HUNK.pattern})", re.MULTILINE)
_ABOUT_A_FILE = re.compile(r"(index|(new|old|deleted)( file)? mode|(rename|copy) (from|to)|(dis)?similarity|Binary) ")
_DIGESTS = re.compile(r"index [0-9a-f]+\.\.[0-9a-f]+( \d+)?")
_CLASSES = {"+": "added", "-": "removed", "@": "hunk"}


def is_patch(words: str) -> bool:
    return bool(START.search(words))


def _next_line(lines: Sequence[str], number: int) -> str:
    return lines[number + 1] if number + 1 < len(lines) else ""


def starts_at(lines: Sequence[str], number: int) -> bool:
    return bool(START.match(f"{lines[number]}\n{_next_line(lines, number)}"))


def _classify(lines: Sequence[str], first: int) -> Iterator[tuple[str, bool]]:
    """Each line's class, and whether a hunk's header has counted it. Only that tells `--- a/x` from a removed line."""
    old, new = 0, 0  # How many lines of the old and of the new file the hunk has still to show.
    follows_old_name = False
    for number in range(first, len(lines)):
        line, sign = lines[number], lines[number][:1]
        is_counted = sign in ("", " ", "+", "-") and old + new > 0  # Editors strip the space from an empty line.
        is_old_name = not is_counted and line.startswith("--- ") and _next_line(lines, number).startswith("+++ ")
        is_heading = is_old_name or follows_old_name or line.startswith("diff --git ")
        if hunk := _HUNK.match(line):
            old, new = (int(count or 1) for count in hunk.groups())
        elif is_heading:
            old, new = 0, 0
        elif is_counted:
            old, new = max(old - (sign != "+"), 0), max(new - (sign != "-"), 0)
        follows_old_name = is_old_name
        usual = "digests" if _DIGESTS.fullmatch(line) else _CLASSES.get(sign, "")
        yield "file" if is_heading else usual, is_counted


def end_of(lines: Sequence[str], first: int) -> int:
    """The number of the first line after a patch that has no fence."""
    for number, (kind, is_counted) in enumerate(_classify(lines, first), first):
        line = lines[number]
        is_surplus = re.match(r"[-+](?! \S)|[ \\].*\S", line)  # Hunks that a model has written are often miscounted.
        if not (is_counted or kind in ("file", "hunk") or is_surplus or _ABOUT_A_FILE.match(line)):
            return number
    return len(lines)


def diff(patch: Iterable[str] | str) -> Markup:
    """Control characters are spelled out, since whoever approves a patch must see all that it has."""
    whole = patch.removesuffix("\n") if isinstance(patch, str) else "\n".join(patch)
    lines = text.inert(whole.replace("\r", "\\r")).split("\n")
    span = Markup('<span class="line {}">{}\n</span>')
    return Markup("").join(span.format(kind, line) for line, (kind, _) in zip(lines, _classify(lines, 0), strict=True))


class FileDiff(NamedTuple):
    """One file's part of a patch, with the numbers of its `added` and `removed` lines."""

    name: str
    added: int
    removed: int
    html: Markup


def by_file(patch: str) -> list[FileDiff]:
    files = []
    for part in filter(None, re.split(r"(?m)^(?=diff --git )", patch)):
        lines = part.split("\n")
        kinds = Counter(kind for kind, _ in _classify(lines, 0))
        names = lines[0].removeprefix("diff --git ")
        same = re.fullmatch(r"a/(.*) b/\1", names)
        files.append(FileDiff(text.one_line(same[1] if same else names), kinds["added"], kinds["removed"], diff(part)))
    return files
