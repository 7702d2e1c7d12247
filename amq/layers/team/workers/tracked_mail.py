"""Tell the mail that came with a clone or a checkout. Whoever committed it chose its sender and its text."""

from __future__ import annotations

import glob
import os
import re
import threading
import time
from contextlib import suppress
from pathlib import Path

from amq import layer
from amq.layer import Git, GitError
from amq.layers.team.workers.jobs import CannotStart

_LEASE = re.compile(r"~\d+~\d+$")
_LARGEST_DEAD_LETTER = 32 << 20


def _git_dir(top: str) -> str:
    """In a linked worktree or a submodule, `.git` is a file that names it. See gitrepository-layout(5)."""
    if not os.path.isfile(entry := f"{top}/.git"):
        return entry
    return os.path.join(top, os.fsdecode(Path(entry).read_bytes()).removeprefix("gitdir:").strip())


class TrackedMail:
    """It goes by file names, which stay the same from box to box. Git is asked again only when an index has changed."""

    def __init__(self, root: str, me: str) -> None:
        self._root = os.path.realpath(root)
        self._inbox = f"{self._root}/agents/{me}/inbox/new"
        self._known: dict[str, tuple[tuple[int, int], set[str]]] = {}  # For each checkout, its index's stamp and mail.
        self._lock = threading.Lock()

    def _names_in_dead_letter(self, git: Git, name: str) -> set[str]:
        """The name under which a retry delivers it. Git's attributes can make the file differ from what is stored."""
        folder, file = os.path.split(os.path.join(git.directory, name))
        versions = [git.output("cat-file", "blob", f":0:{name}", allow=(128,))]
        versions += [
            layer.read_file(f"{folder}/../{box}/{file}", _LARGEST_DEAD_LETTER) or b"" for box in ("new", "cur")
        ]
        return {str(layer.header_of(data, envelope=True).get("original_file", "")) for data in versions}

    def _ask_git(self, top: str) -> set[str]:
        git, names = Git(top), set()
        queue = "." if len(top) >= len(self._root) else f":(literal,icase){os.path.relpath(self._root, top)}"
        for path in git.names("ls-files", "-z", "--recurse-submodules", "--", queue):
            names.add(_LEASE.sub("", os.path.basename(path)))
            if "/dlq/" in f"/{path}".lower():
                names |= self._names_in_dead_letter(git, path)
        return {name.lower() for name in names}

    def _names(self, top: str) -> set[str]:
        try:
            index = os.stat(f"{_git_dir(top)}/index")
        except FileNotFoundError:
            return set()
        stamp = (index.st_ino, index.st_ctime_ns)
        if top not in self._known or self._known[top][0] != stamp:
            self._known[top] = (stamp, self._ask_git(top))
        return self._known[top][1]

    def checkouts(self) -> list[str]:
        """The tops of those that the inbox lies in now."""
        return layer.checkouts_around(self._inbox)

    def git_at_work_for(self, checkouts: list[str]) -> float | None:
        """For how many seconds Git has been writing an index, or None. A checkout writes the files before the index."""
        for top in checkouts:
            with suppress(OSError):  # There is no lock, or `has` will report what is wrong.
                return abs(time.time() - os.stat(f"{_git_dir(top)}/index.lock").st_mtime)
        return None

    def is_like_gits(self, file_name: str) -> bool:
        """For a leased message, while the index cannot tell. Git lets others read its files, and amq does not."""
        leases = glob.glob(f"{glob.escape(os.path.dirname(self._inbox))}/held/*/{glob.escape(file_name)}~*")
        with suppress(FileNotFoundError):  # The lease has just been renewed, which renames the file.
            return any(os.stat(path).st_mode & 0o044 for path in leases)
        return self.is_like_gits(file_name)

    def has(self, file_name: str, checkouts: list[str]) -> bool:
        try:
            with self._lock:
                return any(file_name.lower() in self._names(top) for top in checkouts)
        except (GitError, OSError) as error:
            raise CannotStart(f"the worker cannot tell whether its mail came with the checkout: {error}") from None
