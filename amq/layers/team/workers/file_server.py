"""Offer a job's `Files` to its agent, as an MCP server on loopback.

It is not a program for the agent to start, since a confined Codex can start none.
"""

from __future__ import annotations

import functools
import logging
import secrets
import socket
import threading
from collections.abc import Callable

import uvicorn
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

import amq
from amq import layer
from amq.layers.team.workers.files import Files

_READ_ONLY = ToolAnnotations(read_only_hint=True, destructive_hint=False, open_world_hint=False)

# An agent that is ended hangs up in the middle of a request, which these would log with a traceback.
for _name in ("mcp", "uvicorn"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)


def _as_tool(method: Callable[..., str]) -> Callable[..., str]:
    @functools.wraps(method)
    def tool(**arguments: object) -> str:
        try:
            return method(**arguments).encode(errors="replace").decode()
        except (amq.AmqError, OSError, ValueError) as error:
            raise ToolError(str(error)) from None  # The model is shown the text of no other error.

    return tool


class FileServer:
    """It serves until it is closed, and only whoever has the token of its `endpoint`."""

    def __init__(self, files: Files) -> None:
        tools: MCPServer[None] = MCPServer(layer.acp.SERVER, version=amq.__version__, log_level="WARNING")
        for name in layer.acp.TOOLS:
            tools.add_tool(_as_tool(getattr(files, name)), annotations=_READ_ONLY, structured_output=False)
        self._app = tools.streamable_http_app(stateless_http=True, json_response=True)
        listener = socket.create_server(("127.0.0.1", 0))
        self.endpoint = layer.acp.Endpoint(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", secrets.token_hex(16))
        self.was_reached = False
        config = uvicorn.Config(self._admit, interface="asgi3", log_config=None, ws="none", timeout_graceful_shutdown=1)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            shown = dict(scope["headers"]).get(b"authorization", b"")
            if not secrets.compare_digest(shown, f"Bearer {self.endpoint.token}".encode()):
                return await Response(status_code=403)(scope, receive, send)
            self.was_reached = True
        await self._app(scope, receive, send)

    def close(self) -> None:
        self._server.should_exit = True
        self._thread.join()
