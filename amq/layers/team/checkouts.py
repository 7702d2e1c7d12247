"""Say where an agent's work is, and what of it is not committed, for whoever takes it over."""

from __future__ import annotations

import os

from amq import layer
from amq.layers.team import paths, submodules, worktrees
from amq.layers.team.branches import uncommitted

_MOST_NAMED = 10


def _shown(checkout: str, name: str) -> str:
    shown = name if name.isprintable() else ascii(name)
    if os.path.lexists(f"{checkout}/{name}/.git") and not submodules.is_checked_out_by_git(checkout, name):
        return f"{shown.removesuffix('/')}/ (a repository of its own, not looked into)"
    return shown


def describe(checkout: str, project: str) -> str:
    """Empty if the project is outside Git. Git runs only in the project's own repository."""
    try:
        if not (common := worktrees.common_dir(project)):
            return ""
        if not (paths.same(checkout, project) or worktrees.belongs_to(checkout, common)):
            return f"{checkout}, which is no worktree of this repository, so amq has not looked into it."
        top = worktrees.top_of(checkout)
        git = layer.Git(top)
        branch = git.line("branch", "--show-current")
        commit = git.line("log", "-1", "--encoding=UTF-8", "--format=%h %s", allow=(128,))[:100]  # There may be none.
        files = [_shown(top, name) for name in uncommitted.paths_in(top, common)]
    except layer.GitError as error:
        return f"{checkout}. amq cannot tell what is not committed there: {error}."
    changes = layer.first_few(files, _MOST_NAMED) or "nothing"
    place = f"{checkout}, on {f'the branch {branch}' if branch else 'no branch'}, at {commit or 'no commit'}"
    return f"{place}. Not committed there: {changes}."
