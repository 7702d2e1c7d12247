"""Which file a typed path means. A claim on a spelling that matches nothing would protect nothing."""

from __future__ import annotations

import os
import re
from itertools import islice
from typing import NamedTuple

from amq import layer
from amq.layers.ledger import rules

_QUOTED = re.compile(r"""\[?(["'`])(.+)\1]?""")  # Some clients send a list of one as text.
_PLACE_IN_FILE = re.compile(r"(:\d+([:-]\d+)*:?|#L\d+(C\d+)?(-L?\d+(C\d+)?)?|::[\w:.\[\]-]+)$")
_REMARK = re.compile(r"[\s:#(,;]")
_WILDCARD = re.compile(r"[*?]|\{.*,.*\}|^\.\.\.$")


class Meaning(NamedTuple):
    label: str
    spellings: list[str]  # Labels under which it may have been recorded, and which are no other file.
    doubt: str


class _Reading(NamedTuple):
    """A path as far as it is on the disk, spelled as it is there, and the parts of it that are not."""

    typed: str
    existing: str
    missing: list[str]
    depth: int


def _folded(name: str) -> str:
    return rules.composed(name).casefold()


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []  # The names only correct a path's spelling, so without them it is taken as it was typed.


def _entry(folder: str, part: str) -> str:
    """From the listing, since a disk that ignores case would confirm any spelling."""
    names = _names_in(folder)
    if part in names:
        return part
    alike = [name for name in names if rules.composed(name) == rules.composed(part)]
    alike = alike or [name for name in names if _folded(name) == _folded(part)]
    return alike[0] if len(alike) == 1 else ""


def _read(base: str, path: str) -> _Reading:
    parts = [part for part in path.split("/") if part not in ("", ".")]
    existing, depth = base, 0
    for part in parts:
        if not (name := _entry(existing, part)):
            break
        existing, depth = os.path.join(existing, name), depth + 1
    return _Reading(os.path.join(base, *parts), existing, parts[depth:], depth)


def _tidied(name: str) -> str:
    """Without what editors, test runners and chat put around a path."""
    if quoted := _QUOTED.fullmatch(name):
        name = quoted[2]
    if name.startswith("file://"):
        from urllib.parse import unquote

        name = unquote(name.removeprefix("file://"))
    return os.path.expanduser(_PLACE_IN_FILE.sub("", name) or name)


def _is_pattern(reading: _Reading) -> bool:
    """Brackets count only where they match something: web frameworks name files `[id].tsx`."""
    if any(map(_WILDCARD.search, reading.missing)):
        return True
    if not any("[" in part for part in reading.missing):
        return False
    import glob

    return any(glob.iglob("/".join(reading.missing), root_dir=reading.existing))


class Paths:
    """Paths as someone means them who stands in the current directory."""

    def __init__(self, queue: layer.Queue) -> None:
        self._queue = queue
        try:
            here = os.getcwd()
        except FileNotFoundError:
            here = queue.project_dir
        below = queue.relative(here)
        self._here = queue.project_dir if below is None else here
        # The caller's own worktree has the files that it means.
        self._top = os.path.normpath(self._here + "/.." * len(below.split("/"))) if below else self._here

    def label(self, path: str) -> str | None:
        """Of an absolute path, with links followed unless they lead out of the project."""
        real = self._queue.relative(os.path.realpath(path))
        return self._queue.relative(path) if real is None else real

    def meaning(self, name: str) -> Meaning:
        name = name.strip()
        rules.check_characters(name)
        rules.words(name, "resource", 4096)  # The label has its own limit, but no more than this meets the disk.
        tidy = _tidied(name)
        literal = self._readings(name)
        likely = self._readings(tidy) + self._readings(tidy.removeprefix("@").replace("\\", "/"))
        if not likely:
            raise rules.bad_resource(name, self._why_not(tidy))
        existing = [reading for reading in literal + likely if not reading.missing]
        chosen = existing[0] if existing else max(likely, key=lambda reading: reading.depth)
        if not existing:
            self._refuse_a_list(name)
            if file := self._file_before_a_remark(tidy):
                meant = self._label_of(file, False)
                spellings = list(filter(None, (self._queue.relative(one.typed) for one in literal + likely)))
                return Meaning(meant, spellings, f'no file is named "{name[:80]}", so it stands for all of {meant}')
        is_pattern = _is_pattern(chosen)
        label = self._label_of(chosen, is_pattern)
        if not label:
            whole = (
                "is a pattern for the whole project" if is_pattern else "names nothing below the project's directory"
            )
            raise rules.bad_resource(name, f"{whole}; name a file or folder")
        unreal = [one for one in literal + likely if one.missing or self._label_of(one, False) == label]
        spellings = list(filter(None, (self._queue.relative(one.typed) for one in unreal)))
        if is_pattern:
            return Meaning(label, spellings, f'"{name[:80]}" is a pattern, so it stands for all of {label}')
        return Meaning(label, spellings, self._ambiguity(tidy, label) or self._likeness(label, chosen))

    def _readings(self, name: str) -> list[_Reading]:
        """From the project's directory and from the current one, the likelier first."""
        steps = name.split("/")
        if ".." in steps[next((n for n, step in enumerate(steps) if step not in (".", "..")), len(steps)) :]:
            return []
        if name.startswith("/") or ".." in steps:
            path = os.path.normpath(os.path.join(self._here, name))
            if (inside := self._queue.relative(path)) is None:
                return []
            top = path.removesuffix(inside).rstrip("/") or "/"
            return [_read(top if self._queue.relative(top) == "" else self._top, inside)]
        bases = (self._here, self._top) if steps[0] == "." else (self._top, self._here)
        return [_read(base, name) for base in dict.fromkeys(bases)]

    def _why_not(self, name: str) -> str:
        if ".." in name.lstrip("./").split("/"):
            return "has a .. in it; give the path from the project's directory"
        return "lies outside the project; give a path inside it, or use a topic"

    def _label_of(self, reading: _Reading, is_pattern: bool) -> str:
        parts = reading.missing
        if is_pattern:
            parts = parts[: next(n for n, part in enumerate(parts) if re.search(r"[*?[{]|^\.\.\.$", part))]
        return "/".join(filter(None, (self.label(reading.existing), *parts)))

    def _exists(self, name: str) -> bool:
        return any(not one.missing for one in self._readings(name))

    def _refuse_a_list(self, name: str) -> None:
        items = [item.strip("[]\"'`") for item in name.replace(",", " ").split()]
        if len(items) > 1 and self._exists(items[0]) and all("/" in item or self._exists(item) for item in items[1:]):
            raise rules.bad_resource(name, "names several files; give one at a time, or their folder")

    def _file_before_a_remark(self, name: str) -> _Reading | None:
        """As in `a.py:my_function` or `a.py (lines 10-20)`."""
        for remark in islice(_REMARK.finditer(name), 10):
            for reading in self._readings(name[: remark.start()]):
                if not reading.missing and os.path.isfile(reading.existing):
                    return reading
        return None

    def _ambiguity(self, name: str, label: str) -> str:
        readings = self._readings(name)
        if len(readings) < 2 or name.split("/")[0] == "." or readings[0].depth != readings[1].depth:
            return ""
        return f"{label} is counted from the project's directory; say ./{name[:80]} for the one in this folder"

    def _likeness(self, label: str, reading: _Reading) -> str:
        """A new file may be claimed, but one whose name is nearly that of another is more often a slip."""
        if not reading.missing:
            return ""
        import difflib

        part, names = reading.missing[0], _names_in(reading.existing)
        near = [name for name in names if os.path.splitext(name)[0] == part]
        near += difflib.get_close_matches(part, names, 1, 0.9)
        if not reading.depth and (rest := "/".join(reading.missing[1:])) and self._exists(rest):
            near.append(rest)  # It starts with the project's own name, or with a variable.
        return f"{label} does not exist, and is not the same as {near[0]}" if near else ""
