"""The worktrees of a Git repository. They are read from its files, since running git costs more than a command."""

from __future__ import annotations

import os

from amq.base import fs


def _line(path: str) -> str:
    return os.fsdecode(fs.read(path, 8192)).strip()


def git_dir(top: str) -> str:
    """The Git directory with this checkout's own index, or ""."""
    if os.path.isdir(f"{top}/.git"):
        return f"{top}/.git"
    try:
        kind, _, place = _line(f"{top}/.git").partition(":")
    except (OSError, ValueError):
        return ""
    return os.path.join(top, place.strip()) if kind == "gitdir" else ""


def common_dir(top: str) -> str:
    """The Git directory that a checkout shares with the others of its repository, or ""."""
    if not (own := git_dir(top)):
        return ""
    try:
        shared = _line(f"{own}/commondir") if fs.exists(f"{own}/commondir") else "."  # A submodule has none.
        return os.path.realpath(os.path.join(own, shared))
    except (OSError, ValueError):
        return ""


def lists(top: str) -> bool:
    """Whether the checkout is a linked worktree that its repository knows. Any `.git` file can claim to be one."""
    own, common = os.path.realpath(git_dir(top) or top), common_dir(top)
    if os.path.dirname(own) != f"{common}/worktrees":
        return False
    try:
        return os.path.samefile(os.path.dirname(os.path.join(own, _line(f"{own}/gitdir"))), top)
    except (OSError, ValueError):
        return False


def main(top: str) -> str:
    """From a linked worktree, the top of the main checkout. "" if this is that, or the repository is bare."""
    if not os.path.isfile(f"{top}/.git"):
        return ""
    directory, name = os.path.split(common_dir(top))
    return directory if name == ".git" else ""


def is_on_branch(top: str, branch: str) -> bool:
    """False also where that cannot be read, as when the repository keeps its refs in a reftable."""
    try:
        return _line(f"{git_dir(top)}/HEAD") == f"ref: refs/heads/{branch}"
    except (OSError, ValueError):
        return False


def others(top: str) -> list[str]:
    """The tops of the repository's other checkouts, with the main one first."""
    if not (common := common_dir(top)):
        return []
    tops = [os.path.dirname(common)]
    linked = sorted(os.listdir(f"{common}/worktrees")) if os.access(f"{common}/worktrees", os.R_OK) else []
    for name in linked:
        try:
            link = os.path.join(common, "worktrees", name, _line(f"{common}/worktrees/{name}/gitdir"))
            tops.append(os.path.dirname(os.path.realpath(link)))
        except (OSError, ValueError):
            continue  # A half-removed worktree, which `git worktree prune` would drop.
    return [other for other in tops if common_dir(other) == common and not os.path.samefile(other, top)]
