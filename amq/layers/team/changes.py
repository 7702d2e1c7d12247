"""The files in which two commits differ."""

from __future__ import annotations

from typing import NamedTuple

from amq import layer

_ABSENT = "000000"
_SUBMODULE = "160000"


class Entry(NamedTuple):
    """A path's mode and object id. Both are all zeros where a commit lacks the path."""

    mode: str
    id: str

    @property
    def exists(self) -> bool:
        return self.mode != _ABSENT

    @property
    def is_submodule(self) -> bool:
        return self.mode == _SUBMODULE

    @property
    def is_file(self) -> bool:
        """A symlink is one too."""
        return self.mode not in (_ABSENT, _SUBMODULE)


class Change(NamedTuple):
    old: Entry
    new: Entry


def _read(git: layer.Git, command: str, *words: str) -> dict[str, Change]:
    fields = git.names(command, "--raw", "-z", "--no-renames", "--ignore-submodules=none", *words, "--")
    changes = {}
    for facts, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old_id, new_id, _ = facts.removeprefix(":").split()
        changes[path] = Change(Entry(old_mode, old_id), Entry(new_mode, new_id))
    return changes


def between(git: layer.Git, old: str, new: str) -> dict[str, Change]:
    """By path, from the top of the checkout."""
    return _read(git, "diff-tree", "-r", old, new)


def staged(git: layer.Git) -> dict[str, Change]:
    """From HEAD to the index."""
    return _read(git, "diff-index", "--cached", "HEAD")
