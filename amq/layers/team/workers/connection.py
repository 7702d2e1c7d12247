"""An ACP agent's process, with one session. Each call returns when it is done, or when the job must end."""

from __future__ import annotations

import asyncio
import logging
import re
import time
from collections.abc import Coroutine, Mapping
from contextlib import ExitStack, suppress
from typing import Any, TypeVar, cast

import acp
from acp import schema

import amq
from amq import layer
from amq.layers.team import processes
from amq.layers.team.workers import children, jobs, quota
from amq.layers.team.workers.jobs import Job
from amq.layers.team.workers.turn import Turn, refusal

T = TypeVar("T")
_TICK = 0.1
_TO_START = 120.0
_TO_END = 3.0  # For an agent to save its conversation.
_LONGEST_LINE = 12 << 20  # One message of the protocol. Parsing it takes several times its size.
_MOST_UNHEARD = 1 << 20
_LOGIN_NEEDED = acp.RequestError.auth_required().code
_NOT_FOUND = acp.RequestError.resource_not_found().code
_KEY_LOGIN = re.compile(r"api.?key|\bkey\b", re.IGNORECASE)  # The protocol has no field that marks a login by key.
# What the package may raise when an agent refuses, ends or talks nonsense.
_FAULTS = (acp.RequestError, ConnectionError, ValueError)

logging.getLogger("acp").setLevel(logging.CRITICAL)  # It logs a traceback for each unknown notification.


class DidNotStart(jobs.CannotStart):
    """The agent was run, but opened no session."""


class _Streams(asyncio.subprocess.SubprocessStreamProtocol):
    """The agent's pipes. The ACP package would keep whatever comes in memory, so at a limit its stdout is cut off.

    `excess` then says what the agent did.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(1 << 16, loop)
        self._line_length = 0
        self._unheard = 0  # Bytes that the agent has written since it last read all of its input.
        self.excess = ""

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        if fd == 1:
            assert isinstance(data, bytes)
            self.excess = self.excess or self._excess_in(data)
            if self.excess:
                return
        super().pipe_data_received(fd, data)

    def _excess_in(self, data: bytes) -> str:
        _, newline, rest = data.rpartition(b"\n")
        self._line_length = len(rest) if newline else self._line_length + len(data)
        if self._line_length > _LONGEST_LINE:
            return f"the agent wrote a line of more than {_LONGEST_LINE >> 20} MiB"
        # A response waits in the buffer only while the pipe is full, and its request stays in memory until then.
        is_not_reading = self.stdin and self.stdin.transport.get_write_buffer_size()
        self._unheard = self._unheard + len(data) if is_not_reading else 0
        if self._unheard > _MOST_UNHEARD:
            return "the agent keeps writing, and does not read what it is sent"
        return ""


class _Client:
    """Outside a turn, as when a loaded session is replayed, nothing is heeded and nothing is allowed."""

    turn: Turn | None = None
    is_cancelled = False
    failure: jobs.Failed | None = None  # The ACP package drops whatever a handler raises, so it is kept here.

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        if self.turn and not self.failure:
            try:
                self.turn.update(update)
            except jobs.Failed as failure:
                self.failure = failure

    async def request_permission(
        self, session_id: str, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **_: Any
    ) -> acp.RequestPermissionResponse:
        if self.is_cancelled:
            return acp.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        option = self.turn.decide(tool_call, options) if self.turn else refusal(options)
        if option is None:
            raise acp.RequestError.invalid_params({"details": "this is not allowed, and no option refuses it"})
        return acp.RequestPermissionResponse(outcome=schema.AllowedOutcome(outcome="selected", option_id=option))


def _words_of(error: acp.RequestError) -> str:
    return f"{error} {error.data or ''}".strip()


class Connection:
    """It has an event loop of its own, which runs only during a call. Close it whatever happens."""

    def __init__(
        self, adapter: layer.acp.Adapter, env: Mapping[str, str], options: layer.acp.StartOptions, directory: str
    ) -> None:
        self._adapter, self._options, self._directory = adapter, options, directory
        self._argv, self._mark = [*adapter.argv, *options.flags], children.new_mark()
        self._env = {**env, **options.variables, children.MARK: self._mark}
        self._loop = asyncio.new_event_loop()
        self._while_it_runs = ExitStack()
        self._client, self._errors = _Client(), jobs.Tail()
        self._process: asyncio.subprocess.Process | None = None
        self._streams = _Streams(self._loop)
        self._is_loading = False  # An earlier conversation.
        self.session = ""
        self.can_load = False

    def _do(self, job: Job, step: Coroutine[Any, Any, T], seconds: float = float("inf")) -> T:
        task, deadline = self._loop.create_task(step), time.monotonic() + seconds
        self._last_step = task
        while not self._loop.run_until_complete(asyncio.wait([task], timeout=_TICK))[0]:
            job.check()
            self._check_limits()
            if time.monotonic() > deadline:
                raise ConnectionError(f"it gave no answer in {seconds:g} s")
            if self._process and self._process.returncode is not None:  # A child may hold its output open.
                raise ConnectionError
        self._check_limits()
        return task.result()

    def _check_limits(self) -> None:
        """What an agent writes must not fill the worker's memory."""
        if self._client.failure:
            raise self._client.failure
        if self._streams.excess:
            raise jobs.Failed(self._streams.excess)

    def _explain(self, job: Job, error: Exception) -> jobs.Failed:
        """Why a call failed. For want of a login, which no job could do without, it raises CannotStart instead."""
        if isinstance(error, acp.RequestError):
            if error.code == _LOGIN_NEEDED:
                raise jobs.CannotStart(f'"{self._argv[0]}" needs a login ({error}); log in to its host, then try again')
            cause = _words_of(error)[:900]
            speaks_of_quota = quota.is_spoken_of(" ".join(cause.split()))
        else:
            self._loop.run_until_complete(asyncio.sleep(_TICK))  # For its last words, and its exit status.
            status = self._process and self._process.returncode
            cause = str(error)[:200] if status is None else f"it ended with status {status}"
            speaks_of_quota = quota.is_spoken_of(self.stderr)
        return jobs.Failed(cause, str(job.output.tail), self.stderr, speaks_of_quota=speaks_of_quota)

    @property
    def stderr(self) -> str:
        """The end of what the agent has written there."""
        return str(self._errors)

    async def _keep_errors(self, stderr: asyncio.StreamReader) -> None:
        while data := await stderr.read(1 << 16):
            self._errors.write(data)

    async def _start(self) -> None:
        pipe = asyncio.subprocess.PIPE
        inherited = self._while_it_runs.enter_context(processes.mark_file(children.MARK, self._mark))
        try:
            transport, _ = await self._loop.subprocess_exec(
                lambda: self._streams,
                *self._argv,
                cwd=self._directory,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                env=self._env,
                start_new_session=True,
                pass_fds=[inherited],
            )
        except OSError as error:
            raise children.cannot_start(self._argv[0], error) from None
        self._process = process = asyncio.subprocess.Process(transport, self._streams, self._loop)
        assert process.stderr
        self._keeping_errors = asyncio.create_task(self._keep_errors(process.stderr))
        self._agent = acp.connect_to_agent(cast(acp.Client, self._client), process.stdin, process.stdout)

    def _servers(self) -> list[schema.HttpMcpServer]:
        if not (endpoint := self._options.server):
            return []
        header = schema.HttpHeader(name="Authorization", value=f"Bearer {endpoint.token}")
        return [schema.HttpMcpServer(type="http", name=layer.acp.SERVER, url=endpoint.url, headers=[header])]

    async def _is_forgotten(self, session: str, error: acp.RequestError) -> bool:
        """Hosts forget old conversations. After any other error in loading one, it may be there at the next try."""
        if error.code == _NOT_FOUND or any(words in _words_of(error) for words in self._adapter.forgotten):
            return True
        if not self._adapter.has_one_load_error:
            return False
        cursor = None
        while True:
            page = await self._agent.list_sessions(self._directory, cursor)
            if any(listed.session_id == session for listed in page.sessions):
                return False
            if not (cursor := page.next_cursor):
                return True

    async def _enter_session(self, earlier: str) -> str:
        place: dict[str, Any] = {"cwd": self._directory, "mcp_servers": self._servers(), **self._options.meta}
        if earlier and self.can_load:
            self._is_loading = True
            try:
                await self._agent.load_session(session_id=earlier, **place)
                return earlier
            except acp.RequestError as error:
                if error.code == _LOGIN_NEEDED or not await self._is_forgotten(earlier, error):
                    raise
            self._is_loading = False
        return (await self._agent.new_session(**place)).session_id

    def _key_login(self, hello: acp.InitializeResponse) -> str:
        """The id of a way to log in that needs nobody, or "". The others open a browser or want a terminal."""
        offered = hello.auth_methods or []
        if self._adapter.host:  # Gemini CLI would delete its stored login on being told to use another.
            usable = [method for variable, method in self._adapter.key_logins.items() if self._env.get(variable)]
        else:
            usable = [method.id for method in offered if _KEY_LOGIN.search(f"{method.id} {method.name}")]
        return next((method.id for method in offered if method.id in usable), "")

    async def _log_in(self, method: str) -> None:
        try:
            await self._agent.authenticate(method_id=method)
        except acp.RequestError as error:
            raise acp.RequestError(_LOGIN_NEEDED, _words_of(error)) from None

    async def _open(self, earlier: str) -> None:
        ours = schema.Implementation(name="amq", version=amq.__version__)
        hello = await self._agent.initialize(acp.PROTOCOL_VERSION, client_info=ours)
        if hello.protocol_version != acp.PROTOCOL_VERSION:
            raise jobs.CannotStart(
                f'"{self._argv[0]}" speaks version {hello.protocol_version} of the Agent Client Protocol, and amq '
                f"version {acp.PROTOCOL_VERSION}; use a release of the agent that has that one, or update amq"
            )
        self.can_load = bool(hello.agent_capabilities and hello.agent_capabilities.load_session)
        try:
            self.session = await self._enter_session(earlier)
        except acp.RequestError as error:
            # Only when the agent asks for it, since a login by key would replace the one that it has stored.
            if error.code != _LOGIN_NEEDED or not (method := self._key_login(hello)):
                raise
            await self._log_in(method)
            self.session = await self._enter_session(earlier)
        if self._options.mode:
            await self._agent.set_session_mode(self.session, self._options.mode)
        if self._options.title:
            await self._agent.set_session_title(self.session, self._options.title)

    def open(self, job: Job, earlier: str) -> None:
        """Start the agent, in the `earlier` session if it still has that."""
        self._loop.run_until_complete(self._start())
        try:
            self._do(job, self._open(earlier), _TO_START)
        except _FAULTS as error:
            failure = self._explain(job, error)
            if failure.speaks_of_quota:
                raise failure from None
            if self._is_loading:  # Other threads may do well.
                step = "to start afresh, send the message in another --thread"
                cause = f"the agent could not load this thread's conversation ({failure.cause}); {step}"
                raise failure.because(cause) from None
            step = "check that it speaks the Agent Client Protocol and is set up"
            raise DidNotStart(f'"{self._argv[0]}" did not start ({failure}); {step}') from None

    def is_running(self) -> bool:
        """For one that has been kept. Whatever it has sent since its last turn is dropped."""
        self._loop.run_until_complete(asyncio.sleep(_TICK))
        return self._process is not None and self._process.returncode is None

    def prompt(self, job: Job, turn: Turn, words: str) -> str:
        """Returns why the turn has stopped."""
        self._client.turn = turn
        try:
            answer = self._do(job, self._agent.prompt(self.session, [schema.TextContentBlock(type="text", text=words)]))
        except jobs.Failed as error:
            raise jobs.Failed(error.cause, str(job.output.tail), self.stderr) from None
        except _FAULTS as error:
            raise self._explain(job, error) from None
        self._client.turn = None
        return answer.stop_reason

    async def _take_leave(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin
        if self._client.turn:
            self._client.turn, self._client.is_cancelled = None, True
            await self._agent.cancel(self.session)
        process.stdin.close()
        await process.wait()

    async def _end(self, process: asyncio.subprocess.Process) -> None:
        family = processes.families([process.pid]) if process.returncode is None else set()
        with suppress(ConnectionError, TimeoutError):  # An agent that does not end when asked is killed next.
            await asyncio.wait_for(self._take_leave(process), _TO_END)
        children.end(process.pid, self._mark, family)
        with suppress(ConnectionError, TimeoutError):  # It is dead, so its pipes may be broken.
            await asyncio.wait_for(asyncio.gather(self._agent.close(), process.wait()), _TO_END)
        # With the last step, which may have failed since it was given up: asyncio would print that.
        for task in (left := {*asyncio.all_tasks(), self._last_step} - {asyncio.current_task()}):
            task.cancel()
        await asyncio.gather(*left, return_exceptions=True)

    def close(self) -> None:
        if self._process:
            self._loop.run_until_complete(self._end(self._process))
        self._while_it_runs.close()
        self._loop.close()
