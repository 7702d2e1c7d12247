"""The name that an attachment travels and is saved under: its own, and as near the sender's as is safe."""

from __future__ import annotations

import os
import unicodedata

_MAX_BYTES = 255
_JOINERS = "\u200c\u200d"  # Invisible, but part of Persian words and of emoji.
# What text picks up unseen: a soft hyphen, a zero-width space, marks of direction, a word joiner and a BOM.
_STRAYS = str.maketrans("\t", " ", "\u00ad\u061c\u200b\u200e\u200f\u2060\ufeff")


def _is_visible(character: str) -> bool:
    """What is unassigned here may be an emoji that is newer than this Python."""
    return character.isprintable() or character in _JOINERS or unicodedata.category(character) in ("Zs", "Cn")


def _fitted(stem: str, ending: str) -> str:
    return stem.encode()[: _MAX_BYTES - len(ending.encode())].decode(errors="ignore") + ending


def _split(name: str) -> tuple[str, str]:
    stem, extension = os.path.splitext(name)
    if stem.endswith(".tar"):
        stem, extension = stem.removesuffix(".tar"), f".tar{extension}"
    return (stem, extension) if len(extension) <= 20 else (name, "")


def safe(name: str, digest: str) -> str:
    """Without folders or control characters, and short enough for any disk."""
    name = name.replace("\\", "/").rpartition("/")[2].translate(_STRAYS)
    stem, extension = _split(name)
    if not name.strip(". ") or not all(map(_is_visible, name)):
        return digest + extension if extension.replace(".", "").isalnum() else digest
    return _fitted(stem, extension)


def numbered(name: str, number: int) -> str:
    """`notes-2.txt` for `notes.txt`."""
    stem, extension = _split(name)
    return _fitted(stem, f"-{number}{extension}")


def distinct(names: list[str]) -> list[str]:
    """Number the repeats, even those that differ only as a disk that ignores case would not see."""

    def key(name: str) -> str:
        return unicodedata.normalize("NFC", name).casefold()

    given = set(map(key, names))
    numbers: dict[str, int] = {}
    result = []
    for name in names:
        if (repeated := key(name)) in numbers:
            original = name
            while key(name) in given:
                numbers[repeated] += 1
                name = numbered(original, numbers[repeated])
            given.add(key(name))
        numbers.setdefault(repeated, 1)
        result.append(name)
    return result
