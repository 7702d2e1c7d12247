"""Which window a Codex thread belongs to, and which thread a window shows.

Codex's windows are clients of one daemon, which runs every thread's hooks, servers and commands with the environment
of the terminal that started it, and tells them of no window. But each window serves its threads an MCP server,
`codex_tui`, on a loopback port, and the daemon says which port a thread uses. Whoever listens there is its window.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from websockets.exceptions import WebSocketException
from websockets.sync.client import ClientConnection, unix_connect

import amq
from amq.base import process
from amq.base.errors import AmqError
from amq.hosts.identity import AgentRecord
from amq.queue import config
from amq.queue.context import own_variables

if TYPE_CHECKING:
    from amq.base.codec import Json

_PATIENCE = 5


class DaemonRefused(AmqError):
    """The daemon is there, but would not do it."""


@dataclass(frozen=True)
class Thread:
    id: str
    port: int  # Its window's; 0 if it has none.
    shown_at: float  # When a window last opened it or began a turn in it.


def home_of(pid: int) -> str:
    return process.environment(pid).get("CODEX_HOME") or os.path.expanduser("~/.codex")


def _opened_at(home: str, thread: str) -> float:
    """Codex makes this lock anew whenever a window starts or resumes the thread."""
    try:
        return os.stat(f"{home}/thread-writer-locks/{thread}.lock").st_mtime
    except OSError:
        return 0  # No window has it open.


class Daemon:
    """A connection to the daemon's app-server protocol. See `connect`."""

    def __init__(self, socket: ClientConnection, home: str) -> None:
        self._socket, self._home = socket, home
        self._calls = 0
        self._has_news = False
        client = {"name": "amq", "version": amq.__version__}
        self._call("initialize", clientInfo=client, capabilities={"experimentalApi": True})
        socket.send(json.dumps({"method": "initialized"}))

    def _receive(self, timeout: float) -> Json:
        message: Json = json.loads(self._socket.recv(timeout))
        self._has_news |= message.get("method") in ("thread/started", "thread/closed", "thread/status/changed")
        return message

    def _call(self, method: str, **params: object) -> Any:
        self._calls += 1
        self._socket.send(json.dumps({"id": self._calls, "method": method, "params": params}))
        while (answer := self._receive(_PATIENCE)).get("id") != self._calls or "method" in answer:
            pass
        if "error" in answer:
            raise DaemonRefused(f"Codex's daemon refused {method}: {answer['error'].get('message')}")
        return answer["result"]

    def wait_for_news(self, timeout: float) -> None:
        """Return when a thread has come, gone or changed, or after so many quiet seconds."""
        with suppress(TimeoutError):  # Nothing has happened.
            while not self._has_news:
                self._receive(timeout)
        self._has_news = False

    def port_of(self, thread: str) -> int:
        servers = self._call("mcpServerStatus/list", threadId=thread, serverName="codex_tui", detail="toolsAndAuthOnly")
        origins = [server.get("httpOrigin") for server in servers["data"] if server["name"] == "codex_tui"]
        return (urlsplit(origins[0]).port or 0) if origins and origins[0] else 0

    def threads_in(self, directory: str) -> list[Thread]:
        """The conversations that windows have opened there, without subagents and Codex's own helpers."""
        threads = []
        for id in self._call("thread/loaded/list")["data"]:
            with suppress(DaemonRefused):  # It has just been closed.
                facts = self._call("thread/read", threadId=id)["thread"]
                if config.same_dir(facts["cwd"], directory) and not (facts["ephemeral"] or facts.get("parentThreadId")):
                    shown_at = max(facts.get("recencyAt") or 0, _opened_at(self._home, id))
                    threads.append(Thread(id, self.port_of(id), shown_at))
        return threads

    def is_idle(self, thread: str) -> bool:
        return bool(self._call("thread/read", threadId=thread)["thread"]["status"]["type"] != "active")

    def is_at_work(self, thread: str) -> bool:
        """In a turn, and waiting for neither an approval nor an answer."""
        status = self._call("thread/read", threadId=thread)["thread"]["status"]
        return status["type"] == "active" and not status.get("activeFlags")

    def begin_turn(self, thread: str, words: str) -> None:
        """It leaves the window's draft alone. Queueing would not do: Esc pauses a thread's queue."""
        self._call("turn/start", threadId=thread, input=[{"type": "text", "text": words}])


@contextmanager
def connect(daemon_pid: int) -> Iterator[Daemon]:
    """Any failure of the connection, inside the block too, is an AmqError."""
    home = home_of(daemon_pid)
    path = os.path.realpath(f"{home}/app-server-control/app-server-control.sock")  # The link's own may be too long.
    try:
        with unix_connect(path, compression=None, open_timeout=_PATIENCE, close_timeout=1, max_size=None) as socket:
            yield Daemon(socket, home)
    except (OSError, WebSocketException, LookupError, ValueError) as error:
        raise AmqError(f"Codex's daemon cannot be asked ({error}); start Codex with `amq start codex`") from None


def windows_by_port() -> dict[int, process.Process]:
    """Codex's processes, by the ports that they listen on."""
    candidates = (each for each in process.running() if each.name.startswith("codex"))
    return {port: window for window in candidates for port in process.listening_ports(window.pid)}


def agent_in(daemon_pid: int, window: process.Process | None) -> AgentRecord:
    agent = AgentRecord("codex", window.pid, window.started) if window else AgentRecord("codex", 0, 0)
    agent.in_daemon = True
    agent.daemon_variables = own_variables(process.environment(daemon_pid))
    agent.terminal_variables = own_variables(process.environment(window.pid)) if window else {}
    return agent


def agent_of(daemon_pid: int, thread: str, ended: list[AgentRecord]) -> AgentRecord:
    """The agent in the thread's window, else the last that had it. With neither, as in an editor, its pid is 0."""
    with connect(daemon_pid) as daemon:
        window = windows_by_port().get(daemon.port_of(thread))
    if ended and not window:
        return max(ended, key=lambda agent: agent.started)
    return agent_in(daemon_pid, window)


def has_left(pid: int, thread: str) -> bool:
    """Whether a Codex that runs without the daemon has gone on to another thread, as it does on /clear."""
    home = home_of(pid)
    if not process.find(pid):
        return True
    paths = [path for path in process.open_files(pid) if "/thread-writer-locks/" in path]
    held = [os.path.basename(path).removesuffix(".lock") for path in paths]
    opened_by_window = [id for id in held if os.path.exists(f"{home}/tui-thread-reference-capabilities/{id}")]
    return max(opened_by_window, key=lambda id: _opened_at(home, id), default=thread) != thread
