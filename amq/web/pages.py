"""The routes: parse a request, call the overview, render a template."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlencode

import anyio
import jinja2
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from amq import clock, codec, layers, message
from amq.errors import AmqError, NotFoundError, UsageError, describe
from amq.layer import Queue
from amq.ops import searching
from amq.ops.overview import PAGE, Overview
from amq.web import markup

_HERE = Path(__file__).parent
_MAX_FORM = 3 * message.MAX_SIZE + 4096  # A form spells a byte with up to three.
_MOST = 2000
_NOTICES = {
    "sent": "Sent.",
    "retried": "It is back in the inbox.",
} | layers.declared("NOTICES")


class Form(dict[str, str]):
    def __missing__(self, key: str) -> str:
        return ""

    def number(self, key: str, default: int) -> int:
        return min(int(self[key]), _MOST) if self[key].isdecimal() and len(self[key]) < 10 else default

    def limit(self) -> int:
        return self.number("limit", PAGE) or PAGE


def _url(path: str, **query: object) -> str:
    return f"{path}?{urlencode({key: value for key, value in query.items() if value}, errors='replace')}".rstrip("?")


async def _read_form(request: Request) -> Form:
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if len(data) > _MAX_FORM:
            raise message.too_large()
    if data.count(b"&") > 20:
        raise UsageError("that is not one of amq's forms")
    return Form(parse_qsl(data.decode(errors="replace")))


class Pages:
    def __init__(self, overview: Overview, stopping: Callable[[], bool]) -> None:
        self.overview, self._stopping = overview, stopping
        self._queue = layers.queue_of(overview.root)
        # A layer's templates are named by their place below `layers`.
        loader = jinja2.FileSystemLoader([_HERE / "templates", Path(layers.__file__).parent])
        self._templates = jinja2.Environment(loader=loader, autoescape=True)
        self._templates.filters |= {name: getattr(markup, name) for name in ("body", "diff", "age", "ago", "graph")}
        self._templates.filters |= {"span": clock.span, "author": message.author}
        self._templates.globals |= {
            "url": _url,
            "project": self._queue.project or Path(self._queue.project_dir).name,
            "most": _MOST,
        }

    def _render(self, view: str, form: Form, status: int = 200, **values: object) -> Response:
        common = {"view": view, "form": form, "limit": form.limit(), "notice": _NOTICES.get(form["done"])}
        html = self._templates.get_template(f"{view}.html").render(common | values, needs=self._needs())
        return HTMLResponse(codec.well_formed(html), status)

    def _needs(self) -> int:
        try:
            return int(self.overview.needs() + len(layers.needs_you(self.overview.root)))
        except (AmqError, OSError):
            return 0  # The page is then an error that says why.

    def _sections(self, view: str) -> list[dict[str, object]]:
        """What the layers add to a page. A broken layer is one line of it, and not its end."""
        found = []
        for sections in layers.offered("sections"):
            if view in sections:
                templates, look = sections[view]
                try:
                    found.append(templates | {"facts": look(self._queue)})
                except AmqError as error:
                    found.append(templates | {"facts": {"problem": str(error)}})
        return found

    def _traffic(self, form: Form) -> Response:
        return self._render("traffic", form, mail=self.overview.traffic(form.limit()), agents=self.overview.agents())

    def _agents(self, form: Form) -> Response:
        found, circles = self.overview.waits()
        return self._render("agents", form, agents=self.overview.agents(), waits=found, circles=circles)

    def _threads(self, form: Form) -> Response:
        found = searching.threads(self.overview.root, searching.Criteria(), form.limit(), all_sessions=True)
        return self._render("threads", form, threads=[thread.row() for thread in found])

    def _thread(self, form: Form) -> Response:
        if not (items := self.overview.thread(form["session"], form["id"], form.limit())):
            raise NotFoundError("there is no such thread; it may have been archived")
        return self._render("thread", form, items=items)

    def _search(self, form: Form) -> Response:
        hits = []
        if form["q"].strip():
            query = searching.query(self.overview.root, form["q"])
            hits = searching.search(self.overview.root, query, searching.Criteria(), form.limit(), all_sessions=True)
        return self._render("search", form, hits=[hit.row() for hit in hits])

    def _needs_you(self, form: Form) -> Response:
        warnings: list[str] = []
        mail = self.overview.mail_for_user(form.limit(), warnings.append)
        dead = self.overview.dead_letters(form.limit(), warnings.append)
        sections = self._sections("needs")
        return self._render("needs", form, mail=mail, dead=dead, sections=sections, warnings=warnings[:10])

    def _record(self, form: Form) -> Response:
        return self._render("record", form, sections=self._sections("record"))

    def _compose(self, form: Form, problem: str = "") -> Response:
        return self._render("compose", form, 400 if problem else 200, agents=self.overview.agents(), problem=problem)

    def _attachment(self, form: Form) -> Response:
        name, size, chunks = self.overview.attachment(form["session"], form["handle"], form["id"], form.number("n", 0))
        headers = {
            "content-disposition": f"attachment; filename*=UTF-8''{quote(name, '')}",
            "content-length": str(size),
        }
        return StreamingResponse(chunks, headers=headers, media_type="application/octet-stream")

    def _send(self, form: Form) -> Response:
        text, thread = form["body"].replace("\r\n", "\n"), form["thread"]  # Browsers send CRLF.
        try:
            if not text.strip():
                raise UsageError("the message is empty; write something")
            if form["reply"]:
                self.overview.reply(form["session"], form["reply"], text)
            else:
                thread = self.overview.send(form["session"], form["to"], form["subject"], text)
        except AmqError as error:
            return self._compose(form, describe(error, spell=lambda _: ""))  # With the draft, which must not be lost.
        return RedirectResponse(_url("/thread", session=form["session"], id=thread, done="sent"), 303)

    def _mark_read(self, form: Form) -> Response:
        self.overview.mark_read(form["session"], form["id"])
        return RedirectResponse("/needs", 303)

    def _retry(self, form: Form) -> Response:
        self.overview.retry(form["session"], form["handle"], form["name"])
        return RedirectResponse("/needs?done=retried", 303)

    def _of_a_layer(self, action: Callable[[Queue, Form], str]) -> Callable[[Form], Response]:
        return lambda form: RedirectResponse(_url("/needs", done=action(self._queue, form)), 303)

    async def _events(self, _: Request) -> Response:
        async def changes() -> AsyncIterator[str]:
            last, told = "", 0.0
            while not self._stopping():
                # Ages and leases move on without any file changing.
                if (now := await run_in_threadpool(self.overview.version)) != last or time.monotonic() > told + 15:
                    last, told = now, time.monotonic()
                    yield f"data: {now}\n\n"
                await anyio.sleep(0.4)

        return StreamingResponse(changes(), media_type="text/event-stream")

    def _endpoint(self, page: Callable[[Form], Response]) -> Callable[[Request], Awaitable[Response]]:
        async def respond(request: Request) -> Response:
            try:
                form = await _read_form(request) if request.method == "POST" else Form(request.query_params)
                return await run_in_threadpool(page, form)
            except (AmqError, OSError) as error:
                status = 404 if isinstance(error, NotFoundError) else 400 if isinstance(error, UsageError) else 409
                return await run_in_threadpool(self._render, "problem", Form(), status, problem=describe(error))

        return respond

    def app(self) -> Starlette:
        looking = {"": self._traffic, "needs": self._needs_you, "agents": self._agents, "record": self._record}
        looking |= {"threads": self._threads, "thread": self._thread, "search": self._search}
        looking |= {"compose": self._compose, "attachment": self._attachment}
        acting: dict[str, Callable[[Form], Response]] = {
            "send": self._send,
            "read": self._mark_read,
            "retry": self._retry,
        }
        for actions in layers.offered("actions"):
            acting |= {path: self._of_a_layer(action) for path, action in actions.items()}
        routes = [Route(f"/{path}", self._endpoint(page)) for path, page in looking.items()]
        routes += [Route(f"/{path}", self._endpoint(page), methods=["POST"]) for path, page in acting.items()]
        static = Mount("/static", StaticFiles(directory=_HERE / "static"))
        return Starlette(routes=[*routes, Route("/events", self._events), static])
