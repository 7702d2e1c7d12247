"""Take back a fast-forward of the main checkout that was cut short.

Git writes the files, then the index, and then the branch. So until the branch has moved, any of the files may be old,
new, missing or half written, and Git's locks may be left. The person had changed none of those files when the move
began, but may have since. So a file is put back only if it holds nothing but what Git was writing.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import amq
from amq import layer
from amq.layer import process
from amq.layers.team import changes, paths, records, worktrees
from amq.layers.team.branches.repository import Repository
from amq.layers.team.changes import Change, Entry

_PATIENCE = 30.0
_PAGE = 4096
# Git commands that take no lock, and may run for hours in a pager or under an editor.
_READERS = frozenset(("blame", "cat-file", "check-ignore", "diff", "fsmonitor--daemon", "grep", "log", "show"))


def _gits_in(top: str) -> list[int]:
    """The Git processes that may hold a lock of this checkout. Git works from its top, wherever it was started."""
    starters = set(process.ancestors())  # amq may run as an alias of Git's.
    gits = (each.pid for each in process.running() if each.name == "git" and each not in starters)
    here = (pid for pid in gits if (directory := process.directory(pid)) and paths.same(directory, top))
    return [pid for pid in here if _READERS.isdisjoint(process.command_line(pid)[1:2])]


def _is_start_of(data: bytes, whole: bytes) -> bool:
    """Whether a write of `whole` may have left `data`. What ends with a line is rather a person's shortened file."""
    if data == whole:
        return True
    return whole.startswith(data) and (len(data) % _PAGE == 0 or not data.endswith(b"\n"))


def _nul_separated(lines: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(line) + b"\0" for line in lines)


class MoveRecord:
    """The note, in the checkout's Git directory, that a fast-forward has begun. Use it under the landing's lock."""

    def __init__(self, repository: Repository) -> None:
        self._repository, self._git, self._top = repository, repository.git, repository.top
        self._git_dir = worktrees.git_dir_of(repository.top) or repository.common
        self._path = f"{self._git_dir}/amq-landing/move.json"
        self.index_lock = f"{self._git_dir}/index.lock"

    def write(self, old: str, new: str) -> None:
        layer.write_file(self._path, json.dumps({"into": self._repository.into, "old": old, "new": new}).encode())

    def remove(self) -> None:
        layer.remove_file(self._path)

    def undo(self, *, may_have_left_locks: bool = True) -> None:
        """Do nothing if no move has begun. This too may be cut short, and then run again."""
        if not os.path.lexists(self._path):
            return
        record = records.load(self._path)
        old, new = str(record.get("old")), str(record.get("new"))
        if may_have_left_locks:
            self._clear_locks(str(record.get("into")))
        if self._is_commit(old) and self._is_commit(new):
            committed_since = changes.between(self._git, old, "HEAD")
            changed = changes.between(self._git, old, new)
            self._put_back({path: change for path, change in changed.items() if path not in committed_since})
        self.remove()

    def _is_commit(self, id: str) -> bool:
        """Git prunes a commit that has been on no branch for weeks."""
        return layer.is_git_id(id) and not self._git.attempt("cat-file", "-e", id).returncode

    def _clear_locks(self, into: str) -> None:
        """A lock does not name its owner. It is stale if it was taken since the move began, and no Git runs here.

        The wait also lets the move's own Git finish, if only amq was killed.
        """
        if not layer.wait_until(lambda: not _gits_in(self._top), _PATIENCE) and (running := _gits_in(self._top)):
            cause = f"a landing was cut short, and Git runs in {self._top} (process {running[0]})"
            raise amq.AmqError(f"{cause}; let that end, and land again", "git_busy")
        own = [f"{self._git_dir}/{name}" for name in ("index", "HEAD", "ORIG_HEAD", "AUTO_MERGE")]
        shared = [f"{self._repository.common}/{name}" for name in (f"refs/heads/{into}", "reftable/tables.list")]
        began = os.stat(self._path).st_mtime_ns
        for lock in (f"{path}.lock" for path in own + shared if ".." not in path.split("/")):
            if os.path.isfile(lock) and os.stat(lock).st_mtime_ns >= began:
                layer.remove_file(lock)

    def _content(self, path: str, entry: Entry) -> bytes:
        """As Git writes it into the checkout."""
        if entry.mode == "120000":
            return self._git.output("cat-file", "blob", entry.id)
        return self._git.output("cat-file", "--filters", f"--path={path}", entry.id)

    def _is_gits_work(self, path: str, change: Change) -> bool:
        """Whether there is a file that holds the new content, or the start of either."""
        file = Path(self._top, path)
        if file.parent.resolve() != file.parent or not (file.is_symlink() or file.is_file()):
            return False
        data = os.fsencode(os.readlink(file)) if file.is_symlink() else file.read_bytes()
        return any(_is_start_of(data, self._content(path, entry)) for entry in change if entry.is_file)

    def _has_file_for_folder(self, path: str) -> bool:
        folders = (Path(self._top, folder) for folder in Path(path).parents)
        return any(folder.is_symlink() or folder.is_file() for folder in folders)

    def _put_back(self, changed: dict[str, Change]) -> None:
        staged = changes.staged(self._git)
        # What is staged as anything but the landing's version is the person's.
        ours = {path: change for path, change in changed.items() if staged.get(path, change) == change}
        if entries := [f"{ours[path].old.mode} {ours[path].old.id}\t{path}" for path in ours if path in staged]:
            # With --replace a file can take the place of a folder.
            self._git.output("update-index", "--add", "--replace", "-z", "--index-info", input=_nul_separated(entries))
        edited = set(self._git.names("diff", "--name-only", "-z", "--no-renames", "--ignore-submodules=all"))
        for path, change in ours.items():
            if (path in edited or not change.old.exists) and self._is_gits_work(path, change):
                layer.remove_file(f"{self._top}/{path}")
        for path in (path for path, change in ours.items() if not change.old.exists):
            with suppress(OSError):  # The folder has other files, or is gone.
                os.removedirs(os.path.dirname(f"{self._top}/{path}"))
        deleted = [path for path in self._git.names("ls-files", "-z", "--deleted") if path in ours]
        # Without --force, Git writes over nothing. If the person has put something there, the landing will name it.
        if missing := [path for path in deleted if not self._has_file_for_folder(path)]:
            self._git.output("checkout-index", "--index", "--quiet", "-z", "--stdin", input=_nul_separated(missing))
