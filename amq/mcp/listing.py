"""Which tools a client is shown, and telling it when that changes."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import anyio
from mcp.server.session import ServerSession
from mcp.server.subscriptions import InMemorySubscriptionBus, ToolsListChanged

from amq import layers

_LOOK_EVERY = 15  # Seconds. A layer is set up once, and each call looks too.


def _names(base: str = "") -> set[str]:
    return {function.__name__ for tools in layers.offered("tools_if_in_use", base) for function, _ in tools}


class Listing:
    """Leaves out the tools of layers that are not set up. They can still be called, and then say what is missing."""

    def __init__(self, bases: Callable[[], Iterable[str]]) -> None:
        self.subscriptions = InMemorySubscriptionBus()
        self._bases = bases
        self._optional = _names()
        self.left_out: set[str] = set()
        self._client: ServerSession | None = None  # Set once it has asked for the list.

    def _unusable(self) -> set[str]:
        return self._optional.difference(*map(_names, self._bases()))

    def lacks_tools_of(self, base: str) -> bool:
        """Whether a layer has been set up there since the client was last told. It is cheap enough for every call."""
        return bool(self.left_out and self.left_out & _names(base))

    async def left_out_for(self, client: ServerSession) -> set[str]:
        self.left_out = await anyio.to_thread.run_sync(self._unusable)
        self._client = client
        return self.left_out

    async def tell_of_a_change(self) -> None:
        if self._client is None or (unusable := await anyio.to_thread.run_sync(self._unusable)) == self.left_out:
            return
        self.left_out = unusable
        # Since MCP 2026-07-28 only a client that has subscribed is told. The SDK drops the way that does not apply.
        await self._client.send_tool_list_changed()
        await self.subscriptions.publish(ToolsListChanged())

    async def watch(self) -> None:
        while True:
            await anyio.sleep(_LOOK_EVERY)
            await self.tell_of_a_change()
