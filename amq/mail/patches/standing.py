"""Where a checkout stands: its branch, its head and what is not committed. No program that it names is run."""

from __future__ import annotations

import glob
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

from amq.base.errors import AmqError, cause
from amq.base.git import Git
from amq.mail.patches.scratch import (
    NO_FETCHING,
    SCRATCH_PREFIX,
    borrowed_settings,
    copy_if_there,
    make_repository,
    read_config,
)
from amq.queue import worktrees

_NO_SUCH_THING = (1, 128)


class Standing(NamedTuple):
    """A checkout's `branch` ("" if it is detached), its `head` ("" before the first commit) and `uncommitted` paths.

    Those are staged, edited or untracked, and not ignored. No Git filter is run, so a file that has one, as with LFS,
    counts once it has been touched. A submodule counts if it is at another commit; the files in it are not read.
    """

    branch: str
    head: str
    uncommitted: list[str]


def _branch_and_head(git: Git) -> tuple[str, str]:
    listed = git.line("rev-parse", "HEAD", "--symbolic-full-name", "HEAD", "--", allow=_NO_SUCH_THING)
    head, name = listed.split("\n")[:2] if listed else ("", git.line("symbolic-ref", "HEAD"))
    return "" if name == "HEAD" else name.removeprefix("refs/heads/"), head


def _uncommitted(top: str, head: str, config: dict[str, str], scratch: str) -> list[str]:
    git_dir = worktrees.git_dir(top)
    make_repository(scratch, worktrees.common_dir(top), is_sha256=config.get("extensions.objectformat") == "sha256")
    if head:
        Path(scratch, "HEAD").write_text(f"{head}\n")
    for name in glob.glob("sharedindex.*", root_dir=git_dir):
        copy_if_there(f"{git_dir}/{name}", f"{scratch}/{name}")
    # `Git` takes no optional locks, so `status` only reads the real index.
    env = {"GIT_DIR": scratch, "GIT_WORK_TREE": top, "GIT_INDEX_FILE": f"{git_dir}/index"}
    git = Git(top, env=env, settings=borrowed_settings(config))
    # With `dirty`, Git compares a submodule's commit, but does not start another Git inside it.
    flags = ("--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=dirty")
    paths = {line[len("XY ") :].removesuffix("/") for line in git.names("status", *flags)}
    return sorted(paths - {os.path.relpath(other, top) for other in worktrees.others(top)})


def standing(checkout: str) -> Standing:
    """The `Standing` of the checkout with this top. It scans the files once, and runs no program of theirs."""
    top = os.path.realpath(checkout)
    if not worktrees.git_dir(top):
        raise AmqError(f"{checkout} is not the top of a Git checkout", "no_checkout")
    git = Git(top, env=NO_FETCHING)
    branch, head = _branch_and_head(git)
    try:
        with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX) as scratch:
            return Standing(branch, head, _uncommitted(top, head, read_config(git), scratch))
    except OSError as error:
        step = "check that it can be read, and that the temporary folder (TMPDIR) has room"
        raise AmqError(f"{top} cannot be looked at: {cause(error)}; {step}", "io_error") from None
