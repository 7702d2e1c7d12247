"""Whom a server serves: one agent, or under a host's shared daemon whichever agent makes the call."""

from __future__ import annotations

import threading
from contextlib import suppress
from typing import TYPE_CHECKING

from amq.base.errors import AmqError
from amq.hosts import IDENTITY, catalog, registration, state
from amq.hosts.wake import from_server
from amq.library.boundary import as_amq_error, log
from amq.library.mailbox import Mailbox
from amq.mail.caller import Caller
from amq.mail.resident import Resident
from amq.queue import operations as queues
from amq.queue.context import Context
from amq.toolkit.turn import Turn

if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.hosts.identity import AgentRecord
    from amq.mail.mailbox.inbox import Inbox


class Callers:
    """One handle, given outright. Its mailbox is opened on first use, so that each call can say what is wrong."""

    cancels_finished_calls = False

    def __init__(self, me: str | None, root: str | None, session: str | None) -> None:
        self._me, self._root, self._session = me, root, session
        self._mailboxes: dict[object, Mailbox] = {}
        self._lock = threading.Lock()

    def start(self) -> str:
        """Begin whatever runs beside the calls. Returns the handle, if there is just one and it is known yet."""
        from_server.be_present(lambda: self._mailbox_of_the_handle()._caller.inbox())
        return self._me or ""

    def listed(self) -> None:
        """The host has asked for the tools."""

    def bases(self) -> set[str]:
        """The base roots of the agents served so far or, until there is one, that of the server's own directory."""
        with self._lock:
            mailboxes = list(self._mailboxes.values())
        if mailboxes:
            return {mailbox._caller.fresh_root().base for mailbox in mailboxes}
        try:
            return {Caller(Context(log, identity=IDENTITY), self._root).root().base}
        except (AmqError, OSError):
            return set()  # There may be no queue yet. A call reports what is wrong.

    def turn(self, meta: Json) -> Turn:
        return Turn(self._mailbox_of_the_handle(), host_pid=registration.host_process().pid)

    def _mailbox_of_the_handle(self) -> Mailbox:
        with self._lock:
            if not self._mailboxes:
                self._mailboxes[self._me] = Mailbox(self._me, self._root, session=self._session)._for_a_server()
        return self._mailboxes[self._me]


class _HostsAgents(Callers):
    """The agents of a host. Each call's agent is found from the host's process, or from the call's conversation."""

    def __init__(self, host: str, me: str | None, root: str | None, session: str | None) -> None:
        self._host = catalog.named(registration.real_host(host))
        # One host may read the settings that amq wrote for another. The handle in them is then not its own.
        self._uses_anothers_settings = self._host.name != host
        super().__init__(None if self._uses_anothers_settings else me, root, session)
        self.cancels_finished_calls = self._host.cancels_finished_calls
        parent = registration.host_process().pid
        self._daemon = parent if self._host.is_daemon(parent) else 0

    def _mailbox(self, agent: AgentRecord, conversation: str) -> Mailbox:
        """A mailbox remembers leases, so each agent keeps its own."""
        key = (agent.pid, agent.started)
        with self._lock, as_amq_error:
            if key not in self._mailboxes or conversation:
                root = Caller(registration.context(agent, warn=log), self._root).own_root(self._session)
                root.require()
                handle = registration.register(agent, root, self._me, conversation)
                if self._uses_anothers_settings:  # No install has put this host on the roster.
                    queues.join(root, handle)
                if key not in self._mailboxes or self._mailboxes[key].me != handle:
                    self._mailboxes[key] = Mailbox._of(Resident(handle, root))._for_a_server()
            return self._mailboxes[key]

    def _inbox(self, agent: AgentRecord, conversation: str) -> Inbox:
        return self._mailbox(agent, conversation)._caller.inbox()

    def start(self) -> str:
        if self._daemon:
            self._host.wake_in_daemon(self._daemon, self._inbox)
            return ""
        agent = registration.find(self._host, "")
        from_server.start(agent, self._inbox)
        with suppress(AmqError):  # The server must start all the same. Each call then reports what is wrong.
            return self._mailbox(agent, "").me
        return ""

    def listed(self) -> None:
        if not self._daemon:
            with suppress(AmqError, OSError):  # The tools must be listed all the same, and a call reports it.
                agent = registration.find(self._host, "")
                state.say_served(self._inbox(agent, "").mailbox_dir, agent.pid)

    def turn(self, meta: Json) -> Turn:
        conversation = str(meta.get("sessionId") or meta.get("threadId") or "") if self._daemon else ""
        agent = registration.find(self._host, conversation)
        mailbox, is_watched = self._mailbox(agent, conversation), not agent.has_lost_its_window()
        return Turn(mailbox, is_watched=is_watched, host=self._host.name, host_pid=agent.pid or self._daemon)


def of(host: str | None, me: str | None, root: str | None, session: str | None) -> Callers:
    """Raises UsageError if there can be no handle."""
    ctx = Context(log, identity=IDENTITY)
    handle = Caller(ctx, me=me or ctx.var("AM_ME") or host).me()
    if host and host in catalog.INSTALLABLE:
        return _HostsAgents(host, me, root, session)
    return Callers(handle, root, session)
