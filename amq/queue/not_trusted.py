"""The refusal to follow a file that came with a clone. `trust` decides on it, and only then is this loaded."""

from __future__ import annotations

import os

from amq.base.errors import AmqError


class NotTrusted(AmqError):
    """A tracked `file` leads out of its repository, to `target`: as the root, or as the peer of that name."""

    code = "action_required"
    exit_status = 6

    def __init__(self, repository: str, file: str, target: str, peer: str | None = None) -> None:
        self.repository = repository  # The Git directory, so that one answer serves all its worktrees.
        self.file = file
        self.target = os.path.realpath(target)
        self.peer = peer
        effect = "puts the queue at" if peer is None else f'links the project "{peer}", at'
        self.finding = f"{file} came with the repository, and {effect} {self.target}, outside it"
        super().__init__(f"{self.finding}; if that is right, the person runs `amq trust` there, in their own terminal")
