"""Giving a project its queue, in steps that a command can show before it takes them."""

from __future__ import annotations

from amq.layer.commands import Call
from amq.queue.provision import Project


class ProjectSetup(Project):
    """What the project around a directory lacks of a queue. Each method gives steps, and changes nothing itself.

    `path` is the top of its Git worktree, or else the directory. `queue` is the queue's path, which the call's --root
    may choose, and `typed` is that path as `.amqrc` has it.
    """

    def __init__(self, call: Call, directory: str) -> None:
        super().__init__(call._caller.ctx.at(directory), call.given_root)
