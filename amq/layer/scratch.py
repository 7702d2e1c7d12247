"""Look at a checkout through a scratch repository, so that Git runs no program which an agent has configured."""

from __future__ import annotations

import glob
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from amq.base.git import Git
from amq.library.boundary import as_amq_error
from amq.mail.patches import scratch
from amq.queue import worktrees

_MERGE_SETTINGS = ("merge.directoryrenames", "merge.renamelimit", "merge.renames")  # None names a program.


@contextmanager
def scratch_folder() -> Iterator[str]:
    """A temporary folder, which is deleted after the block. An OSError in the block becomes an AmqError."""
    with as_amq_error, tempfile.TemporaryDirectory(prefix=scratch.SCRATCH_PREFIX) as folder:
        yield folder


class ScratchRepository:
    """A repository for looking at the checkout `top`. It is made at `path`, inside a `scratch_folder`.

    It has the checkout's commits but no branches, so name commits by their ids. Its `HEAD` is the commit `head`. Git
    runs no filter or hook in it, and whatever Git writes stays in it. `config` has the checkout's own settings, of
    which only harmless ones are passed on. The user's global settings hold, merge drivers among them.
    """

    def __init__(self, top: str, folder: str, *, head: str = "") -> None:
        self.top = top
        self.config: dict[str, str] = scratch.read_config(Git(top))
        self.path: str = tempfile.mkdtemp(dir=folder)
        is_sha256 = self.config.get("extensions.objectformat") == "sha256"
        scratch.make_repository(self.path, worktrees.common_dir(top), is_sha256=is_sha256, merges_as_text=False)
        if head:
            Path(self.path, "HEAD").write_text(f"{head}\n")

    def copy_index(self) -> str:
        """Give it a copy of the checkout's index, and return the path of that."""
        git_dir = worktrees.git_dir(self.top)
        for name in ("index", *glob.glob("sharedindex.*", root_dir=git_dir)):
            scratch.copy_if_there(f"{git_dir}/{name}", f"{self.path}/{name}")
        return f"{self.path}/index"

    def git(self, *, env: Mapping[str, str] | None = None, settings: Sequence[str] = ()) -> Git:
        """Git in this repository, on the checkout's files."""
        for_merges = [f"{name}={self.config[name]}" for name in _MERGE_SETTINGS if name in self.config]
        borrowed = [*scratch.borrowed_settings(self.config), *for_merges]
        places = {"GIT_DIR": self.path, "GIT_WORK_TREE": self.top}
        return Git(self.top, env={**places, **(env or {})}, settings=(*borrowed, *settings))
