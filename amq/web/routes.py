"""From a request to a page or an action, and from a failure to its answer."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

import anyio
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from amq.base import codec
from amq.base.errors import AmqError, NotFoundError, UsageError, describe
from amq.search.tree_view import TreeView
from amq.web import forms
from amq.web.actions import NOTICES, Actions
from amq.web.forms import Form
from amq.web.pages import Pages

_Endpoint = Callable[[Request], Awaitable[Response]]
_REST_FACTOR = 400  # After looking for changes, the server rests this many times as long as that took.
_SHORTEST_REST, _LONGEST_REST = 0.4, 2.0  # Seconds.


def _is_from_our_script(request: Request) -> bool:
    """The page's script asks for JSON, so that it can stay on its page and keep the draft. Plain forms get HTML."""
    return request.headers.get("accept") == "application/json"


def _status_of(error: AmqError | OSError) -> int:
    if isinstance(error, NotFoundError):
        return 404
    return 400 if isinstance(error, UsageError) else 409


class Routes:
    def __init__(self, view: TreeView, stopping: Callable[[], bool]) -> None:
        self._view, self._stopping, self._pages = view, stopping, Pages(view)

    def _failure(self, request: Request, form: Form, error: AmqError | OSError) -> Response:
        status = _status_of(error)
        words = codec.well_formed(describe(error, spell=lambda _: ""))
        if _is_from_our_script(request):
            return JSONResponse({"problem": words}, status)
        try:
            if request.url.path.endswith("/send"):
                return self._pages.compose(form, words)
            if request.url.path.endswith("/unblock") and form["handle"]:
                return self._pages.peek(form, words, status)
        except (AmqError, OSError):
            pass  # The form that has failed cannot be shown either. The first error is the one to tell.
        return self._pages.problem(status, words)

    def _endpoint(self, answer: Callable[[Request, Form], Response]) -> _Endpoint:
        async def respond(request: Request) -> Response:
            form = Form()
            try:
                async with forms.read(request) as form:
                    return await run_in_threadpool(answer, request, form)
            except (AmqError, OSError) as error:
                return await run_in_threadpool(self._failure, request, form, error)

        return respond

    def _looking(self, page: Callable[[Form], Response]) -> _Endpoint:
        return self._endpoint(lambda _, form: page(form))

    def _acting(self, action: Callable[[Form], str]) -> _Endpoint:
        def act(request: Request, form: Form) -> Response:
            try:
                location = action(form)
            finally:
                self._pages.forget()
            if _is_from_our_script(request):
                return JSONResponse({"location": location, "notice": NOTICES.get(location.rpartition("done=")[2], "")})
            return RedirectResponse(location, 303)

        return self._endpoint(act)

    def _version_and_rest(self) -> tuple[str, float]:
        """The version, and how long to rest so that looking takes a small share of a core."""
        began, version = time.thread_time(), self._view.version()
        return version, min(max(_SHORTEST_REST, _REST_FACTOR * (time.thread_time() - began)), _LONGEST_REST)

    async def _events(self, _: Request) -> Response:
        """A server-sent event whenever the open page should load itself again."""

        async def changes() -> AsyncIterator[str]:
            last_version, last_told = "", 0.0
            while not self._stopping():
                version, rest = await run_in_threadpool(self._version_and_rest)
                # Ages and leases move on, and agents die, without any file changing.
                is_due = time.monotonic() > last_told + min(max(5, 2 * _REST_FACTOR * self._pages.board_cost), 30)
                if version != last_version or is_due or self._pages.is_catching_up:
                    last_version, last_told = version, time.monotonic()
                    yield f"data: {version}\n\n"
                await anyio.sleep(_SHORTEST_REST if self._pages.is_catching_up else rest)

        return StreamingResponse(changes(), media_type="text/event-stream")

    def app(self) -> Starlette:
        routes = [Route(f"/{path}", self._looking(page)) for path, page in self._pages.by_path().items()]
        acting = Actions(self._view, self._pages.board).by_path()
        routes += [Route(f"/{path}", self._acting(action), methods=["POST"]) for path, action in acting.items()]
        static = Mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
        return Starlette(routes=[*routes, Route("/events", self._events), static])
