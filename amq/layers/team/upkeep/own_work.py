"""What an agent's worktree has of its own, and so what moving or deleting it must not lose."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from amq import layer
from amq.layers.team import paths, submodules
from amq.layers.team.branches import uncommitted
from amq.layers.team.branches.merging import trial_merges
from amq.layers.team.branches.repository import Repository
from amq.layers.team.upkeep.record import WorktreeRecord
from amq.layers.team.worktrees import Worktree

_SHELLS = ("sh", "ash", "bash", "csh", "dash", "fish", "ksh", "nu", "tcsh", "zsh")


def is_content(checkout: str, name: str, blob: str) -> bool:
    """Whether a path is a plain file with exactly this blob's bytes."""
    path = f"{checkout}/{name}"
    if os.path.islink(path) or not os.path.isfile(path):
        return False
    return layer.Git(checkout).line("hash-object", "--no-filters", "--", name) == blob


def note_copies(tree: Worktree, files: Sequence[str]) -> None:
    """Remember the settings files that amq has just made there. Git cannot always be told to ignore them."""
    top, record = os.path.realpath(tree.path), WorktreeRecord.read(tree)
    if made := [os.path.relpath(file, top) for file in files if os.path.isfile(file)]:
        blobs = layer.Git(top).line("hash-object", "--no-filters", "--", *made).split()
        record.copies |= dict(zip(made, blobs, strict=True))
        record.write(tree)


def without_copies(tree: Worktree, names: Sequence[str]) -> list[str]:
    """Leave out the files that are still just as amq made them."""
    copies = WorktreeRecord.read(tree).copies
    return [name for name in names if not (name in copies and is_content(tree.path, name, copies[name]))]


def _unseen_by_status(checkout: str) -> Iterator[str]:
    """Edits that `assume-unchanged` or `skip-worktree` hide, and files in the folder of an empty submodule."""
    for entry in layer.Git(checkout).names("ls-files", "-z", "--stage", "-v"):
        facts, _, name = entry.partition("\t")
        tag, mode, blob, _ = facts.split()
        path = f"{checkout}/{name}"
        if mode != submodules.MODE:
            if (tag.islower() or tag == "S") and os.path.lexists(path) and not is_content(checkout, name, blob):
                yield name
        elif submodules.is_checked_out_by_git(checkout, name):
            yield from (f"{name}/{inner}" for inner in _unseen_by_status(path))
        elif os.path.isdir(path) and os.listdir(path):
            yield f"{name}/"


def _is_merged(repository: Repository, commit: str) -> bool:
    if not repository.distance(commit)[0]:
        return True
    fork = repository.fork_point(commit)
    # Commits that undo each other would merge into anything without a change, though nobody has landed them.
    if not fork or not repository.git.output("diff-tree", fork, commit):
        return False
    with trial_merges(repository) as merges:
        return merges.has_landed(commit)


def _own_commits(repository: Repository, tree: Worktree, commit: str) -> int:
    """It has none if it is where amq put it, though the person may have left or rewritten that branch since."""
    if not commit or commit == WorktreeRecord.read(tree).base or _is_merged(repository, commit):
        return 0
    return repository.distance(commit)[0]


def programs_in(tree: Worktree) -> list[str]:
    """The names of the programs that work there, such as an agent that was started by hand. Shells do not count."""
    inside, names = f"{os.path.realpath(tree.path)}/", set()
    for each in layer.process.running():
        is_idle = each.pid == os.getpid() or each.name.lstrip("-") in _SHELLS or each.name.startswith("tmux")
        if not is_idle and f"{layer.process.directory(each.pid)}/".startswith(inside):
            names.add(each.name)
    return sorted(names)


class OwnWork(NamedTuple):
    """`head` is the commit that is checked out, or the branch's if the worktree is missing.

    `reasons` are phrases such as "1 commit of its own". With none, the worktree is clean, merged and on its branch.
    """

    head: str
    behind: int
    reasons: list[str]

    @classmethod
    def of(cls, repository: Repository, tree: Worktree) -> OwnWork:
        """For a worktree that is sound or missing."""
        agent = repository.branch_of(tree.handle, tree.session)
        if not agent:
            return cls("", 0, [])
        reasons = []
        if count := _own_commits(repository, tree, agent.head):
            reasons.append(f"{layer.plural(count, 'commit')} of its own")
        if agent.path and tree.has_files():
            names = sorted({*uncommitted.paths_in(tree.path, repository.common), *_unseen_by_status(tree.path)})
            if names := without_copies(tree, names):
                reasons.append(f"uncommitted work in {paths.some_of(names)}")
        if agent.unfinished:
            reasons.append(f"an unfinished {agent.unfinished}")
        elif agent.branch != tree.branch:
            reasons.append(f"the branch {agent.branch} checked out" if agent.branch else "a detached HEAD")
        return cls(agent.head, repository.distance(agent.head)[1] if agent.head else 0, reasons)
