"""Compare queues, and the paths of files, between the worktrees of one repository."""

from __future__ import annotations

import os

from amq.queue import worktrees
from amq.queue.config import ancestors, same_dir
from amq.queue.context import Context, is_git_top
from amq.queue.roots import own_queue


def rival_queues(ctx: Context, base: str) -> list[str]:
    """If the queue is this repository's, the different ones that its other worktrees have."""
    places = [ctx, *map(ctx.in_checkout, worktrees.others(ctx.git_top))] if ctx.git_top else []
    queues = list(filter(None, map(own_queue, places)))
    rivals = [queue for queue in queues if not same_dir(queue, base)]
    return list(dict.fromkeys(rivals)) if len(rivals) < len(queues) else []


def below(directory: str, path: str) -> str | None:
    """An absolute path relative to a directory, however each is spelled and in whichever worktree. None if outside."""
    path = os.path.normpath(path)
    existing = next(filter(os.path.isdir, ancestors(path)))
    spellings = [path, os.path.realpath(existing) + path[len(existing) :]]
    if twin := _in_the_checkout_of(directory, path):
        spellings.insert(0, twin)
    for spelling in spellings:
        for above in reversed(ancestors(spelling)):
            if same_dir(above, directory):
                return spelling[len(above) :].lstrip("/")
    return None


def _in_the_checkout_of(directory: str, path: str) -> str:
    """The same file in the directory's worktree or, if that is of another repository, in the main checkout."""
    top, wanted = (next(filter(is_git_top, ancestors(place)), "") for place in (path, directory))
    if not top or top == wanted:
        return ""
    if not wanted or worktrees.common_dir(wanted) != worktrees.common_dir(top):
        wanted = worktrees.main(top)
    return wanted + path[len(top) :] if wanted else ""
