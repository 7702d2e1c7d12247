"""The files that a read-only worker's agent may read. Whatever it reads can go to whoever mails the worker."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import amq
from amq.layer import Git

_LARGEST = 64 << 20
_MOST_SHOWN = (
    40_000  # Characters in one result. Hosts cut longer ones, or put them in a file that the agent cannot read.
)
_LONGEST_MATCH = 300
_PRIVATE_FOLDERS = (".git", ".agent-mail")


class Withheld(amq.AmqError):
    code = "withheld"


@dataclass(frozen=True)
class Guard:
    """`denied` and `secret` say why a file is held back, or return "". `open` follows no link at all."""

    queue: str
    denied: Callable[[str], str]
    secret: Callable[[str], str]
    open: Callable[[str], int]


def is_inside(path: str, folder: str) -> bool:
    return os.path.commonpath([path, folder]) == folder


def checkouts_around(path: str) -> list[str]:
    """The tops of the Git checkouts that hold a path, the nearest first."""
    parent = os.path.dirname(path)
    further = checkouts_around(parent) if parent != path else []
    return [path, *further] if os.path.lexists(f"{path}/.git") else further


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


class Files:
    """The worker's directory, less what is private in it, and one job's attachments."""

    def __init__(self, directory: str, attachments: Sequence[str], guard: Guard) -> None:
        self._directory, self._guard = os.path.realpath(directory), guard
        self._attachments = [os.path.realpath(path) for path in attachments]

    def _names_below(self, name: str) -> list[str]:
        """The files at or below a relative path, less those that Git ignores."""
        if is_inside(os.path.realpath(os.path.expanduser("~")), self._directory):
            raise Withheld("the worker runs in a home folder, which it keeps private; only attachments can be read")
        if checkouts_around(self._directory):
            git, listing = Git(self._directory), ("--literal-pathspecs", "ls-files", "-z")
            tracked = git.names(*listing, "--recurse-submodules", "--", name)
            return sorted({*tracked, *git.names(*listing, "--others", "--exclude-standard", "--", name)})
        top = os.path.join(self._directory, name)
        paths = [f"{folder}/{file}" for folder, _, files in os.walk(top) for file in files]
        return sorted(os.path.relpath(path, self._directory) for path in ([top] if os.path.isfile(top) else paths))

    def _why_hidden(self, path: str) -> str:
        """What can be told from a path inside the directory, without reading the file."""
        parts = os.path.relpath(path, self._directory).lower().split("/")
        if is_inside(path.lower(), self._guard.queue.lower()) or set(parts).intersection(_PRIVATE_FOLDERS):
            return "it is one of Git's or amq's own files"
        return self._guard.denied(path)

    def _resolve(self, typed: str) -> str:
        """Where a path leads. Raises Withheld if that, or the path itself, is out of bounds."""
        path = os.path.normpath(os.path.join(self._directory, os.path.expanduser(typed)))
        real = os.path.realpath(path)
        if real in self._attachments:
            return real
        if not is_inside(real, self._directory):
            raise Withheld(f"{typed} is withheld: it lies outside {self._directory}")
        if reason := self._why_hidden(real) or self._guard.denied(path):
            raise Withheld(f"{typed} is withheld: {reason}")
        return real

    def _text(self, path: str) -> str:
        with os.fdopen(self._guard.open(path), "rb") as file:
            status = os.fstat(file.fileno())
            if status.st_nlink > 1 and path not in self._attachments:
                raise Withheld(f"{path} is withheld: it is a hard link, whose other name may be anywhere")
            if not stat.S_ISREG(status.st_mode) or status.st_size > _LARGEST or b"\0" in (data := file.read()):
                raise Withheld(f"{path} is no text file of at most 64 MiB")
        return data.decode(errors="replace")

    def _matching(self, folder: str, pattern: str) -> Iterator[str]:
        top = self._resolve(folder)
        if top in self._attachments:
            yield top
            return
        for name in self._names_below(os.path.relpath(top, self._directory)):
            is_wanted = fnmatchcase(name, pattern) or fnmatchcase(f"/{name}", pattern)
            if is_wanted and not self._why_hidden(os.path.join(self._directory, name)):
                yield name

    def show_file(self, path: str, first_line: int = 1, lines: int = 2000) -> str:
        """Read a text file of the project, or an attachment. A relative path starts at the project."""
        real = self._resolve(path)
        if real not in self._attachments:
            name = os.path.relpath(real, self._directory)
            if name not in self._names_below(name):
                raise Withheld(f"{path} is not a file of the project, or Git ignores it")
            if reason := self._guard.secret(real):
                raise Withheld(f"{path} is withheld: {reason}")
        numbered = [f"{number}\t{line}" for number, line in enumerate(_lines(self._text(real)), 1)]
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
                text = self._text(path)
            except (Withheld, OSError):
                continue  # As grep does, pass over links, binary files and those that have just gone.
            if wanted in text.lower() and (path in self._attachments or not self._guard.secret(path)):
                for number, line in enumerate(_lines(text), 1):
                    if wanted in line.lower():
                        yield f"{name}:{number}:{line[:_LONGEST_MATCH]}"

    def search_files(self, text: str, folder: str = ".", pattern: str = "*") -> str:
        """Find the lines that have a text, in any letter case. It is no regular expression. `folder` may be a file."""
        return _page(self._hits(text.lower(), self._matching(folder, pattern)), "narrow the search")


def _lines(text: str) -> list[str]:
    """As Git numbers them. `splitlines` would also break at a form feed."""
    return text.removesuffix("\n").split("\n") if text else []
