"""Listen on loopback, and serve until stopped."""

from __future__ import annotations

import secrets
import socket
from collections.abc import Callable

import uvicorn

from amq import layers
from amq.errors import AmqError
from amq.ops.caller import Root
from amq.ops.overview import Overview
from amq.web.guard import Guard
from amq.web.pages import Pages


def serve(root: Root, port: int, announce: Callable[[str], None]) -> None:
    """`announce` gets the URL once connections to it succeed."""
    app = Pages(Overview(root, layers.watched()), lambda: server.should_exit).app()
    # asyncio turns Nagle's delay off only for sockets whose protocol is named.
    with socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP) as listener:
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(("127.0.0.1", port))
            listener.listen()
        except OSError as error:
            raise AmqError(f"port {port} cannot be used ({error.strerror}); --port 0 picks a free one") from None
        port, token = listener.getsockname()[1], secrets.token_urlsafe(24)
        guarded = Guard(app, port, token)
        config = uvicorn.Config(
            guarded, lifespan="off", ws="none", log_level="error", proxy_headers=False, timeout_graceful_shutdown=3
        )
        server: uvicorn.Server = uvicorn.Server(config)
        announce(f"http://127.0.0.1:{port}/?token={token}")
        server.run([listener])
