"""The difference that an approver sees. Nothing that changes the bytes may be invisible in it."""

from __future__ import annotations

import difflib
import unicodedata

_MAX_MATCHED = 2000  # Lines. difflib is quadratic; past this, the changed span is shown as wholly replaced.
_HIDDEN = ("Cc", "Cf", "Co", "Cn", "Cs", "Zl", "Zp", "Zs")


def _lines(data: bytes) -> list[str]:
    *whole, last = data.decode(errors="surrogateescape").split("\n")
    lines = [f"{line}\n" for line in whole]
    if last:
        lines.append(last)
    return lines


def _shown(sign: str, lines: list[str]) -> list[str]:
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


def unified(old: bytes, new: bytes) -> list[str]:
    a, b = _lines(old), _lines(new)
    start = next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
    tails = zip(reversed(a[start:]), reversed(b[start:]), strict=False)
    end = next((i for i, (x, y) in enumerate(tails) if x != y), min(len(a), len(b)) - start)
    start, end = max(0, start - 3), max(0, end - 3)
    a, b = a[start : len(a) - end], b[start : len(b) - end]
    if max(len(a), len(b)) > _MAX_MATCHED:
        return [f"@@ -{start + 1},{len(a)} +{start + 1},{len(b)} @@", *_shown("-", a), *_shown("+", b)]
    lines = []
    for group in difflib.SequenceMatcher(None, a, b).get_grouped_opcodes():
        (_, i, _, j, _), (_, _, i_end, _, j_end) = group[0], group[-1]
        lines.append(f"@@ -{start + i + 1},{i_end - i} +{start + j + 1},{j_end - j} @@")
        for tag, i, i_end, j, j_end in group:
            lines += _shown(" ", a[i:i_end]) if tag == "equal" else _shown("-", a[i:i_end]) + _shown("+", b[j:j_end])
    return lines
