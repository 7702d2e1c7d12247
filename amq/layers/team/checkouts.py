"""Say where an agent's work is, and what of it is not committed, for whoever takes it over."""

from __future__ import annotations

import os
from collections.abc import Iterator

from amq import layer
from amq.layers.team import paths, worktrees

_MOST_NAMED = 10
_SUBMODULE = "160000 "


def _uncommitted(checkout: str, common: str) -> Iterator[str]:
    """Git is kept out of nested repositories, whose settings an agent can write, and which can name programs to run."""
    git = layer.Git(checkout)
    words = ["status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=dirty"]
    yield from (entry[3:] for entry in git.names(*words))
    for entry in git.names("ls-files", "-z", "--stage"):
        name = entry.partition("\t")[2]
        if not (entry.startswith(_SUBMODULE) and os.path.lexists(f"{checkout}/{name}/.git")):
            continue
        git_dir = worktrees.git_dir_of(f"{checkout}/{name}")
        if git_dir and paths.is_within(git_dir, common) and not os.path.islink(f"{checkout}/{name}"):
            yield from (f"{name}/{inner}" for inner in _uncommitted(f"{checkout}/{name}", common))
        else:
            yield f"{name}/ (a repository of its own, not looked into)"


def describe(checkout: str, project: str) -> str:
    """Empty if the project is outside Git. Git runs only in the project's own repository."""
    try:
        if not (common := worktrees.common_dir(project)):
            return ""
        if not (paths.same(checkout, project) or worktrees.belongs_to(checkout, common)):
            return f"{checkout}, which is no worktree of this repository, so amq has not looked into it."
        top = layer.Git(checkout).line("rev-parse", "--show-toplevel")
        git = layer.Git(top)
        branch = git.line("branch", "--show-current")
        commit = git.line("log", "-1", "--encoding=UTF-8", "--format=%h %s", allow=(128,))[:100]  # There may be none.
        files = [name if name.isprintable() else ascii(name) for name in _uncommitted(top, common)]
    except layer.GitError as error:
        return f"{checkout}. amq cannot tell what is not committed there: {error}."
    changes = ", ".join(files[:_MOST_NAMED]) or "nothing"
    if len(files) > _MOST_NAMED:
        changes += f" and {len(files) - _MOST_NAMED} more"
    place = f"{checkout}, on {f'the branch {branch}' if branch else 'no branch'}, at {commit or 'no commit'}"
    return f"{place}. Not committed there: {changes}."
