"""The tools with which a read-only worker's agent reads files. Whatever it reads can go to whoever mails the worker."""

from __future__ import annotations

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase

import amq
from amq import layer

_LARGEST = 64 << 20
# Characters in one result. Hosts cut longer ones, or put them in a file that the agent cannot read.
_MOST_SHOWN = 40_000
_LONGEST_MATCH = 300


def _page(lines: Iterator[str], how_to_go_on: str) -> str:
    shown: list[str] = []
    room = _MOST_SHOWN
    for line in lines:
        if len(line) > room:
            if not shown:
                shown.append(line[:room])
            return "\n".join([*shown, f"(There is more; {how_to_go_on}.)"])
        shown.append(line)
        room -= len(line) + 1
    return "\n".join(shown) or "(Nothing.)"


def _lines(text: str) -> list[str]:
    """As Git numbers them. `splitlines` would also break at a form feed."""
    return text.removesuffix("\n").split("\n") if text else []


class Files:
    """The worker's directory and one job's attachments, as far as the `rules` allow."""

    def __init__(self, directory: str, rules: layer.ReadRules) -> None:
        self._directory, self._rules = os.path.realpath(directory), rules

    def _absolute(self, typed: str) -> str:
        return os.path.normpath(os.path.join(self._directory, os.path.expanduser(typed)))

    def _text(self, path: str) -> str:
        with self._rules.open(path) as file:
            if os.fstat(file.fileno()).st_size > _LARGEST or b"\0" in (data := file.read()):
                raise layer.Withheld(path, "it is no text file of at most 64 MiB")
        return data.decode(errors="replace")

    def _matching(self, folder: str, pattern: str) -> Iterator[str]:
        """The names of the files, which are relative for those of the project."""
        for path in self._rules.files_below(self._absolute(folder)):
            name = path.removeprefix(f"{self._directory}/")
            if fnmatchcase(name, pattern) or fnmatchcase(f"/{name}", pattern) or os.path.isabs(name):
                yield name

    def show_file(self, path: str, first_line: int = 1, lines: int = 2000) -> str:
        """Read a text file of the project, or an attachment. A relative path starts at the project."""
        path = self._absolute(path)
        if os.path.realpath(path) not in self._rules.files_below(path):
            raise layer.Withheld(path, "it is not a file of the project, or Git ignores it")
        numbered = [f"{number}\t{line}" for number, line in enumerate(_lines(self._text(path)), 1)]
        start = max(first_line, 1) - 1
        wanted = numbered[start : start + max(lines, 1)]
        if start + len(wanted) < len(numbered):
            wanted.append(f"(The file has {len(numbered)} lines.)")
        return _page(iter(wanted), "give a later first_line")

    def list_files(self, folder: str = ".", pattern: str = "*") -> str:
        """List the project's files below a folder. `pattern` is for the whole path, such as `*.py`."""
        return _page(self._matching(folder, pattern), "narrow the folder or the pattern")

    def _hits(self, wanted: str, names: Iterator[str]) -> Iterator[str]:
        for name in names:
            path = os.path.join(self._directory, name)
            try:
                # Looking for secrets costs far more than searching, so only a file that has the text is judged.
                if wanted not in (layer.read_file(path, _LARGEST) or b"").decode(errors="replace").lower():
                    continue
                text = self._text(path)
            except (amq.AmqError, OSError):
                continue  # As grep does, pass over links, binary files and those that have just gone.
            for number, line in enumerate(_lines(text), 1):
                if wanted in line.lower():
                    yield f"{name}:{number}:{line[:_LONGEST_MATCH]}"

    def search_files(self, text: str, folder: str = ".", pattern: str = "*") -> str:
        """Find the lines that have a text, in any letter case. It is no regular expression. `folder` may be a file."""
        return _page(self._hits(text.lower(), self._matching(folder, pattern)), "narrow the search")
