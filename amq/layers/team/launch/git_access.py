"""What of the repository an agent's sandbox must be able to write, for the agent to commit in its worktree."""

from __future__ import annotations

import os

from amq.layers.team import worktrees
from amq.layers.team.worktrees import Worktree

# In a worktree's Git directory, these say which settings Git obeys. Settings name programs, which would then run
# outside the sandbox.
_DECIDE_SETTINGS = ("commondir", "gitdir", "config.worktree", "modules")


def for_commits(tree: Worktree) -> dict[str, bool]:
    """Whether each path is to be writable. One that lies in another outranks it. Empty if there can be no such list."""
    common = worktrees.common_dir(tree.project)
    if not (tree.is_sound() and tree.git_dir()) or os.path.isdir(f"{common}/reftable"):  # That holds every branch.
        return {}
    branches = [f"{common}/{refs}/{os.path.dirname(tree.branch)}" for refs in ("refs/heads", "logs/refs/heads")]
    for folder in branches:
        os.makedirs(folder, exist_ok=True)  # `git gc` deletes it.
    git_dir = tree.git_dir()
    writable = [git_dir, f"{common}/objects", *branches]
    read_only = [
        f"{common}/objects/info",
        f"{common}/objects/pack",
        *(f"{git_dir}/{name}" for name in _DECIDE_SETTINGS),
    ]
    return dict.fromkeys(writable, True) | dict.fromkeys(read_only, False)
