"""What `ask` returns."""

from __future__ import annotations

from collections.abc import Iterable

from amq.base.message import Message


class Replies(list[Message]):
    """A list of replies. After `diff`, `files` has the paths in the patch, and `left_out` those that it lacks.

    `uncommitted` then has those of the sender's files that are not committed.
    """

    def __init__(
        self,
        replies: Iterable[Message] = (),
        files: Iterable[str] = (),
        left_out: Iterable[str] = (),
        uncommitted: Iterable[str] = (),
    ) -> None:
        super().__init__(replies)
        self.files = list(files)
        self.left_out = list(left_out)
        self.uncommitted = list(uncommitted)
