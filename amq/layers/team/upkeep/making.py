"""Make an agent's worktree, and run the repository's post-checkout hook there as `git worktree add` would."""

from __future__ import annotations

import os

import amq
from amq import layer
from amq.layers.team import ignoring, programs, worktrees
from amq.layers.team.upkeep import commits
from amq.layers.team.upkeep.record import WorktreeRecord
from amq.layers.team.worktrees import Worktree

_HOOK_TIMEOUT = 15 * 60.0


def make(tree: Worktree) -> bool:
    """Make it sound. True if it has been checked out anew, and so has yet to run the hook."""
    is_new = not (tree.has_files() or tree.obstacle())
    if is_new and tree.git_dir():
        _save_from_deleted(tree)
    had_branch = tree.has_branch()
    if is_new:
        base = WorktreeRecord.read(tree).base if had_branch else ""
        WorktreeRecord(base, hook_problem="has not run").write(tree)
    tree.make()
    if is_new and not had_branch:
        WorktreeRecord(layer.Git(tree.path).line("rev-parse", "HEAD"), hook_problem="has not run").write(tree)
    ignoring.hide_folder(tree.project)
    return is_new


def _save_from_deleted(tree: Worktree) -> None:
    """A worktree that was deleted by hand has left its Git directory, which a new one replaces."""
    if names := commits.unshared_submodules(tree, worktrees.top_of(tree.project)):
        problem = f"{tree.git_dir()}/modules has commits of {', '.join(names)} that exist nowhere else"
        raise amq.AmqError(f"{problem}; move that folder aside, and amq makes a new worktree")
    commits.keep(tree, commits.all_visited(tree))


def run_hook(tree: Worktree) -> None:
    """The hook is the main checkout's. Git would report its failure as a failure to make the worktree."""
    hook = layer.Git(tree.project, hooks=True).line("rev-parse", "--git-path", "hooks/post-checkout")
    hook, record = os.path.join(tree.project, hook), WorktreeRecord.read(tree)
    record.hook_problem = ""
    if os.access(hook, os.X_OK):
        head = layer.Git(tree.path).line("rev-parse", "HEAD")
        # Through the shell, since Git also runs a hook that has no #! line.
        argv = ["/bin/sh", "-c", '"$0" "$@"', hook, "0" * len(head), head, "1"]
        if failure := programs.run(argv, tree.path, _HOOK_TIMEOUT):
            record.hook_problem = failure.in_one_line()
    record.write(tree)


def hook_warning(tree: Worktree) -> str:
    """What to say for as long as the hook has not succeeded, or ""."""
    if not (problem := WorktreeRecord.read(tree).hook_problem):
        return ""
    step = "mend the hook; `amq launch` runs it again while the worktree has no work of its own"
    return f"{tree.path} is there, but the post-checkout hook {problem}; {step}"
