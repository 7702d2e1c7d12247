"""Whether Git tracks or ignores a path. Git is started only where its files do not settle the matter at a glance."""

from __future__ import annotations

import os

from amq.base import cache, fs
from amq.queue import config, worktrees

_PLAIN_INDEXES = (b"DIRC\0\0\0\2", b"DIRC\0\0\0\3")  # Version 4 abbreviates its paths. See gitformat-index(5).


def _index(top: str) -> bytes | None:
    """The index, if it spells out every tracked path; else None."""
    git_dir = worktrees.git_dir(top)
    if not (git_dir and fs.exists(f"{git_dir}/index")):
        return b""
    if any(name.startswith("sharedindex.") for name in os.listdir(git_dir)):
        return None
    index = b"".join(fs.chunks(f"{git_dir}/index", follow=True))
    return index if index.startswith(_PLAIN_INDEXES) else None


def below(top: str, path: str) -> list[str]:
    """The tracked files at or below a path of a checkout, relative to its top. Raises GitError if Git cannot tell.

    Letter case is ignored, because on some disks a committed `.AMQRC` is the `.amqrc`.
    """
    if not top:
        return []
    name = os.path.relpath(path, top)
    index, encoded = _index(top), os.fsencode(name)
    if index is not None and name != ".":
        if len(encoded).to_bytes(2) + encoded + b"\0" in index:  # An entry has its path's length, then the path.
            return [name]
        lower, wanted = index.lower(), encoded.lower()
        if not index or (name.isascii() and wanted + b"\0" not in lower and wanted + b"/" not in lower):
            return []
    from amq.base.git import Git

    return Git(top).names("ls-files", "-z", "--", f":(literal,icase){name}")


def is_ignored(top: str, folder: str) -> bool:
    """For a folder that `info/exclude` covers. Only a negated pattern in a `.gitignore` can undo that."""
    lists = [f"{above}/.gitignore" for above in config.ancestors(folder)[1:] if len(above) >= len(top)]
    if not any(b"!" in b"".join(fs.chunks(path, follow=True)) for path in lists if os.path.isfile(path)):
        return True
    from amq.base.git import Git

    name = os.fsencode("./" + os.path.relpath(folder, top))
    return bool(Git(top).names("check-ignore", "--no-index", "--stdin", "-z", input=name + b"\0", allow=(1,)))


class FileNames:
    """The names of the tracked files anywhere in a folder. Git's index is read again only once it has changed."""

    def __init__(self, top: str, folder: str) -> None:
        self._top, self._folder = top, folder
        self._index = os.path.realpath(f"{worktrees.git_dir(top)}/index")
        self._stamp: cache.Stamp = 0  # That of a missing index, which tracks nothing.
        self._names: set[str] = set()

    def __contains__(self, name: str) -> bool:
        stamp = cache.stamp([self._index])
        if not cache.holds(self._stamp, stamp):
            # A leased message has `~` and more after its name.
            paths = below(self._top, self._folder)
            self._names = {os.path.basename(path).partition("~")[0].lower() for path in paths}
            self._stamp = stamp
        return name.partition("~")[0].lower() in self._names
