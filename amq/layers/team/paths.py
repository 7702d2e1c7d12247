"""Compare paths by what they lead to. A disk may ignore letter case, and `realpath` keeps the case that was typed."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from amq import layer


def same(one: str, other: str) -> bool:
    """Whether both name one file or directory. Those that do not exist are compared by their spelling."""
    try:
        return os.path.samefile(one, other)
    except OSError:
        return os.path.realpath(one) == os.path.realpath(other)


def is_within(path: str, directory: str) -> bool:
    """Whether a path, after following links, is the directory or lies below it."""
    real = Path(os.path.realpath(path))
    return any(same(str(place), directory) for place in (real, *real.parents))


def is_current(project: str) -> bool:
    """Whether this process works in the project's directory, or below it."""
    try:
        return is_within(os.getcwd(), project)
    except FileNotFoundError:
        return False  # This process's directory has been deleted.


def digest(path: str, length: int = 16) -> str:
    """A short name for a place, which is the same by whichever symlink that is reached."""
    import hashlib  # The brief loads this module, and needs no digest.

    return hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:length]


def some_of(names: Sequence[str], most: int = 3) -> str:
    """The first few of these paths, for one line of text."""
    return layer.first_few([name if name.isprintable() else ascii(name) for name in names], most)
