"""Lets in only the person who was given this run's URL, from this server's own pages.

A URL is seen on the browser's command line, so its token works once. And a browser sends a cookie to every port of a
host, so the pages lie below a secret path, to which the cookie is bound.
"""

from __future__ import annotations

import secrets
from collections.abc import Callable

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HOW_TO_GET_IN = (
    "Open the last URL that `amq ui` has printed; each works once. If you were writing, Back has your text.\n"
)
_TOKEN_IS_USED = (
    "This URL has been used, or is from an earlier run. Open the last one that `amq ui` has printed.\n"
    "If it is from this run and you have not opened it before, someone else has: end `amq ui`, and start it again.\n"
)
# A browser withholds the cookie when it has come from another site, but sends it after a click on this page.
_NO_COOKIE = """<!doctype html><html lang="en"><title>amq</title>
<p><a href="">Go on to amq</a>. If that leads back here, open the last URL that <code>amq ui</code> has printed.
"""
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    # Keeps the secret path from other ports too. With no-referrer, browsers send `Origin: null` with our own forms.
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


def _secret() -> str:
    return secrets.token_urlsafe(24)


def _matches(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())


class Guard:
    """`offer` gets a new URL each time that one has been used."""

    def __init__(self, app: ASGIApp, port: int, offer: Callable[[str], None]) -> None:
        self._app, self._port, self._offer = app, port, offer
        self._hosts = {name if port == 80 else f"{name}:{port}" for name in ("127.0.0.1", "localhost")}
        self._token, self._prefix = _secret(), f"/{_secret()}"
        # With a name that can be guessed, a server on another port could set a cookie that hides ours.
        self._cookie_name, self._cookie = f"amq-{secrets.token_hex(8)}", _secret()

    @property
    def url(self) -> str:
        """The one that has not been used yet."""
        return f"http://127.0.0.1:{self._port}/?token={self._token}"

    def _exchange(self, request: Request) -> Response:
        """Trade a token for the secret path and its cookie.

        Nothing is awaited here, so of two requests with one token only the first gets in.
        """
        if request.method != "GET" or "token" not in request.query_params:
            return PlainTextResponse(_HOW_TO_GET_IN, 401)
        if not _matches(request.query_params["token"], self._token):
            return PlainTextResponse(_TOKEN_IS_USED, 401)
        self._token = _secret()
        self._offer(self.url)
        cookie = f"{self._cookie_name}={self._cookie}; HttpOnly; SameSite=Strict; Path={self._prefix}/"
        return RedirectResponse(f"{self._prefix}/", 303, {"set-cookie": cookie})

    def _app_for(self, request: Request) -> ASGIApp:
        """The pages, or else a response that refuses the request or exchanges its token."""
        host, reading = request.headers.get("host"), request.method in ("GET", "HEAD")
        origin = request.headers.get("origin", f"http://{host}" if reading else "")
        if host not in self._hosts or origin != f"http://{host}":
            return PlainTextResponse("This request did not come from amq's own page.\n", 403)
        if not _matches(request.scope["path"][: len(self._prefix) + 1], f"{self._prefix}/"):
            return self._exchange(request)
        if not _matches(request.cookies.get(self._cookie_name, ""), self._cookie):
            return HTMLResponse(_NO_COOKIE, 401)
        return self._app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await self._app_for(Request(scope))({**scope, "root_path": self._prefix}, receive, with_headers)
