"""Wake the agents in the windows of Codex's daemon, from the one MCP server that they share."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from amq.base import process
from amq.base.errors import AmqError
from amq.hosts.catalog import NO_SIGN, Sign
from amq.hosts.codex.daemon import Thread, agent_in, connect, windows_by_port
from amq.hosts.wake.from_server import in_background, is_switched_off, wake_by_own_route, watch_state
from amq.hosts.wake.options import Options
from amq.hosts.wake.pane import Pane
from amq.hosts.wake.routes import WakeRoutes

if TYPE_CHECKING:
    from amq.hosts.identity import OpenInbox


def _shown(threads: list[Thread]) -> Thread:
    """Of one window's threads, the one on its screen."""
    return max(threads, key=lambda thread: (thread.shown_at, thread.id))


class _Window(WakeRoutes):
    """One window of Codex's daemon. `thread` is the one that it shows."""

    def __init__(self, daemon_pid: int, directory: str, shown: Thread) -> None:
        self._daemon_pid, self._directory, self._port = daemon_pid, directory, shown.port
        self.thread = shown.id

    def host_will_tell(self, has_mail: bool) -> bool:
        if not has_mail:
            return False
        with connect(self._daemon_pid) as daemon:
            return not daemon.is_idle(self.thread)

    def tell(self, doorbell: str) -> None:
        with connect(self._daemon_pid) as daemon:
            # After `/clear`, mail can come before the news of the window's next thread.
            own = [thread for thread in daemon.threads_in(self._directory) if thread.port == self._port]
            daemon.begin_turn(_shown(own).id if own else self.thread, doorbell)

    def sign(self) -> Sign:
        with connect(self._daemon_pid) as daemon:
            return ("working", "") if daemon.is_at_work(self.thread) else NO_SIGN


def start_waking(daemon_pid: int, open_inbox: OpenInbox, is_running: Callable[[], bool]) -> None:
    """For a server that all of Codex's windows in this directory share, of which it is told nothing."""
    directory = os.getcwd()
    routes: dict[tuple[int, float], _Window] = {}

    def attend(window: process.Process, threads: list[Thread]) -> None:
        agent = agent_in(daemon_pid, window)
        shown = _shown(threads)
        key = (window.pid, window.started)
        if key not in routes or routes[key].thread != shown.id:
            open_inbox(agent, shown.id)
        if key not in routes:
            route = routes[key] = _Window(daemon_pid, directory, shown)
            pane = Pane(Options(owner=agent.pid), process.environment(agent.pid), in_daemon=True)
            watch_state(agent, open_inbox, pane, route.sign)
            if not is_switched_off(agent):
                in_background(lambda: wake_by_own_route(open_inbox(agent, ""), route, agent.is_alive), agent.is_alive)
        routes[key].thread = shown.id

    def watch() -> None:
        with connect(daemon_pid) as daemon:
            while True:
                threads, windows = daemon.threads_in(directory), windows_by_port()
                for port, window in sorted(windows.items(), key=lambda item: item[1].started):
                    if own := [thread for thread in threads if thread.port == port]:
                        with suppress(AmqError, OSError):  # One terminal's wrong variables must not stop the others.
                            attend(window, own)
                daemon.wait_for_news(30)

    in_background(watch, is_running)
