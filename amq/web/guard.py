"""Lets in only the person who has this run's token, from this server's own pages."""

from __future__ import annotations

import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_WAY_IN = "Open the whole URL that `amq ui` printed; each run has a new one. If you were writing, Back has your text.\n"
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",  # With no-referrer, browsers send `Origin: null` with our own forms.
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


class Guard:
    def __init__(self, app: ASGIApp, port: int, token: str) -> None:
        self._app, self._token = app, token
        self._hosts = {name if port == 80 else f"{name}:{port}" for name in ("127.0.0.1", "localhost")}
        self._cookie = f"amq-{port}"  # Browsers share cookies among ports.

    def _is_token(self, given: str) -> bool:
        return secrets.compare_digest(given.encode(errors="replace"), self._token.encode())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, app = Request(scope), self._app
        host, reading = request.headers.get("host"), request.method in ("GET", "HEAD")
        origin = request.headers.get("origin", f"http://{host}" if reading else "")
        arriving = self._is_token(request.query_params.get("token", ""))
        if host not in self._hosts or origin != f"http://{host}":
            app, arriving = PlainTextResponse("This request did not come from amq's own page.\n", 403), False
        elif not (arriving or self._is_token(request.cookies.get(self._cookie, ""))):
            app = PlainTextResponse(_WAY_IN, 401)

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                (headers := MutableHeaders(scope=message)).update(_HEADERS)
                if arriving:
                    headers["set-cookie"] = f"{self._cookie}={self._token}; HttpOnly; SameSite=Strict; Path=/"
            await send(message)

        await app(scope, receive, with_headers)
