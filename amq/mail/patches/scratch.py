"""Look at a checkout through a repository of amq's own, so that Git runs no program that the real one names.

A repository's config can name programs: filters, merge drivers, hooks, a file-system monitor, a command that fetches
missing objects. An agent can write that config, and can edit the scripts that it names. A scratch repository borrows
the real one's objects, but has none of its config, and whatever Git writes stays in it.
"""

from __future__ import annotations

import glob
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from amq.base.errors import AmqError, cause
from amq.base.git import NO_FETCHING, Git
from amq.queue import worktrees

SCRATCH_PREFIX = "amq-patch-"  # For the folder around one. A patch passes over it, should it lie in the checkout.
# The settings that say which files count, what their content is, and how they merge. None of them names a program.
_BORROWED_SETTINGS = (
    *("core.attributesfile", "core.autocrlf", "core.checkstat", "core.eol", "core.excludesfile", "core.filemode"),
    *("core.ignorecase", "core.precomposeunicode", "core.symlinks", "core.trustctime"),
    *("merge.directoryrenames", "merge.renamelimit", "merge.renames"),
)


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """A place for scratch repositories, which is deleted after its `with` block."""
    return tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX)


def io_failure(problem: str, error: OSError, source: str = "the checkout") -> AmqError:
    """For an error in work that reads `source` and writes to a scratch folder. The fault may lie with either."""
    step = f"check that {source} can be read, and that the temporary folder (TMPDIR) has room"
    return AmqError(f"{problem}: {cause(error)}; {step}", "io_error")


def settings_of(git: Git) -> dict[str, str]:
    """The Git settings that hold in a directory, by their names in lower case."""
    config = {}
    listed = git.names("config", "--list", "--show-scope", "-z")
    for scope, setting in zip(listed[::2], listed[1::2], strict=True):
        name, has_value, value = setting.partition("\n")
        if scope != "command":  # Those are amq's own.
            config[name] = value if has_value else "true"
    return config


def copy_if_there(source: str, target: str) -> None:
    if os.path.isfile(source):
        shutil.copy2(source, target)  # With its time, by which Git knows which files of an index to look at again.


class ScratchRepository:
    """A repository for looking at the checkout `top`, made at `path` inside `folder`, which the caller deletes.

    It has the checkout's commits but no branches, so name commits by their ids. Its `HEAD` is the commit `head`. Git
    runs no filter or hook in it, and whatever Git writes stays in it. `config` has the checkout's own settings, which
    are read if none are given. Only harmless ones are passed on. The user's global ones hold, merge drivers among them.
    """

    def __init__(
        self, top: str, folder: str, *, head: str = "", git_dir: str = "", config: Mapping[str, str] | None = None
    ) -> None:
        self.top = top
        self.config: Mapping[str, str] = settings_of(Git(top)) if config is None else config
        self.path: str = tempfile.mkdtemp(dir=folder)
        self._git_dir = git_dir or worktrees.git_dir(top)
        self._lay_out(head)

    def _lay_out(self, head: str) -> None:
        """As gitrepository-layout(5) describes one."""
        common_dir, scratch = worktrees.common_dir(self.top) or self._git_dir, Path(self.path)
        for folder in ("refs", "info", "objects/info"):
            (scratch / folder).mkdir(parents=True)
        (scratch / "HEAD").write_text(f"{head or 'ref: refs/heads/none'}\n")
        if self.config.get("extensions.objectformat") == "sha256":
            (scratch / "config").write_text(
                "[core]\nrepositoryFormatVersion = 1\n[extensions]\nobjectFormat = sha256\n"
            )
        (scratch / "objects/info/alternates").write_bytes(os.fsencode(f"{common_dir}/objects\n"))
        for name in ("shallow", "info/exclude"):
            copy_if_there(f"{common_dir}/{name}", f"{scratch}/{name}")
        attributes = Path(common_dir, "info/attributes")
        # The last line of this file outranks all other attributes, so the user's global filters are off too.
        own_lines = attributes.read_bytes() if attributes.is_file() else b""
        (scratch / "info/attributes").write_bytes(own_lines + b"\n* -filter\n")

    def copy_index(self) -> str:
        """Give it a copy of the checkout's index, and return the path of that."""
        for name in ("index", *glob.glob("sharedindex.*", root_dir=self._git_dir)):
            copy_if_there(f"{self._git_dir}/{name}", f"{self.path}/{name}")
        return f"{self.path}/index"

    def copy_squashes(self) -> None:
        """Give it the checkout's notes of squashes, for a Git that has the variables `Git.SQUASHES_AS_MERGES`."""
        listing = ("for-each-ref", "--format=create %(refname) %(objectname)", Git.SQUASH_REFS)
        if replacements := Git(self.top, env=NO_FETCHING).output(*listing):
            self.git().output("update-ref", "--stdin", input=replacements)

    def git(self, *, env: Mapping[str, str] | None = None, settings: Sequence[str] = ()) -> Git:
        """Git in this repository, on the checkout's files."""
        borrowed = [f"{name}={self.config[name]}" for name in _BORROWED_SETTINGS if name in self.config]
        places = {"GIT_DIR": self.path, "GIT_WORK_TREE": self.top}
        return Git(self.top, env={**places, **(env or {})}, settings=(*borrowed, *settings))
