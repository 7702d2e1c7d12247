"""Which agent a command works for, when neither --me nor AM_ME says.

An agent's hooks and MCP server keep a record of it. Its shell commands find that record by the conversation id that
the host gives them or, where it gives none, by descending from the host's process.
"""

from __future__ import annotations

import os

from amq import hosts
from amq.base import codec, fs, process, text
from amq.queue import config

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from amq.base.codec import Json
    from amq.mail.mailbox.inbox import Inbox
    from amq.queue.roots import Root

    OpenInbox = Callable[["AgentRecord", str], Inbox]  # Registers an agent for a conversation, and gives its inbox.

HANDLES_FILE = "meta/handles.json"
JOB = "AMQ_JOB"  # Set for whatever a worker runs.
SEAT = "AMQ_SEAT"  # Set for whatever `launch` runs.


class AgentRecord:
    """A host's process in one root. Its record stays for a while after the process has ended."""

    def __init__(self, host: str, pid: int, started: float) -> None:
        self.host = host
        self.pid = pid
        self.started = started
        self.root = ""
        self.handle = ""
        self.is_named = False  # Somebody chose the handle; it did not come from the host's name.
        self.conversations: list[str] = []
        # For an agent that a shared daemon runs: amq's variables there, and in the agent's own terminal.
        self.in_daemon = False
        self.daemon_variables: dict[str, str] = {}
        self.terminal_variables: dict[str, str] = {}

    def is_alive(self) -> bool:
        running = process.find(self.pid)
        return running is not None and running.started == self.started

    def has_lost_its_window(self) -> bool:
        """Whether a daemon still runs its conversation although its terminal's process has ended."""
        return self.in_daemon and bool(self.pid) and not self.is_alive()

    def corrected(self, variables: dict[str, str]) -> dict[str, str]:
        """These variables, with those that were only inherited from the daemon replaced by the terminal's own."""
        if not self.in_daemon:
            return variables
        own, daemon, terminal = map(_split, (variables, self.daemon_variables, self.terminal_variables))
        result: dict[str, str] = {}
        for ours, inherited, meant in zip(own, daemon, terminal, strict=True):
            result |= meant if ours in ({}, inherited) else ours
        return result

    @property
    def path(self) -> str:
        return f"{directory()}/{self.host}-{self.pid}-{os.stat(self.root).st_ino}.json"

    def save(self) -> None:
        fs.replace(self.path, codec.dumps(vars(self)), sync=False)


def _split(variables: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Into the handle, and the variables that name the queue. Those make sense only together."""
    handle = {name: value for name, value in variables.items() if name == "AM_ME"}
    return handle, {name: value for name, value in variables.items() if name != "AM_ME"}


def directory() -> str:
    """Where the records are kept."""
    # Not by XDG_CACHE_HOME: Codex withholds that from MCP servers, and all of an agent's parts must agree.
    return os.path.expanduser("~/.cache/amq/agents")


def load(path: str) -> AgentRecord | None:
    """None if the record is missing or damaged."""
    record, agent = config.read_or_empty(path), AgentRecord("", 0, 0)
    if vars(agent).keys() - record.keys() or not text.is_handle(str(record.get("handle", ""))):
        return None
    vars(agent).update(record)
    return agent


def records() -> dict[str, AgentRecord]:
    """The record of every agent of this user, by its path."""
    try:
        paths = [f"{directory()}/{name}" for name in os.listdir(directory()) if name.endswith(".json")]
    except OSError:
        return {}  # No agent has been recorded yet, or a sandbox hides the folder.
    return {path: agent for path in paths if (agent := load(path))}


def current() -> AgentRecord | None:
    """The agent that runs this process. Of nested ones, that is the one that started last."""
    around = hosts.in_environment()
    if not around:
        return None
    conversations = {os.environ.get(name) for host in around for name in hosts.VARIABLES[host]}
    lineage = {(ancestor.pid, ancestor.started) for ancestor in process.ancestors()}
    candidates = []
    for agent in records().values():
        # A shared daemon descends from the first terminal, whomever it works for.
        is_ancestor = not agent.in_daemon and (agent.pid, agent.started) in lineage
        if agent.host in around and (is_ancestor or conversations.intersection(agent.conversations)):
            candidates.append(agent)
    return max(candidates, key=lambda agent: agent.started, default=None)


def checkout_key(base: str, checkout: str) -> str:
    """How a checkout is named among the recorded handles. It is relative, so that the project can be moved."""
    return os.path.relpath(os.path.realpath(checkout), os.path.realpath(base))


def recorded_handles(base: str) -> Json:
    """What `install --me` has recorded: by checkout, then by host."""
    return config.read_or_empty(f"{base}/{HANDLES_FILE}")


def recorded_handle(base: str, host: str, directories: list[str]) -> str:
    """The handle recorded for a host in the first of these directories that has one, or ""."""
    recorded = recorded_handles(base)
    if not recorded:
        return ""
    for checkout in directories:
        handles = recorded.get(checkout_key(base, checkout))
        if isinstance(handles, dict) and text.is_handle(handle := str(handles.get(host, ""))):
            return handle
    return ""


def checkout_of(root: Root, handle: str) -> str:
    """The checkout for which `install` has recorded this handle, or else the project's."""
    from amq.queue import worktrees

    recorded = recorded_handles(root.base)
    for checkout in worktrees.others(root.project_dir):
        handles = recorded.get(checkout_key(root.base, checkout))
        if isinstance(handles, dict) and handle in handles.values():
            return checkout
    return root.project_dir


def _works_in(agent: AgentRecord, base: str) -> bool:
    """Whether the agent's root is this queue, or one of its sessions."""
    return os.path.realpath(base) in map(os.path.realpath, (agent.root, os.path.dirname(agent.root)))


def handle_in(base: str, directories: list[str]) -> str:
    """The handle of the agent that runs this command. "" if it belongs to another queue, or could be one of several."""
    if agent := current():
        return agent.handle if not base or _works_in(agent, base) else ""
    host = hosts.in_environment()[0]
    alive = (other for other in records().values() if other.host == host and other.is_alive())
    if recorded := base and recorded_handle(base, host, directories):
        return recorded
    return "" if len({other.handle for other in alive if _works_in(other, base)}) > 1 else host
