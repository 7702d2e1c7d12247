"""Give an agent its one handle, and record that for all of its parts: server, hooks, shell commands and guard."""

from __future__ import annotations

import errno
import os
import time

from amq import hosts
from amq.base import fs, process
from amq.hosts import identity
from amq.hosts.identity import AgentRecord
from amq.queue import config, layout
from amq.queue.context import Context, own_variables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from amq.hosts.catalog import Host
    from amq.queue.roots import Root

# What may stand between a host and the amq that it runs.
_GO_BETWEENS = ("sh", "bash", "dash", "zsh", "fish", "env", "uv", "uvx", "pipx", "timeout")
_CONVERSATIONS = 20
_KEPT_FOR = 24 * 3600  # A daemon lets a task run on after its window has closed.


def host_process() -> process.Process:
    """The process that runs this hook or server."""
    unknown = process.Process(0, 0, "", 0)
    return next((ancestor for ancestor in process.ancestors() if ancestor.name not in _GO_BETWEENS), unknown)


def is_a_job() -> bool:
    """Whether a worker runs this server's agent. The worker then sees to the mail and the state."""
    # Codex passes few of its variables on to a server, so the host's own are read too.
    return identity.JOB in os.environ or identity.JOB in process.environment(host_process().pid)


def real_host(named: str) -> str:
    """The host that runs this process, which may have taken the command from the settings of the `named` one.

    Variables alone cannot tell, since they are inherited: the host is the one that has set its own anew.
    """
    others = [host for host in hosts.in_environment() if host != named]
    if not others:
        return named
    inherited = process.environment(host_process().pid)
    for host in (named, *others):
        if any(os.environ.get(name) not in (None, inherited.get(name)) for name in hosts.VARIABLES[host]):
            return host
    return named


def find(host: Host, conversation: str) -> AgentRecord:
    """The agent whose hook or server this is, not yet registered. `conversation` is the host's id for it, if known."""
    parent = host_process()
    if not host.is_daemon(parent.pid):
        return AgentRecord(host.name, parent.pid, parent.started)
    known = [agent for agent in identity.records().values() if conversation in agent.conversations]
    if alive := [agent for agent in known if agent.is_alive() or not agent.pid]:
        return max(alive, key=lambda agent: agent.started)
    return host.agent_in_daemon(parent.pid, conversation, known)


def context(agent: AgentRecord, cwd: str = "", warn: Callable[[str], None] = lambda _: None) -> Context:
    """The context of a call by this agent, with its own terminal's variables."""
    return Context(warn, cwd, agent.corrected(own_variables()), hosts.IDENTITY)


def register(agent: AgentRecord, root: Root, given: str | None = None, conversation: str = "") -> str:
    """The agent's handle: the given one, AM_ME, the one recorded for this checkout, or the host's name made unique."""
    chosen = (given or "").strip() or root.ctx.var("AM_ME")
    chosen = layout.check_handle(chosen, "--me") if chosen else ""
    chosen = chosen or identity.recorded_handle(root.base, agent.host, root.ctx.own_reach)
    return take(agent, root, chosen, conversation)


def take(agent: AgentRecord, root: Root, chosen: str, conversation: str = "") -> str:
    """Record the agent under the chosen handle or, if that is "", under one that no other live agent has."""
    agent.root, agent.is_named = root.path, bool(chosen)
    if not os.path.isdir(root.path):  # A record is for one queue, and there is none yet.
        return chosen or agent.host
    earlier = _earlier(agent, chosen)
    if earlier and (not conversation or conversation in earlier.conversations):
        return earlier.handle
    try:
        return _record(agent, root, chosen, conversation)
    except OSError as error:  # Where HOME cannot be written, mail must work all the same.
        if known := (earlier.handle if earlier else chosen):
            return known
        if error.errno != errno.EBUSY and agent.host not in _taken(agent, root):
            return agent.host
        raise  # Another agent has the host's name, or may be taking it now. This one would get its mail.


def _record(agent: AgentRecord, root: Root, chosen: str, conversation: str) -> str:
    """Write the record. The lock keeps two agents that start together from taking one handle."""
    fs.make_dirs(identity.directory())
    with fs.Lock(identity.directory(), patience=3):
        earlier = _earlier(agent, chosen)
        agent.handle = earlier.handle if earlier else chosen or _free_handle(agent, root)
        agent.conversations = earlier.conversations[-_CONVERSATIONS:] if earlier else []
        if conversation:
            agent.conversations.append(conversation)
        agent.save()
        if not earlier:
            _forget_the_ended()
    return agent.handle


def _earlier(agent: AgentRecord, chosen: str) -> AgentRecord | None:
    """The record that this very process has already, if its handle still holds."""
    record = identity.load(agent.path)
    if not record or (record.started, record.is_named) != (agent.started, agent.is_named):
        return None
    return record if chosen in ("", record.handle) else None


def _taken(agent: AgentRecord, root: Root) -> set[str]:
    """The handles of the other living agents in this root."""
    others = [other for path, other in identity.records().items() if path != agent.path]
    return {other.handle for other in others if config.same_dir(other.root, root.path) and other.is_alive()}


def _free_handle(agent: AgentRecord, root: Root) -> str:
    """The host's name or, if that is taken, one such as `claude-2`, which is then put on the roster."""
    handle, number, taken = agent.host, 1, _taken(agent, root)
    while handle in taken:
        number += 1
        handle = f"{agent.host}-{number}"
    if number > 1:
        from amq.queue import operations as queues  # Seldom needed, and every hook loads this module.

        queues.join(root, handle)
    return handle


def _forget_the_ended() -> None:
    for path, agent in identity.records().items():
        may_run_on = agent.in_daemon and time.time() < os.stat(path).st_mtime + _KEPT_FOR
        if not (may_run_on or agent.is_alive()):
            fs.discard(path)
            fs.discard(path.removesuffix(".json") + ".lock")
