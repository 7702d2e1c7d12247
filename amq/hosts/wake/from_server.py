"""Wake an agent from its own MCP server, which runs beside it for as long as it lives."""

from __future__ import annotations

import os
import termios
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from amq.base import fs, process
from amq.base.errors import AmqError
from amq.hosts import brake, catalog, notice, state
from amq.hosts.catalog import NO_SIGN, Host, Sign
from amq.hosts.identity import AgentRecord
from amq.hosts.wake.loop import Waker
from amq.hosts.wake.options import Options
from amq.hosts.wake.pane import Pane
from amq.hosts.wake.routes import TerminalRoutes, WakeRoutes
from amq.hosts.wake.state_watcher import StateWatcher
from amq.mail.mailbox.inbox import Inbox
from amq.mail.receive.reader import Reader
from amq.queue import notifier, presence

if TYPE_CHECKING:
    from amq.hosts.identity import OpenInbox

SWITCH = "AMQ_WAKE"  # 0 keeps the server from waking.
NO_TYPING = "no-typing"
_AGAIN = 2.0


def in_background(work: Callable[[], None], is_wanted: Callable[[], bool]) -> threading.Thread:
    """Do the work, and again after a failure: the queue may come later, or another agent may give up the handle."""

    def run() -> None:
        while is_wanted():
            with suppress(AmqError, OSError):  # Each call of a tool reports what is wrong with the queue.
                work()
            time.sleep(_AGAIN)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


def is_switched_off(agent: AgentRecord) -> bool:
    return "0" in (os.environ.get(SWITCH), process.environment(agent.pid).get(SWITCH))


def wake_by_own_route(inbox: Inbox, routes: WakeRoutes, is_wanted: Callable[[], bool]) -> None:
    """Returns at once if another agent with this handle is being woken."""
    if armed := state.arm_rewake(inbox.mailbox_dir):
        with armed, Reader(inbox) as reader:
            Waker(reader, routes, Options()).run(is_wanted)


def be_present(open_inbox: Callable[[], Inbox]) -> None:
    """For a server whose client is no known host: the agent is there for as long as the server is."""
    in_background(lambda: StateWatcher(open_inbox().mailbox_dir, None).keep(lambda: True), lambda: True)


def watch_state(
    agent: AgentRecord, open_inbox: OpenInbox, pane: Pane | None, ask_host: Callable[[], Sign] = lambda: NO_SIGN
) -> None:
    def keep() -> None:
        StateWatcher(open_inbox(agent, "").mailbox_dir, pane, agent.pid, ask_host).keep(agent.is_alive, "idle")

    in_background(keep, agent.is_alive)


def start(agent: AgentRecord, open_inbox: OpenInbox) -> None:
    """In a server that the agent's own process runs: watch its state, and wake it, in the background."""
    host = catalog.named(agent.host)
    watch_state(agent, open_inbox, Pane(Options(owner=agent.pid), process.environment(agent.pid)))
    if host.wakes_by_hook or is_switched_off(agent):
        return

    def wake() -> None:
        inbox = open_inbox(agent, "")
        if host.has_socket():
            return wake_by_own_route(inbox, _Socket(host, inbox), agent.is_alive)
        if only_typist := fs.try_lock(f"{inbox.mailbox_dir}/.wake.typing", file=True):
            with only_typist, Reader(inbox) as reader:
                Waker(reader, _Typing(inbox, agent), Options()).run(agent.is_alive)

    in_background(wake, agent.is_alive)


class _Typing(TerminalRoutes):
    """Types into the tmux pane of a host that has no route of its own, unless a launcher's waker is there to do it."""

    def __init__(self, inbox: Inbox, agent: AgentRecord) -> None:
        variables = process.environment(agent.pid)  # The host's, since Codex does not pass those of tmux on.
        options = Options(inject_mode="none" if variables.get(SWITCH) == NO_TYPING else "auto", owner=agent.pid)
        super().__init__(inbox.mailbox_dir, options, Pane(options, variables))

    def host_will_tell(self, has_mail: bool) -> bool:
        return notifier.is_held(self._mailbox_dir) or super().host_will_tell(has_mail)

    def ring(self, notice: str = "") -> bool:
        """Ring, unless the terminal is in line mode: that is a headless run, whose output it would spoil."""
        # Without a terminal there is no bell, and the caller logs the notice instead.
        with suppress(OSError, termios.error), open("/dev/tty", "rb", buffering=0) as tty:
            return not termios.tcgetattr(tty)[3] & termios.ICANON and super().ring(notice)
        return False


class _Socket(WakeRoutes):
    """For a host that takes a prompt from its own MCP server."""

    def __init__(self, host: Host, inbox: Inbox) -> None:
        self._host, self._inbox = host, inbox

    def host_will_tell(self, has_mail: bool) -> bool:
        record = state.read(self._inbox.mailbox_dir)
        return state.is_busy(record) and state.age(record) < state.FIRST_REMINDER  # Esc runs no hook.

    def tell(self, doorbell: str) -> None:
        self._host.tell_by_socket(doorbell)
        self._note_the_turn()

    def _note_the_turn(self) -> None:
        """The host runs no hook at the start of a turn that such a message begins."""
        mailbox_dir = self._inbox.mailbox_dir
        if presence.activity(mailbox_dir).state != "idle":
            return
        presence.report(mailbox_dir, "working")
        reader = Reader(self._inbox)
        by_mail = not brake.MailThatWakes(reader).has_the_persons_mail(notice.waiting(reader))
        with state.RecordEdit(
            self._inbox, self._host.name, str(state.read(mailbox_dir).get("session_id", ""))
        ) as record:
            record["busy"] = True
            brake.note_turn(record, by_mail=by_mail)
