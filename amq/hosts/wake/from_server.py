"""Wake an agent from its own MCP server, which runs beside it for as long as it lives."""

from __future__ import annotations

import json
import os
import socket
import termios
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from amq.base import fs, process
from amq.base.errors import AmqError
from amq.hosts import brake, catalog, notice, registration, state
from amq.hosts.identity import Agent
from amq.hosts.signs import NONE, Sign
from amq.hosts.wake.loop import Waker
from amq.hosts.wake.options import Options
from amq.hosts.wake.routes import Routes, TerminalRoutes
from amq.hosts.wake.state_watcher import StateWatcher
from amq.hosts.wake.tmux import Pane
from amq.mail.mailbox.inbox import Inbox
from amq.mail.receive.reader import Reader
from amq.queue import notifier, presence

if TYPE_CHECKING:
    from amq.hosts import codex_daemon

SWITCH = "AMQ_WAKE"  # 0 keeps the server from waking.
NO_TYPING = "no-typing"
_AGAIN = 2.0

# Enrols an agent for a conversation, and gives its inbox.
Opener = Callable[[Agent, str], Inbox]


def _in_background(work: Callable[[], None], is_wanted: Callable[[], bool]) -> threading.Thread:
    """Do the work, and again after a failure: the queue may come later, or another agent may give up the handle."""

    def run() -> None:
        while is_wanted():
            with suppress(AmqError, OSError):
                work()
            time.sleep(_AGAIN)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


def _is_switched_off(agent: Agent) -> bool:
    return "0" in (os.environ.get(SWITCH), process.environment(agent.pid).get(SWITCH))


def _by_own_route(inbox: Inbox, routes: Routes, is_wanted: Callable[[], bool]) -> None:
    with state.arm_rewake(inbox.mailbox_dir), Reader(inbox) as reader:
        Waker(reader, routes, Options()).run(is_wanted)


def be_present(open_inbox: Callable[[], Inbox]) -> None:
    """For a server whose client is no known host: the agent is there for as long as the server is."""
    _in_background(lambda: StateWatcher(open_inbox().mailbox_dir, None).keep(lambda: True), lambda: True)


def _look_out(agent: Agent, open_inbox: Opener, pane: Pane | None, ask_host: Callable[[], Sign] = lambda: NONE) -> None:
    def keep() -> None:
        StateWatcher(open_inbox(agent, "").mailbox_dir, pane, agent.pid, ask_host).keep(agent.is_alive, "idle")

    _in_background(keep, agent.is_alive)


def start(agent: Agent, open_inbox: Opener) -> None:
    """For a server that the agent's own process runs."""
    host = catalog.HOSTS[agent.host]
    _look_out(agent, open_inbox, Pane(Options(owner=agent.pid), process.environment(agent.pid)))
    if host.wakes_by == "rewake" or _is_switched_off(agent):
        return

    def wake() -> None:
        inbox = open_inbox(agent, "")
        if host.wakes_by == "socket" and os.environ.get(_QwenSocket.PATH):
            return _by_own_route(inbox, _QwenSocket(inbox), agent.is_alive)
        with fs.Lock(f"{inbox.mailbox_dir}/.wake.typing", file=True, wait=False), Reader(inbox) as reader:
            Waker(reader, _LastResort(inbox, agent), Options()).run(agent.is_alive)

    _in_background(wake, agent.is_alive)


class _LastResort(TerminalRoutes):
    """For a host without a route of its own. A launcher's waker has the same means or better, and comes first."""

    def __init__(self, inbox: Inbox, agent: Agent) -> None:
        variables = process.environment(agent.pid)  # The host's, since Codex does not pass those of tmux on.
        options = Options(inject_mode="none" if variables.get(SWITCH) == NO_TYPING else "auto", owner=agent.pid)
        super().__init__(inbox.mailbox_dir, options, Pane(options, variables))

    def host_will_tell(self, has_mail: bool) -> bool:
        return notifier.is_held(self._mailbox_dir) or super().host_will_tell(has_mail)

    def ring(self, notice: str = "") -> bool:
        """Not in a headless run, which leaves the terminal in line mode, and whose output it would spoil."""
        with suppress(OSError, termios.error), open("/dev/tty", "rb", buffering=0) as tty:
            return not termios.tcgetattr(tty)[3] & termios.ICANON and super().ring(notice)
        return False


class _QwenSocket(Routes):
    """Qwen Code's cross-session protocol. It accepts what its own child processes send without asking the person."""

    PATH, TOKEN = "QWEN_CODE_MESSAGING_SOCKET", "QWEN_CODE_MESSAGING_TOKEN"

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox

    def host_will_tell(self, has_mail: bool) -> bool:
        record = state.read(self._inbox.mailbox_dir)
        return state.is_busy(record) and state.age(record) < state.FIRST_REMINDER  # Esc runs no hook.

    def tell(self, doorbell: str) -> None:
        login = {"msgV": 1, "type": "auth", "token": os.environ.get(self.TOKEN, "")}
        message = {"role": "user", "content": doorbell}
        frame = {"msgV": 1, "msgId": str(uuid.uuid4()), "type": "user", "fromName": "amq", "message": message}
        with socket.socket(socket.AF_UNIX) as link:
            link.settimeout(5)
            link.connect(os.environ[self.PATH])
            link.sendall(f"{json.dumps(login)}\n{json.dumps(frame)}\n".encode())
        self._note_the_turn()

    def _note_the_turn(self) -> None:
        """Qwen Code runs no hook at the start of a turn that such a message begins."""
        mailbox_dir = self._inbox.mailbox_dir
        if presence.activity(mailbox_dir).state != "idle":
            return
        presence.report(mailbox_dir, "working")
        reader = Reader(self._inbox)
        by_mail = not brake.Waking(reader).has_the_persons_mail(notice.waiting(reader))
        with state.Memory(self._inbox, "qwen", str(state.read(mailbox_dir).get("session_id", ""))) as record:
            record["busy"] = True
            brake.note_turn(record, by_mail=by_mail)


class _CodexWindow(Routes):
    """One window of Codex's daemon. `thread` is the one that it shows."""

    def __init__(self, daemon_pid: int, thread: str) -> None:
        self._daemon_pid, self.thread = daemon_pid, thread

    def host_will_tell(self, has_mail: bool) -> bool:
        from amq.hosts import codex_daemon

        if not has_mail:
            return False
        with codex_daemon.connect(self._daemon_pid) as daemon:
            return not daemon.is_idle(self.thread)

    def tell(self, doorbell: str) -> None:
        from amq.hosts import codex_daemon

        with codex_daemon.connect(self._daemon_pid) as daemon:
            daemon.begin_turn(self.thread, doorbell)

    def sign(self) -> Sign:
        from amq.hosts import codex_daemon

        with codex_daemon.connect(self._daemon_pid) as daemon:
            return ("working", "") if daemon.is_at_work(self.thread) else NONE


def start_in_codex_daemon(daemon_pid: int, open_inbox: Opener) -> None:
    """For a server that all of Codex's windows in this directory share, of which it is told nothing."""
    from amq.hosts import codex_daemon

    directory = os.getcwd()
    routes: dict[tuple[int, float], _CodexWindow] = {}

    def attend(window: process.Process, threads: list[codex_daemon.Thread]) -> None:
        agent = codex_daemon.agent_in(daemon_pid, window)
        shown = max(threads, key=lambda thread: (thread.shown_at, thread.id)).id
        key = (window.pid, window.started)
        if key not in routes or routes[key].thread != shown:
            open_inbox(agent, shown)
        if key not in routes:
            route = routes[key] = _CodexWindow(daemon_pid, shown)
            _look_out(agent, open_inbox, None, route.sign)
            if not _is_switched_off(agent):
                _in_background(lambda: _by_own_route(open_inbox(agent, ""), route, agent.is_alive), agent.is_alive)
        routes[key].thread = shown

    def watch() -> None:
        with codex_daemon.connect(daemon_pid) as daemon:
            while True:
                threads, windows = daemon.threads_in(directory), codex_daemon.windows()
                for port, window in sorted(windows.items(), key=lambda item: item[1].started):
                    if own := [thread for thread in threads if thread.port == port]:
                        with suppress(AmqError, OSError):  # One terminal's wrong variables must not stop the others.
                            attend(window, own)
                daemon.wait_for_news(30)

    _in_background(watch, lambda: registration.is_codex_daemon(daemon_pid))
