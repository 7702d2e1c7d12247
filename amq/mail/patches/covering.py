"""Tell whether a patch is exactly what a commit would bring to a branch.

The header of its message is only a claim, so the patch is applied and trees are compared. That takes in binary files,
modes, renames and whatever the patch has left out, and no setting for diffs can change the answer.
"""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path

from amq.base.errors import UsageError
from amq.base.git import NO_FETCHING, Git, is_object_id, require_version
from amq.mail.patches.checkouts import PATCH_FLAGS, commit_id
from amq.mail.patches.scratch import ScratchRepository, io_failure, scratch_folder

_NO = (1,)  # The exit status by which Git answers a question with no.
_MERGE_TREE_VERSION = (2, 38)
_SETTINGS = ("user.name=amq", "user.email=amq@localhost", "apply.ignoreWhitespace=no", "core.splitIndex=false")


class History:
    """The commits of the repository at `top`, seen from a scratch repository and without the user's settings."""

    def __init__(self, top: str, scratch: str, *, is_sha256: bool) -> None:
        repository = ScratchRepository(top, scratch, config={"extensions.objectformat": "sha256"} if is_sha256 else {})
        repository.copy_squashes()
        path = repository.path
        env = {"HOME": path, "XDG_CONFIG_HOME": path, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        env |= {"GIT_DIR": path, **Git.SQUASHES_AS_MERGES}
        self._git = Git(path, env=env, settings=("core.bare=true", *_SETTINGS))

    def forks(self, one: str, other: str) -> list[str]:
        return self._git.line("merge-base", "--all", one, other, allow=_NO).split()

    def is_ancestor(self, claimed: str, commit: str) -> bool:
        is_id = is_object_id(claimed)
        return is_id and self._git.attempt("merge-base", "--is-ancestor", claimed, commit).returncode == 0

    def patch(self, before: str, after: str) -> bytes:
        return self._git.output("diff-tree", "-r", *PATCH_FLAGS, before, after, "--")

    def are_alike(self, tree: str, other: str, ignoring: Collection[str]) -> bool:
        """Whether the trees have the same files, but for some paths. "" is like no tree."""
        words = ("diff-tree", "-r", "-z", "--name-only", "--no-renames", "--ignore-submodules=none", tree, other, "--")
        return bool(tree) and set(self._git.names(*words)).issubset(ignoring)

    def applied(self, patch: bytes, commit: str) -> str:
        """The tree that the patch makes of the commit, or "" unless each hunk fits at the very lines that it names."""
        self._git.output("read-tree", commit)
        done = self._git.attempt("apply", "--cached", "--verbose", "--whitespace=nowarn", input=patch)
        if done.returncode or b"\nHunk #" in done.stderr:  # Git reports only the hunks that it had to move.
            return ""
        return self._git.line("write-tree", "--missing-ok")

    def commit(self, tree: str, parent: str) -> str:
        return self._git.line("commit-tree", "--no-gpg-sign", "-m", "reviewed", "-p", parent, tree)

    def merged(self, one: str, other: str) -> str:
        """The tree of their merge, or "" if they conflict."""
        require_version(_MERGE_TREE_VERSION, "checking a patch against a branch that has moved")
        return self._git.line("merge-tree", "--write-tree", "--no-messages", one, other, allow=_NO)


def _commit_id(checkout: str, revision: str) -> str:
    if id := commit_id(Git(checkout, env=NO_FETCHING), revision):
        return id
    raise UsageError(f'"{revision}" is no commit of {checkout}; give a branch, a tag or a commit', "bad_revision")


def brings(
    history: History, patch: bytes, claimed_base: str, commit: str, into: str, ignoring: Collection[str] = ()
) -> bool:
    """Whether the patch is what one commit would bring to another, but for the paths in `ignoring`."""
    forks = history.forks(into, commit)
    if len(forks) == 1:
        before, after = forks[0], commit
    else:  # With several merge bases, no one of them shows all that a merge would change.
        before, after = into, history.merged(into, commit) if forks else ""
    brought = history.patch(before, after) if after else b""
    if not brought:
        return False
    if brought == patch:  # The usual case, which needs no index.
        return True
    if history.are_alike(history.applied(patch, before), after, ignoring):
        return True
    # The branch may have caught up with `into` since. Only a base from that history counts: the sender could have made
    # any other, with files under names that make the change look harmless.
    if claimed_base == before or not history.is_ancestor(claimed_base, before):
        return False
    reviewed = history.applied(patch, claimed_base)
    caught_up = reviewed and history.merged(before, history.commit(reviewed, claimed_base))
    return history.are_alike(caught_up, after, ignoring)


def patch_covers(patch_path: str, base: str, checkout: str, commit: str, into: str) -> bool:
    """Whether a patch, said to be made on the commit `base`, is exactly what `commit` would bring to `into`.

    Both are revisions of the repository whose top is `checkout`. If the commit has merged `into` or been rebased on it
    since, the patch still covers it as long as Git, with no conflict, makes the same files of the two. False for a
    commit that brings nothing. Raises AmqError if the check cannot be made.
    """
    commit, into = _commit_id(checkout, commit), _commit_id(checkout, into)
    try:
        patch = Path(patch_path).read_bytes()
        with scratch_folder() as scratch:
            return brings(History(checkout, scratch, is_sha256=len(commit) == 64), patch, base, commit, into)
    except OSError as error:
        raise io_failure("the patch cannot be checked", error, "the repository") from None
