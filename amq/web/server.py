"""Listen on loopback, and serve until stopped."""

from __future__ import annotations

import logging
import os
import socket
import zlib
from collections.abc import Callable

import uvicorn

from amq import layers
from amq.alerts import standby
from amq.base.errors import AmqError
from amq.queue.roots import Root
from amq.search.tree_view import TreeView
from amq.web.guard import Guard
from amq.web.routes import Routes


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """After this, uvicorn raises the signal again that has stopped it, so nothing else may get to run."""
        await super().shutdown(sockets)
        for stop in layers.offered("page_stopping"):
            stop()


def _bind(listener: socket.socket, port: int, queue: str) -> None:
    """For 0, the queue's usual port if that is free: a browser keeps drafts by port."""
    try:
        listener.bind(("127.0.0.1", port or 20_000 + zlib.crc32(os.fsencode(queue)) % 10_000))
    except OSError:
        listener.bind(("127.0.0.1", port))


def serve(root: Root, port: int, announce: Callable[[str], None], offer: Callable[[str], None]) -> None:
    """`announce` gets the URL once connections to it succeed. Each works once, and `offer` then gets the next."""
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # The answer says what is wrong.
    app = Routes(TreeView(root, layers.watched()), lambda: server.should_exit).app()
    # asyncio turns Nagle's delay off only for sockets whose protocol is named.
    with socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP) as listener:
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            _bind(listener, port, root.base)
            listener.listen()
        except OSError as error:
            raise AmqError(f"port {port} cannot be used ({error.strerror}); --port 0 picks a free one") from None
        guarded = Guard(app, listener.getsockname()[1], offer)
        config = uvicorn.Config(
            guarded, lifespan="off", ws="none", log_level="error", proxy_headers=False, timeout_graceful_shutdown=3
        )
        server: uvicorn.Server = _Server(config)
        announce(guarded.url)
        with standby.beside(root.base):
            server.run([listener])
