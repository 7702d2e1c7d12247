"""What amq has done to one worktree. It is kept in the user's state folder, since it decides what runs there."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field

from amq import layer
from amq.layers.team import paths, records
from amq.layers.team.worktrees import Worktree


def _path(tree: Worktree) -> str:
    return f"{layer.state_path()}/worktrees/{paths.digest(tree.path, 32)}.json"


@dataclass
class WorktreeRecord:
    base: str = ""  # The person's commit at which amq last put the branch.
    hook_problem: str = ""  # Why the post-checkout hook has yet to succeed.
    prepared_by: list[str] = field(default_factory=list)  # The command that last succeeded.
    prepare_problem: str = ""
    copies: dict[str, str] = field(default_factory=dict)  # The blob of each settings file that amq has made there.

    @classmethod
    def read(cls, tree: Worktree) -> WorktreeRecord:
        """What is missing or damaged counts as never done."""
        stored, blank = records.load(_path(tree)), asdict(cls())
        return cls(**{key: stored[key] for key in blank if type(stored.get(key)) is type(blank[key])})

    def write(self, tree: Worktree) -> None:
        layer.write_file(_path(tree), json.dumps({"path": tree.path, **asdict(self)}, indent=2).encode() + b"\n")


def forget(tree: Worktree) -> None:
    layer.remove_file(_path(tree))
