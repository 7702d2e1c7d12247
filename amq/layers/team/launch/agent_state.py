"""What `launch` records of one agent in a session: whether it runs there, and which conversation is its own."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, TypedDict, cast

import amq
from amq import layer
from amq.layers.team import paths, records
from amq.layers.team.launch import marks
from amq.layers.team.launch.marks import Mark

_ID = r"\w[\w-]{0,127}"  # It goes on a command line, and any agent can write to the queue.
_CONVERSATION, _TERMINAL = "conversation.json", "terminal.json"
LOCK = "running.lock"


class Terminal(TypedDict, total=False):
    """Where an agent last started. `socket` is that of its tmux, or "". It has a `status` if it ended at once.

    `start_id` tells one start from another, since a process id can come again after a reboot.
    """

    machine: str
    start_id: str
    pid: int
    socket: str
    host_is_starting: bool
    status: int
    was_ended_on_purpose: bool  # By `stop`, or by quitting its host.


class Conversation(TypedDict, total=False):
    """The host's conversation that is an agent's own. `id` is "" until there is something to resume.

    `pid` is the process that first ran a hook. `is_printed` says that `launch` has only printed the agent's command.
    """

    host: str
    directory: str
    id: str
    pid: int
    is_printed: bool


def is_id(word: object) -> bool:
    return isinstance(word, str) and bool(re.fullmatch(_ID, word, re.ASCII))


def lock_in(root: str, handle: str) -> str:
    return records.path_in(root, handle, LOCK)


def terminal_in(root: str, handle: str) -> Terminal:
    """As `AgentState.terminal`, for a root that may no longer exist."""
    return cast(Terminal, records.load(records.path_in(root, handle, _TERMINAL)))


def was_held_in(conversation: Conversation, directory: str) -> bool:
    """Hosts keep conversations by the directory's path, so a link left at the old place does not make it the same."""
    saved = conversation.get("directory")
    if not isinstance(saved, str) or "\0" in saved:
        return False
    return saved == os.path.realpath(saved) and paths.same(saved, directory)


class AgentState:
    """A running agent holds a lock, which the kernel releases when it dies. The rest is in two small files."""

    def __init__(self, queue: layer.Queue, handle: str) -> None:
        self.queue, self.handle = queue, handle

    @property
    def _lock(self) -> str:
        return records.path(self.queue, self.handle, LOCK)

    @property
    def mark(self) -> str:
        return str(Mark.of(self.queue.root, self.handle))

    def has_started_this_process(self) -> bool:
        own, meant = Mark.parse(os.environ.get(marks.VARIABLE, "")), Mark.of(self.queue.root, self.handle)
        return own.handle == meant.handle and (own.place == meant.place or own.inode == meant.inode)

    def has_ever_run(self) -> bool:
        return os.path.exists(self._lock)

    def is_running(self) -> bool:
        try:
            if self.has_ever_run():
                with layer.locked(self._lock, 0.05, quick=True):  # Another who only looks holds it for a moment.
                    pass
        except amq.TimedOutError:
            return True
        return False

    @contextmanager
    def running(self, terminal: Terminal) -> Iterator[None]:
        with ExitStack() as stack:
            try:
                stack.enter_context(layer.locked(self._lock, 1, quick=True))
            except amq.TimedOutError:
                step = f"end it with `amq stop {self.handle} --session {self.queue.session}`"
                raise amq.AmqError(f"{self.handle} is running already; use that one, or {step}") from None
            records.write(self.queue, self.handle, _TERMINAL, terminal | {"start_id": os.urandom(8).hex()})
            yield

    def terminal(self) -> Terminal:
        return cast(Terminal, records.read(self.queue, self.handle, _TERMINAL))

    def note(self, facts: Terminal) -> None:
        """Add to `terminal`, for an agent that has run. A queue that has gone meanwhile is not made again."""
        if self.has_ever_run():
            records.write(self.queue, self.handle, _TERMINAL, self.terminal() | facts)

    def conversation(self) -> Conversation:
        """Empty if the agent has never been started in this session."""
        record = records.read(self.queue, self.handle, _CONVERSATION)
        if record and not is_id(record.get("id")):
            record["id"] = ""
        return cast(Conversation, record)

    def remember(self, conversation: Conversation) -> None:
        records.write(self.queue, self.handle, _CONVERSATION, conversation)


def _is_alive(pid: object) -> bool:
    return isinstance(pid, int) and layer.process.find(pid) is not None


def learn_from_hook(queue: layer.Queue, me: str, facts: Mapping[str, Any]) -> None:
    """Follow the agent into each new conversation, as after /clear. Hosts cannot resume one that is still empty."""
    state = AgentState(queue, me)
    if not state.has_started_this_process() or not is_id(facts["id"]):
        return
    old = state.conversation()
    # The first process to run a hook is the agent. Any other is a host that the agent has run in its shell.
    is_nested = old.get("pid", facts["pid"]) != facts["pid"] and _is_alive(old["pid"])
    if old.get("host") != facts["host"] or is_nested:
        return
    new = old | {"pid": facts["pid"], "id": "" if facts["is_empty"] and old["id"] != facts["id"] else facts["id"]}
    if new != old:
        state.remember(new)


def learn_from_notification(state: AgentState, host: str, thread: object) -> None:
    """Only the first, since its subagents' turns end in the same way. Hooks, where they run, know better."""
    old = state.conversation()
    if old.get("host") == host and not old["id"] and is_id(thread):
        state.remember(old | {"id": str(thread)})
