"""Where a checkout stands: its branch, its head and what is not committed. No program that it names is run."""

from __future__ import annotations

import os
from typing import NamedTuple

from amq.base.errors import AmqError
from amq.base.git import NO_FETCHING, NO_SUCH_THING, Git
from amq.mail.patches.scratch import ScratchRepository, io_failure, scratch_folder
from amq.queue import worktrees


class CheckoutState(NamedTuple):
    """A checkout's `branch` ("" if it is detached), its `head` ("" before the first commit) and `uncommitted` paths.

    Those are staged, edited or untracked, and not ignored. No Git filter is run, so a file that has one, as with LFS,
    counts once it has been touched. A submodule counts if it is at another commit; the files in it are not read.
    """

    branch: str
    head: str
    uncommitted: list[str]


def _branch_and_head(git: Git) -> tuple[str, str]:
    listed = git.line("rev-parse", "HEAD", "--symbolic-full-name", "HEAD", "--", allow=NO_SUCH_THING)
    head, name = listed.split("\n")[:2] if listed else ("", git.line("symbolic-ref", "HEAD"))
    return "" if name == "HEAD" else name.removeprefix("refs/heads/"), head


def _uncommitted(top: str, head: str, scratch: str) -> list[str]:
    repository = ScratchRepository(top, scratch, head=head)
    repository.copy_index()
    # With `dirty`, Git compares a submodule's commit, but does not start another Git inside it.
    flags = ("--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=dirty")
    paths = {line[len("XY ") :].removesuffix("/") for line in repository.git().names("status", *flags)}
    paths -= {os.path.relpath(other, top) for other in worktrees.others(top)}
    own_files = os.path.relpath(os.path.realpath(scratch), top) + "/"  # The temporary folder may be in the checkout.
    return sorted(path for path in paths if not path.startswith(own_files))


def state_of(checkout: str) -> CheckoutState:
    """The `CheckoutState` of the checkout with this top. It scans the files once, and runs no program of theirs."""
    top = os.path.realpath(checkout)
    if not worktrees.git_dir(top):
        raise AmqError(f"{checkout} is not the top of a Git checkout", "no_checkout")
    branch, head = _branch_and_head(Git(top, env=NO_FETCHING))
    try:
        with scratch_folder() as scratch:
            return CheckoutState(branch, head, _uncommitted(top, head, scratch))
    except OSError as error:
        raise io_failure(f"{top} cannot be looked at", error, "it") from None
