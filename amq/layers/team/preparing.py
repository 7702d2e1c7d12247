"""Give a worktree what Git leaves out of it: submodules, ignored files, and what the plan's `prepare` makes."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Sequence

import amq
from amq import layer
from amq.layers.team import included_files, programs, submodules, worktrees

TIMEOUT = 15 * 60.0


class PrepareFailed(amq.AmqError):
    code = "prepare_failed"

    def __init__(self, prepare: Sequence[str], failure: programs.Failure) -> None:
        super().__init__(f"`{shlex.join(prepare)}` {failure.cause}")
        self.failure = failure


def make_ready(
    queue: layer.Queue,
    project: str,
    checkout: str,
    prepare: Sequence[str],
    warn: Callable[[str], object],
    timeout: float = TIMEOUT,
) -> None:
    """Add what the worktree at `checkout` lacks, and run `prepare` in the project's place there, if it is not empty.

    `prepare` must come from `consent.approved_commands`. `warn` gets a line for whatever could not be added.
    Raises PrepareFailed.
    """
    main = worktrees.top_of(project)
    for problem in submodules.fill(main, checkout):
        warn(problem)
    for problem in included_files.copy(main, checkout, queue.base):
        warn(problem)
    if not prepare:
        return
    directory = os.path.normpath(f"{checkout}/{worktrees.prefix_of(project)}")
    if failure := programs.run(prepare, directory, timeout):
        raise PrepareFailed(prepare, failure)
