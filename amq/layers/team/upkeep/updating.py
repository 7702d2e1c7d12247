"""Move a worktree that has no work of its own to the main checkout's HEAD."""

from __future__ import annotations

import os
from typing import NamedTuple

from amq import layer
from amq.layers.team import changes, paths, submodules
from amq.layers.team.branches.repository import Repository
from amq.layers.team.upkeep import commits, own_work
from amq.layers.team.upkeep.own_work import OwnWork
from amq.layers.team.upkeep.record import WorktreeRecord
from amq.layers.team.worktrees import Worktree


class Update(NamedTuple):
    """How a worktree stands after a launch. `held_by` says why it has not moved, as in "it has a detached HEAD"."""

    has_moved: bool = False
    behind: int = 0
    held_by: str = ""
    has_own_work: bool = False


def _arriving(tree: Worktree, old: str, new: str) -> dict[str, str]:
    """The blob of each path that the move makes a file, and that is none yet."""
    changed = changes.between(layer.Git(tree.path), old, new)
    return {name: change.new.id for name, change in changed.items() if change.new.is_file and not change.old.is_file}


def _is_occupied(path: str) -> bool:
    """By a file, or by a submodule, into which Git would not look. Links and other folders are Git's to judge."""
    return os.path.realpath(path) == path and (os.path.isfile(path) or os.path.lexists(f"{path}/.git"))


def _move(repository: Repository, tree: Worktree, old: str) -> str:
    """Returns what was in the way, or ""."""
    git, arriving = layer.Git(tree.path), _arriving(tree, old, repository.head)
    tracked = {name.lower() for name in git.names("ls-files", "-z")}  # A disk may ignore a change of letter case.
    there = [name for name in arriving if _is_occupied(f"{os.path.realpath(tree.path)}/{name}")]
    there = [name for name in there if name.lower() not in tracked or os.path.isdir(f"{tree.path}/{name}")]
    different = [name for name in there if not own_work.is_content(tree.path, name, arriving[name])]
    if others := own_work.without_copies(tree, different):
        return f"that would overwrite its {paths.some_of(others)}; move that aside"
    for name in there:  # Such as amq's copy of a host's settings, once the person has committed the original.
        layer.remove_file(f"{tree.path}/{name}")
    commits.keep(tree, [old])
    try:
        flags = ("--quiet", "--no-overwrite-ignore", "--no-recurse-submodules")
        git.output("checkout", *flags, "-B", tree.branch, repository.head, "--")
    except layer.GitError as error:
        return f"Git says: {error.said or error}"
    record = WorktreeRecord.read(tree)
    record.base = repository.head
    record.write(tree)
    for problem in submodules.fill(repository.top, tree.path, also_filled=True):
        layer.warn(f"in {tree.path}, {problem}")
    return ""


def update(repository: Repository, tree: Worktree) -> Update:
    """For a sound worktree whose launched agent is not running."""
    work = OwnWork.of(repository, tree)
    if work.reasons:
        return Update(False, work.behind, f"it has {' and '.join(work.reasons)}", has_own_work=True)
    if not repository.head or work.head == repository.head:
        return Update()
    if repository.unfinished:
        return Update(False, work.behind, f"your checkout has an unfinished {repository.unfinished}")
    if names := own_work.programs_in(tree):
        return Update(False, work.behind, f"it is in use by {', '.join(names)}")
    if obstacle := _move(repository, tree, work.head):
        return Update(False, work.behind, obstacle)
    return Update(has_moved=True)
