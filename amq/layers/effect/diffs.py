"""The difference that an approver sees. Nothing that changes the bytes may be invisible in it."""

from __future__ import annotations

import difflib
import unicodedata

_MAX_MATCHED = 2000  # Lines. difflib is quadratic; past this, the changed span is shown as wholly replaced.
_CONTEXT = 3
# Unicode's categories of characters that show as nothing or as a blank.
_HIDDEN = ("Cc", "Cf", "Co", "Cn", "Cs", "Zl", "Zp", "Zs")


def _lines(data: bytes) -> list[str]:
    *whole, last = data.decode(errors="surrogateescape").split("\n")
    lines = [f"{line}\n" for line in whole]
    if last:
        lines.append(last)
    return lines


def _shown(sign: str, lines: list[str]) -> list[str]:
    """The lines after their sign, with each invisible character spelled out."""
    shown = []
    for line in lines:
        text = line.removesuffix("\n")
        if not (text.isascii() and text.isprintable()):
            hidden = {c for c in set(text) - set(" \t") if unicodedata.category(c) in _HIDDEN}
            text = "".join(f"<U+{ord(c):04X}>" if c in hidden else c for c in text)
        shown.append(sign + text)
        if not line.endswith("\n"):
            shown.append("\\ No newline at end of file")
    return shown


def _equal_at_start(old: list[str], new: list[str]) -> int:
    """How many lines the two have in common before they first differ."""
    for count, (old_line, new_line) in enumerate(zip(old, new, strict=False)):
        if old_line != new_line:
            return count
    return min(len(old), len(new))


def unified(old_content: bytes, new_content: bytes) -> list[str]:
    """The hunks of a unified diff, line by line."""
    old, new = _lines(old_content), _lines(new_content)
    # Cut off the equal lines at both ends, but for the context, so that a small change to a long file is quick.
    equal_at_start = _equal_at_start(old, new)
    equal_at_end = _equal_at_start(old[equal_at_start:][::-1], new[equal_at_start:][::-1])
    skipped, skipped_at_end = max(0, equal_at_start - _CONTEXT), max(0, equal_at_end - _CONTEXT)
    old, new = old[skipped : len(old) - skipped_at_end], new[skipped : len(new) - skipped_at_end]

    def hunk_header(old_start: int, old_end: int, new_start: int, new_end: int) -> str:
        old_range = f"{skipped + old_start + 1},{old_end - old_start}"
        return f"@@ -{old_range} +{skipped + new_start + 1},{new_end - new_start} @@"

    if max(len(old), len(new)) > _MAX_MATCHED:
        return [hunk_header(0, len(old), 0, len(new)), *_shown("-", old), *_shown("+", new)]
    lines = []
    for hunk in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT):
        _, old_start, _, new_start, _ = hunk[0]
        _, _, old_end, _, new_end = hunk[-1]
        lines.append(hunk_header(old_start, old_end, new_start, new_end))
        for tag, old_start, old_end, new_start, new_end in hunk:
            if tag == "equal":
                lines += _shown(" ", old[old_start:old_end])
            else:
                lines += _shown("-", old[old_start:old_end]) + _shown("+", new[new_start:new_end])
    return lines
