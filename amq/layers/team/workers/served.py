"""The roots in which a worker serves its handle: its own and, if it is tied to none, the sessions of its tree."""

from __future__ import annotations

import os
import resource
import time
from collections.abc import Callable

import amq
from amq import layer
from amq.layers.team.launch.agent_state import AgentState
from amq.layers.team.workers.tracked_mail import TrackedMail

# A tree may have hundreds of sessions. One without unread mail gets a full look only this often, in seconds.
_FULL_LOOK = 3.0


def _allow_open_files(sessions: int) -> None:
    """Each session takes a lock and, on macOS, a watch. There a process starts with room for only 256 files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 256 + 4 * sessions
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (wanted if hard == resource.RLIM_INFINITY else min(wanted, hard), hard)
        )


def _environment(queue: layer.Queue, me: str) -> dict[str, str]:
    """A job's own amq commands act as the worker, and not as an agent from whose shell the worker was started."""
    variables = os.environ | dict.fromkeys(layer.host_variables()) | queue.pin_variables(me)
    return {name: value for name, value in variables.items() if value is not None}


class ServedRoot:
    """The worker's `inbox` in one root, and the `environment` of the jobs that come from there."""

    def __init__(self, inbox: layer.JobInbox, me: str) -> None:
        self.inbox = inbox
        self.session = inbox.queue.session
        self.environment = _environment(inbox.queue, me)
        self.tracked = TrackedMail(inbox.queue.root, me)
        self._next_full_look = 0.0

    def is_worth_a_look(self) -> bool:
        """A full look costs far more than this, and is needed without unread mail only for leases that ran out."""
        try:
            if time.monotonic() < self._next_full_look and not os.listdir(self.inbox.folder):
                return False
        except OSError:
            pass  # The look will report it.
        self._next_full_look = time.monotonic() + _FULL_LOOK
        return True


class ServedRoots:
    """`home` is the root that the worker was started in. It counts as running in `all` of them, until `close`.

    With `why_not_in_sessions` it serves the sessions too, whenever that function gives no reason against it.
    """

    def __init__(
        self, queue: layer.Queue, me: str, why_not_in_sessions: Callable[[], str] | None, warn: Callable[[str], None]
    ) -> None:
        self._queue, self._me, self._why_not_in_sessions, self._warn = queue, me, why_not_in_sessions, warn
        self.home = ServedRoot(layer.JobInbox(queue, me), me)
        self._sessions: dict[str, ServedRoot] = {}
        self.all = [self.home]  # Replaced and never changed, since other threads go through it.
        self._wanted: list[str] = []
        self._next_full_look = 0.0
        self.home.inbox.arrive()

    def refresh(self) -> None:
        """Enter the sessions that are new, and leave those that have gone or that another agent has come to."""
        if not self._why_not_in_sessions:
            return
        try:
            names, objection = self._queue.sessions(), self._why_not_in_sessions()
            self.home.inbox.promise_sessions(on=not objection)
        except amq.AmqError as error:
            self._warn(f"{self._me} cannot look for new sessions: {error}")
            return
        if objection and names:
            self._warn(f"{self._me} serves no session, since {objection}")
        wanted = [] if objection else names
        if wanted == self._wanted and time.monotonic() < self._next_full_look:
            return
        self._wanted, self._next_full_look = wanted, time.monotonic() + _FULL_LOOK
        _allow_open_files(len(wanted))
        for name, served in list(self._sessions.items()):
            if name not in wanted or not served.inbox.is_ours() or self._was_launched(served.inbox.queue):
                self._sessions.pop(name).inbox.leave()
        for name in wanted:
            if name not in self._sessions:
                self._enter(name)
        self.all = [self.home, *self._sessions.values()]

    def look_again(self) -> None:
        """Have the next `refresh` look at every session."""
        self._next_full_look = 0.0

    def _was_launched(self, session: layer.Queue) -> bool:
        return AgentState(session, self._me).has_ever_run()

    def _enter(self, name: str) -> None:
        try:
            inbox = layer.JobInbox(self._queue.sibling(name), self._me, guest=True)
            if not self._was_launched(inbox.queue) and inbox.arrive():
                self._sessions[name] = ServedRoot(inbox, self._me)
                return
            problem = f"another agent has had that handle there; to serve it, start a worker with --session {name}"
        except amq.AmqError as error:
            problem = str(error)
        self._warn(f"{self._me} leaves session {name} alone: {problem}")

    def close(self) -> None:
        for served in (self.home, *self._sessions.values()):
            served.inbox.leave()
