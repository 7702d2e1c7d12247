"""Changes to several files: shown as a diff, then made together or not at all."""

from __future__ import annotations

import difflib
import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass

from amq.base import fs
from amq.base.errors import AmqError
from amq.hosts import settings
from amq.queue import config


@dataclass
class Change:
    path: str  # With symlinks resolved, so that a link stays a link.
    old: str | None  # None is no file.
    new: str | None

    @property
    def action(self) -> str:
        if self.old is None:
            return "create"
        return "delete" if self.new is None else "edit"

    def diff(self, name: str) -> list[str]:
        names = ["/dev/null" if text is None else name for text in (self.old, self.new)]
        old, new = ((text or "").removeprefix("\ufeff").splitlines() for text in (self.old, self.new))
        return list(difflib.unified_diff(old, new, names[0], names[1], lineterm="", n=2))


def nearest_existing(path: str) -> str:
    return next(filter(os.path.exists, config.ancestors(path)))


def check_writable(path: str) -> None:
    for place in (nearest_existing(path), nearest_existing(os.path.dirname(path))):
        if not os.access(place, os.W_OK):
            raise AmqError(f"{place} cannot be written; check its mode, or run this outside the sandbox", "io_error")


def _make_folder(path: str) -> None:
    """Not private like a queue's, since it belongs to the project."""
    if not os.path.isdir(path):
        _make_folder(os.path.dirname(path))
        os.mkdir(path)
        fs.give_to_owner(path)


def _write(path: str, text: str | None) -> None:
    if text is None:
        return fs.remove(path)
    _make_folder(os.path.dirname(path))
    mode = stat.S_IMODE(fs.mode_of(path))
    fs.replace(path, text.encode(errors="surrogateescape"), mode=mode or 0o666)
    if mode:
        os.chmod(path, mode)  # The umask is for new files.


def check_current(changes: Sequence[Change]) -> None:
    for change in changes:
        if settings.read(change.path) != change.old:
            raise AmqError(f"{change.path} has changed since it was shown; nothing was written, so run this again")


def make(changes: Sequence[Change]) -> None:
    for count, change in enumerate(changes, 1):
        try:
            _write(change.path, change.new)
        except BaseException:
            for done in changes[:count]:
                if settings.read(done.path) != done.old:
                    _write(done.path, done.old)
            raise
