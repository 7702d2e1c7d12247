"""How a layer declares an MCP tool, and what the tool is told about its call."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from amq.hosts.attachable import Attachable
from amq.layer.queue import Queue
from amq.toolkit.hints import Hints
from amq.toolkit.room import ROOM
from amq.toolkit.turn import Turn

Tool: TypeAlias = tuple[Callable[..., Any], Hints]


class ToolCall:
    """One call of a layer's MCP tool.

    `me` is the agent's handle, and `queue` its root. `room` is how many bytes of JSON a host shows of a result's rows.
    """

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._readable = Attachable(turn.root, turn.host, turn.host_pid)
        self.me: str = turn.mailbox.me
        self.queue: Queue = Queue._of(turn.root)
        self.room: int = ROOM

    def warn(self, problem: str) -> None:
        """Add a warning to the result."""
        self._turn.root.ctx.warn(problem)

    def fit(self, rows: list[Any], command: str, room: int | None = None) -> list[Any]:
        """The rows that fit in `room` bytes. If any is left out, a warning says that `amq COMMAND` lists them all."""
        return self._turn.fit(rows, command, self.room if room is None else room)

    def why_denied(self, path: str) -> str:
        """Why the settings of the agent's host keep it from reading this absolute path, or "".

        Tools run outside the host's sandbox, so ask before you tell the agent anything about a file.
        """
        return self._readable.rules.why_denied(path)


def tool(
    function: Callable[..., Any], *, read_only: bool = False, destructive: bool = False, open_world: bool = False
) -> Tool:
    """Make an MCP tool of a function that takes a `ToolCall` and then the tool's arguments, and returns a TypedDict.

    The name, description and schemas come from the function. Hosts go by the three hints when they decide whether to
    ask the person first: it changes nothing, it can end what others rely on, or it can reach other machines.
    """

    @functools.wraps(function)
    def with_tool_call(turn: Turn, /, **arguments: Any) -> Any:
        return function(ToolCall(turn), **arguments)

    return with_tool_call, Hints(read_only, destructive, open_world)
