"""The commits that would go with a worktree's Git directory or its branch, and how they are kept."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from amq import layer
from amq.layers.team import submodules
from amq.layers.team.worktrees import NO_FETCHING, Worktree

KEPT = "refs/amq/kept"
_REAL_HISTORY = {"GIT_NO_REPLACE_OBJECTS": "1", **NO_FETCHING}


def _git_in(git_dir: str) -> layer.Git:
    """It works whether or not the files of that Git directory are checked out."""
    return layer.Git(git_dir, env={"GIT_DIR": git_dir, "GIT_WORK_TREE": git_dir, **_REAL_HISTORY})


def _lines(words: Sequence[str]) -> bytes:
    return "".join(f"{word}\n" for word in words).encode()


def _with_former(git: layer.Git, ref: str) -> list[str]:
    """The commit that a ref names, and those in its reflog."""
    if not (commit := git.line("rev-parse", "--quiet", "--verify", ref, allow=(1,))):
        return []
    return [commit, *git.line("rev-list", "--walk-reflogs", ref, "--").split()]


def only_on_branch(tree: Worktree, commits: Sequence[str]) -> list[str]:
    """The newest of these commits and their ancestors, if no ref but the worktree's branch leads to them."""
    git = layer.Git(tree.project, env=_REAL_HISTORY)
    others = ["--not", f"--exclude=refs/heads/{tree.branch}", "--glob=refs/*"]
    listed = git.output("rev-list", "--parents", "--stdin", *others, input=_lines(commits)).decode()
    families = [line.split() for line in listed.splitlines()]
    parents = {parent for family in families for parent in family[1:]}
    return [family[0] for family in families if family[0] not in parents]


def keep(tree: Worktree, commits: Sequence[str]) -> int:
    """Give a ref to those that have no other than the worktree's branch. Returns how many refs that took."""
    tips = only_on_branch(tree, commits)
    name = f"{KEPT}/{tree.session}/{tree.handle}"
    if tips:
        updates = _lines([f"update {name}/{tip[:12]} {tip}" for tip in tips])
        layer.Git(tree.project).output("update-ref", "--stdin", input=updates)
    return len(tips)


def all_visited(tree: Worktree) -> list[str]:
    """Each commit at which the worktree or its branch has been, such as a detached or an amended one."""
    commits = _with_former(layer.Git(tree.project), f"refs/heads/{tree.branch}")
    if git_dir := tree.git_dir():
        git = _git_in(git_dir)
        commits += _with_former(git, "HEAD")
        commits += git.line("for-each-ref", "--format=%(objectname)", "refs/worktree", "refs/bisect").split()
    return commits


def _submodule_repositories(git_dir: str) -> Iterator[str]:
    """At any depth, and also those that are no longer checked out."""
    for folder, subfolders, files in os.walk(f"{git_dir}/modules"):
        if "HEAD" in files and "objects" in subfolders:
            subfolders[:] = [name for name in subfolders if name == "modules"]
            yield folder


def _has_all(git_dir: str, commits: Sequence[str]) -> bool:
    if not os.path.isfile(f"{git_dir}/HEAD"):
        return False
    return b"missing" not in _git_in(git_dir).output("cat-file", "--batch-check", input=_lines(commits))


def unshared_submodules(tree: Worktree, main: str) -> list[str]:
    """The names of the submodules with a commit or a stash that neither their remote nor the main checkout has."""
    git_dir = tree.git_dir()
    repositories = list(_submodule_repositories(git_dir)) if git_dir else []
    originals = list(submodules.repositories(main)) if repositories else []
    names = []
    for repository in repositories:
        own = _git_in(repository).line("rev-list", "--all", "--reflog", "--not", "--remotes").split()
        if own and not any(_has_all(original, own) for original in originals):
            names.append(os.path.relpath(repository, f"{git_dir}/modules"))
    return names
