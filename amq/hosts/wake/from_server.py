"""Wake an agent from threads in its MCP server. The host keeps that server running for as long as the agent runs."""

from __future__ import annotations

import os
import termios
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from amq.alerts import standby
from amq.base import fs, process
from amq.base.errors import AmqError
from amq.hosts import brake, catalog, notice, state
from amq.hosts.catalog import NO_SIGN, Host, Sign
from amq.hosts.follow_up import FollowUp
from amq.hosts.identity import AgentRecord
from amq.hosts.wake.keyboard import reads_whole_lines
from amq.hosts.wake.loop import Waker
from amq.hosts.wake.options import Options
from amq.hosts.wake.pane import Pane
from amq.hosts.wake.routes import Starting, TerminalRoutes, WakeRoutes
from amq.hosts.wake.state_watcher import StateWatcher
from amq.mail.mailbox.inbox import Inbox
from amq.mail.receive.reader import Reader
from amq.queue import notifier, presence

if TYPE_CHECKING:
    from amq.hosts.identity import OpenInbox

SWITCH = "AMQ_WAKE"  # A variable. If it is 0, the server does not wake the agent.
NO_TYPING = "no-typing"  # The value of that variable which allows every way of waking but typing.
_RETRY_AFTER = 2.0  # Seconds.
_AFTER_LISTING = 3.0  # Seconds that a host may take to use the tools that it has been sent.
_BUSY_FOR = 30.0  # Seconds since its last hook. A doorbell that comes while the model thinks would cost a second turn.


def in_background(work: Callable[[], None], is_wanted: Callable[[], bool]) -> threading.Thread:
    """Run `work` in a thread, and again whenever it fails or returns, for as long as it `is_wanted`.

    A later try can succeed: the queue may be created after the agent has started, or another agent may free the handle.
    """

    def run() -> None:
        while is_wanted():
            with suppress(AmqError, OSError):  # The agent's next tool call reports what is wrong with the queue.
                work()
            time.sleep(_RETRY_AFTER)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


def is_switched_off(agent: AgentRecord) -> bool:
    """The host's own variables count too, since some hosts do not pass them on to their MCP servers."""
    return "0" in (os.environ.get(SWITCH), process.environment(agent.pid).get(SWITCH))


def wake_by_own_route(inbox: Inbox, routes: WakeRoutes, is_wanted: Callable[[], bool]) -> None:
    """Wake the agent by a route that its host offers. Returns at once if another waker has this handle's lock."""
    if rewake_lock := state.arm_rewake(inbox.mailbox_dir):
        with rewake_lock, Reader(inbox) as reader:
            Waker(reader, routes, Options()).run(is_wanted)


def be_present(open_inbox: Callable[[], Inbox]) -> None:
    """Show the agent as present while this server runs. For a client that is none of the hosts that amq knows."""

    def keep() -> None:
        inbox = open_inbox()
        with standby.beside(inbox.root.base):
            StateWatcher(inbox, None).keep(lambda: True)

    in_background(keep, lambda: True)


def watch_state(
    agent: AgentRecord, open_inbox: OpenInbox, pane: Pane | None, ask_host: Callable[[], Sign] = lambda: NO_SIGN
) -> None:
    """Show the agent as present while it runs, and correct its state in the background; see `StateWatcher`."""

    def keep() -> None:
        inbox = open_inbox(agent, "")
        state.note_start(inbox.mailbox_dir)
        with standby.beside(inbox.root.base):
            StateWatcher(inbox, pane, agent.pid, ask_host).keep(agent.is_alive, "idle")

    in_background(keep, agent.is_alive)


def start(agent: AgentRecord, open_inbox: OpenInbox) -> None:
    """Start the threads that watch the agent's state and wake it. For a server that is no shared daemon's child."""
    host = catalog.named(agent.host)
    watch_state(agent, open_inbox, Pane(Options(owner=agent.pid), process.environment(agent.pid)))
    if host.wakes_by_hook or is_switched_off(agent):
        return

    def wake() -> None:
        inbox = open_inbox(agent, "")
        if host.has_socket():
            return wake_by_own_route(inbox, _SocketRoutes(host, inbox, agent), agent.is_alive)
        if typing_lock := fs.try_lock(f"{inbox.mailbox_dir}/.wake.typing", file=True):
            with typing_lock, Reader(inbox) as reader:
                Waker(reader, _TypingRoutes(inbox, agent), Options()).run(agent.is_alive)

    in_background(wake, agent.is_alive)


class _TypingRoutes(TerminalRoutes):
    """Types into the agent's tmux pane. It stands back while another waker, such as that of `amq start`, is running."""

    def __init__(self, inbox: Inbox, agent: AgentRecord) -> None:
        variables = process.environment(agent.pid)  # The host's, since Codex does not pass those of tmux on.
        options = Options(inject_mode="none" if variables.get(SWITCH) == NO_TYPING else "auto", owner=agent.pid)
        super().__init__(inbox.mailbox_dir, options, Pane(options, variables))

    def host_will_tell(self, has_mail: bool) -> bool:
        return notifier.is_held(self._mailbox_dir) or super().host_will_tell(has_mail)

    def ring(self, notice: str = "") -> bool:
        """Ring only if the host is drawing a screen. Otherwise it is a headless run, whose output we would spoil."""
        # Without a terminal there is no bell, and the caller logs the notice instead.
        with suppress(OSError, termios.error), open("/dev/tty", "rb", buffering=0) as tty:
            return not reads_whole_lines(tty.fileno()) and super().ring(notice)
        return False


class _SocketRoutes(WakeRoutes):
    """For a host that has a socket on which its MCP servers can submit a prompt."""

    def __init__(self, host: Host, inbox: Inbox, agent: AgentRecord) -> None:
        self._host, self._inbox, self._agent = host, inbox, agent
        self._started = time.monotonic()

    def _is_loading(self) -> bool:
        """Whether the host has yet to offer amq's tools to its model. It takes prompts before that."""
        seconds = state.seconds_since_served(self._inbox.mailbox_dir, self._agent)
        if seconds is None:
            return time.monotonic() < self._started + state.LOADING
        return seconds < _AFTER_LISTING

    def host_will_tell(self, has_mail: bool) -> bool:
        # A turn that the person stops with Esc runs no hook, so "busy" is not believed for ever.
        return state.is_busy(state.read(self._inbox.mailbox_dir), believed_for=_BUSY_FOR)

    def tell(self, doorbell: str) -> None:
        if self._is_loading():
            raise Starting("the agent is starting")
        # The host runs no prompt hook for this, so the list that the hook would give goes with the doorbell.
        unfinished = FollowUp(self._inbox).what_to_resume() if doorbell == state.RESUME_BELL else ""
        self._host.tell_by_socket(f"{doorbell}\n{unfinished}".rstrip())
        self._note_the_turn()

    def _note_the_turn(self) -> None:
        """Record what the prompt hook would: the host runs none for a prompt that comes by its socket."""
        mailbox_dir = self._inbox.mailbox_dir
        if presence.activity(mailbox_dir).state != "idle":
            return
        presence.report(mailbox_dir, "working")
        reader = Reader(self._inbox)
        by_mail = not brake.MailThatWakes(reader).has_the_persons_mail(notice.waiting(reader))
        conversation = str(state.read(mailbox_dir).get("session_id", ""))
        with state.RecordEdit(self._inbox, self._host.name, conversation) as record:
            record["busy"] = True
            brake.note_turn(record, by_mail=by_mail)
