"""The mark in the environment of all that is started for one agent, by which `stop` finds it."""

from __future__ import annotations

import os
from dataclasses import dataclass

from amq.layers.team import paths

VARIABLE = "AMQ_SEAT"


@dataclass(frozen=True)
class Mark:
    """It names the agent's root twice: `place` outlasts the root's deletion, and `inode` its renaming.

    The agents that amq 1.1.0 launched have no `inode`.
    """

    handle: str
    place: str
    inode: str

    @classmethod
    def of(cls, root: str, handle: str) -> Mark:
        return cls(handle, paths.digest(root), str(os.stat(root).st_ino))

    @classmethod
    def parse(cls, value: str) -> Mark:
        handle, _, root = value.partition("@")
        place, _, inode = root.partition("-")
        return cls(handle, place, inode)

    def __str__(self) -> str:
        return f"{self.handle}@{self.place}-{self.inode}"
