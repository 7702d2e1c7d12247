"""The stdio server: tools' schemas, a thread for each call, and a wire that tells when an answer is out."""

from __future__ import annotations

import collections
import contextvars
import inspect
import json
import logging
import math
import os
import signal
import sys
from collections.abc import AsyncIterator, Callable
from typing import Any, get_type_hints

import anyio
import pydantic
from mcp import types
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import ListenHandler

import amq
from amq import layers
from amq.base import codec
from amq.base.errors import AmqError, describe, describe_for_a_tool
from amq.mcp import arguments, tools
from amq.mcp.callers import Callers
from amq.mcp.listing import Listing
from amq.toolkit import output
from amq.toolkit.hints import Hints
from amq.toolkit.turn import Turn

_warnings: contextvars.ContextVar[list[str]] = contextvars.ContextVar("warnings")
_HOW_TO_BEGIN = "Call brief to see what is open. The last 8 characters of an id are enough."
# Tools that a model may expect, mostly because there is such a command.
_MEANT = {
    "diff": "attachment gives the patch of the message with that id",
    "read": "recv with an id gives one message",
    "inbox": "recv gives unread mail",
    "review": "ask with diff asks for a review, and reply with a verdict gives one",
    "nack": 'use ack with outcome="retry"',
}


class _Collector(logging.Handler):
    """Hands the library's warnings to the call that caused them."""

    def emit(self, record: logging.LogRecord) -> None:
        _warnings.get([]).append(record.getMessage()[:400])


def _compact(schema: Any) -> Any:
    """Without the titles that pydantic adds: an agent pays for every token of a schema."""
    if isinstance(schema, dict):
        if "" in schema.get("enum", ()):  # It means "left out", and Gemini's API is reported to refuse it.
            schema = schema | {"enum": [choice for choice in schema["enum"] if choice]}
            schema.pop("default", None)
        return {
            key: _compact(value) for key, value in schema.items() if not (key == "title" and isinstance(value, str))
        }
    return [_compact(item) for item in schema] if isinstance(schema, list) else schema


def _compact_input(schema: Any) -> Any:
    """Also without what goes without saying: a default that is empty, and bounds that no sensible call comes near."""
    schema = _compact(schema)
    del schema["additionalProperties"]
    for argument in schema["properties"].values():
        for key, obvious in (("default", ("", 0, [])), ("minimum", (0, 1)), ("maximum", (100, 86_400))):
            if argument.get(key) in obvious:
                del argument[key]
    return schema


class _Tool:
    def __init__(self, function: Callable[..., Any], does: Hints) -> None:
        self.function = function
        hints = get_type_hints(function, include_extras=True)
        parameters = list(inspect.signature(function).parameters.values())[1:]
        fields: dict[str, Any] = {
            p.name: (hints[p.name], ... if p.default is p.empty else p.default) for p in parameters
        }
        self.arguments = pydantic.create_model(function.__name__, __config__={"extra": "forbid"}, **fields)
        self.listing = types.Tool(
            name=function.__name__,
            description=" ".join((function.__doc__ or "").split()),
            input_schema=_compact_input(self.arguments.model_json_schema()),
            output_schema=_compact(pydantic.TypeAdapter(hints["return"]).json_schema()),
            annotations=types.ToolAnnotations(
                read_only_hint=does.read_only, destructive_hint=does.destructive, open_world_hint=does.open_world
            ),
        )

    def spell(self, option: str) -> str:
        """How an error's remedy names an option here: as this tool's argument, if it has one."""
        return option if option in self.arguments.model_fields else ""


def _first_few(warnings: list[str]) -> list[str]:
    return warnings if len(warnings) <= 4 else [*warnings[:3], f"and {len(warnings) - 3} more warnings"]


def _failure(words: str) -> types.CallToolResult:
    return types.CallToolResult(
        content=[types.TextContent(type="text", text=codec.well_formed(words[:4000]))], is_error=True
    )


def _all_tools() -> list[tuple[Callable[..., Any], Hints]]:
    offers = (*layers.offered("tools"), *layers.offered("tools_if_in_use"))
    return [*tools.ALL, *(tool for offer in offers for tool in offer)]


def _usable_tools() -> dict[str, _Tool]:
    """A tool that an outside layer has declared wrongly must not take the others with it, or replace one."""
    usable: dict[str, _Tool] = {}
    for function, does in _all_tools():
        try:
            if function.__name__ in usable:
                raise ValueError("there is a tool of that name already")
            usable[function.__name__] = _Tool(function, does)
        except Exception as error:
            if function.__module__.startswith("amq."):
                raise
            problem = f"the tool {function.__name__} of {function.__module__} is left out ({error!r:.200})"
            output.warn(f"{problem}; update or uninstall that layer's package")
    return usable


class _Service:
    """Answers the calls, and also stands in for the SDK's stdin and stdout.

    Mail that a call has taken counts as read only once its answer has been written. If the client cancels the call,
    even just after that, the mail becomes unread again.
    """

    def __init__(self, callers: Callers) -> None:
        self._callers = callers
        self._tools = _usable_tools()
        self.listing = Listing(callers.bases)
        self._names = {name for tool in self._tools.values() for name in tool.arguments.model_fields}
        # These three are by the id of the request.
        self._unanswered: dict[str, Turn] = {}
        self._answered: dict[str, Turn] = {}
        self._cancelled_ids: collections.deque[str] = collections.deque(maxlen=10_000)
        self._writing = anyio.Lock()
        self._threads = anyio.CapacityLimiter(1000)  # Waiting calls must not use up the threads that read and write.
        self._out = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # Anything else that prints must not reach the client.

    async def list_tools(self, context: Any, _: object) -> types.ListToolsResult:
        await anyio.to_thread.run_sync(self._callers.listed)
        left_out = await self.listing.left_out_for(context.session)
        return types.ListToolsResult(tools=[tool.listing for name, tool in self._tools.items() if name not in left_out])

    async def call_tool(self, context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        if not (tool := self._tools.get(params.name)):
            names = ", ".join(name for name in self._tools if name not in self.listing.left_out)
            step = _MEANT.get(params.name, f"the tools are {names}")
            return _failure(f"there is no tool {params.name}; {step}")
        warnings: list[str] = []
        async with self._writing:
            _warnings.set(warnings)  # By now the mail of every earlier answer has been filed.
        try:
            given = arguments.read(tool.arguments, params.arguments or {}, self._names, warnings.append)
            turn = await anyio.to_thread.run_sync(self._callers.turn, dict(params.meta or {}), limiter=self._threads)
        except pydantic.ValidationError as error:
            problems = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            taken = ", ".join(tool.arguments.model_fields)
            return _failure(f"{problems}. Correct the arguments ({taken}) and call {params.name} again.")
        except (AmqError, OSError) as error:
            return _failure(describe_for_a_tool(error, tool.spell))

        if self.listing.lacks_tools_of(turn.root.base):
            await self.listing.tell_of_a_change()

        def run() -> Any:
            try:
                return tool.function(turn, **given)
            finally:
                turn.finished()

        try:
            result = await anyio.to_thread.run_sync(run, abandon_on_cancel=True, limiter=self._threads)
        except BaseException as error:
            turn.cancel()
            if isinstance(error, AmqError | OSError):
                return _failure(describe_for_a_tool(error, tool.spell))
            raise
        # The SDK has yet to see the cancellation, and will answer. Only the taking of mail can be undone.
        if str(context.request_id) in self._cancelled_ids:
            self._cancelled_ids.remove(str(context.request_id))  # MCP forbids using an id again, but clients do.
            if turn.holds_mail():
                turn.cancel()
                return _failure("the call was cancelled, so the mail that it found stays unread")
        self._unanswered[str(context.request_id)] = turn
        words = codec.dumps(result | ({"warnings": _first_few(warnings)} if warnings else {}), indent=False).decode()
        return types.CallToolResult(
            content=[types.TextContent(type="text", text=words)],
            structured_content=json.loads(words, parse_float=_finite),
        )

    async def lines(self) -> AsyncIterator[str]:
        """The client's messages. The SDK ignores a cancellation that crosses its answer; we must not."""
        async for data in anyio.wrap_file(sys.stdin.buffer):
            line = data.decode(errors="replace")
            if (request := _cancelled_id(line)) is not None:
                if request not in self._cancelled_ids:
                    self._cancelled_ids.append(request)
                async with self._writing:
                    turn = self._unanswered.pop(request, None) or self._answered.pop(request, None)
                    if turn:
                        await anyio.to_thread.run_sync(_reporting_errors, turn.cancel)
            yield line

    async def write(self, line: str) -> None:
        async with self._writing:
            await anyio.to_thread.run_sync(self._write, line)

    def _write(self, line: str) -> None:
        self._out.write(line.encode())
        self._out.flush()
        answer = json.loads(line)
        if "method" in answer:  # A request or notification of the server's own.
            return
        request = str(answer.get("id"))
        turn = self._unanswered.pop(request, None)
        if turn is None:
            return
        had_mail = _reporting_errors(turn.written if "result" in answer else turn.cancel)
        if had_mail and not self._callers.cancels_finished_calls:
            self._answered[request] = turn
            if len(self._answered) > 100:
                del self._answered[next(iter(self._answered))]

    async def flush(self) -> None:
        """The SDK calls this, but `write` has flushed already."""


def _finite(digits: str) -> float | str:
    """A number too large for a float stays text, since JSON has no infinity."""
    number = float(digits)
    return number if math.isfinite(number) else digits


def _reporting_errors(step: Callable[[], Any]) -> Any:
    try:
        return step()
    except (AmqError, OSError) as error:
        print(f"amq: {describe(error)}", file=sys.stderr)  # The mail is held or unread, so it comes again.


def _cancelled_id(line: str) -> str | None:
    """The id of the request that this line cancels, if it is a cancellation."""
    try:
        note = json.loads(line) if "cancelled" in line else {}
        return str(note["params"]["requestId"]) if note.get("method") == "notifications/cancelled" else None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None  # The SDK gets the line too, and deals with one that is malformed.


def serve(callers: Callers) -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        # Python would wait for the thread that reads stdin. Mail that was not shown goes back as after any death.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    you = f" You are {handle}." if (handle := callers.start()) else ""

    async def main() -> None:
        service: Any = _Service(callers)
        server: Server[Any] = Server(
            "amq",
            version=amq.__version__,
            instructions=f"Mail between agents.{you} {_HOW_TO_BEGIN} {tools.WHOSE_MAIL}",
            on_list_tools=service.list_tools,
            on_call_tool=service.call_tool,
            on_subscriptions_listen=ListenHandler(service.listing.subscriptions),
        )
        options = server.create_initialization_options(NotificationOptions(tools_changed=True))
        async with stdio_server(service.lines(), service) as (incoming, outgoing), anyio.create_task_group() as tasks:
            tasks.start_soon(service.listing.watch)
            await server.run(incoming, outgoing, options)
            tasks.cancel_scope.cancel()

    logging.getLogger("amq").addHandler(_Collector())
    try:
        anyio.run(main)
    except* BrokenPipeError:
        pass  # The client has gone, and what it was not shown stays unread.


def serve_nothing() -> None:
    """For a host that starts this server from the project's settings, where its agent must leave mail alone."""

    async def no_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[])

    async def main() -> None:
        server: Server[Any] = Server("amq", version=amq.__version__, on_list_tools=no_tools)
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    anyio.run(main)
