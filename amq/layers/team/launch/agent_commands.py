"""What runs in a launched agent's terminal. Only `launch` writes these command lines, so they may change."""

from __future__ import annotations

import json
import os
import select
import socket
import subprocess
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress

import amq
from amq import layer
from amq.layers.team import processes
from amq.layers.team.command_context import own_program, unpinned
from amq.layers.team.launch import agent_state, consent, marks, probes

_AT_ONCE = 30  # Seconds. A host that fails sooner has probably not started at all.
_FOR_NOTIFY = 10


def _new_id(host: layer.Host, path: str) -> str:
    if not host.new_conversation_verb:
        return str(uuid.uuid4()) if host.id_flag else ""
    words = (probes.output_of([path, host.new_conversation_verb], ".") or "").split()
    if not (words and agent_state.is_id(words[-1])):
        raise amq.AmqError(
            f"`{path} {host.new_conversation_verb}` gave no id; check that you are logged in to {host.title}"
        )
    return words[-1]


def _arguments(
    start: consent.Start, state: agent_state.AgentState, call: layer.Call, own: Sequence[str], how: str
) -> list[str]:
    """Also notes the conversation. `how` is `resume`, `fresh`, or `unnamed` for a host that can do neither."""
    host, path = layer.find_host(start.host), start.argv[0]
    assert host
    arguments = [*start.argv[1:], *own]
    arguments += host.own_process_flags(arguments, lambda: probes.output_of([path, "--help"], ".") or "")
    if host.can_notify and how != "unnamed":
        notify = [*own_program(), "__notify", state.queue.base, state.queue.session, state.handle]
        arguments += host.notify_arguments(notify)
    saved = state.conversation()
    here: agent_state.Conversation = {"host": host.name, "directory": os.getcwd()}
    if how == "resume" and saved.get("id") and saved.get("host") == host.name and agent_state.was_held_in(saved, "."):
        state.remember(here | {"id": saved["id"]})
        return host.resume_arguments(arguments, saved["id"])
    conversation = "" if how == "unnamed" else _new_id(host, path)
    # Where hooks run, they tell when there is something to resume. One that `_new_id` has made exists already.
    runs_hooks = layer.Installation(call, host.name, call.cwd).runs_hooks()
    runs_hooks = runs_hooks and set(arguments).isdisjoint(host.flags_without_hooks)
    is_left_to_hooks = runs_hooks and not host.new_conversation_verb
    state.remember(here | {"id": "" if is_left_to_hooks else conversation})
    return host.begin_arguments(arguments, conversation, start.prompt)


def _run(start: consent.Start, state: agent_state.AgentState, queue: layer.Queue, arguments: list[str]) -> int:
    process = layer.HostProcess(queue, state.handle, start.host)
    variables = unpinned() | start.env | queue.pin_variables(state.handle) | {marks.VARIABLE: state.mark}
    env = {name: value for name, value in variables.items() if value is not None}
    argv = [*start.wrapper, start.argv[0], *arguments]
    state.note({"host_is_starting": True})
    with processes.mark_file(marks.VARIABLE, state.mark) as inherited:
        if not (os.isatty(0) and os.isatty(1)):
            return subprocess.run(argv, env=env, pass_fds=[inherited]).returncode
        os.set_inheritable(inherited, True)
        return process.run_on_terminal(argv, env)


def _keep_window(state: agent_state.AgentState) -> None:
    """So that the person can read why, until they press Enter or the agent is started again."""
    layer.tell("Press Enter to close this window.")
    terminal = state.terminal()
    while state.terminal() == terminal and not select.select([0], [], [], 0.5)[0]:
        pass


@layer.command(common="", errors_as_json=False)
def agent(
    call: layer.Call,
    project: str,
    session: str,
    handle: str,
    *,
    fresh: bool = False,
    cannot_resume: bool = False,
    in_window: bool = False,
    arg: layer.Repeated = (),
) -> int:
    """Run one agent of the plan that you have approved, in this directory.

    Flags:
        project: The project's directory.
        session: The session.
        handle: The agent.
        fresh: Begin a new conversation.
        cannot_resume: The host is too old to name conversations.
        in_window: This is a tmux window that `launch` has opened.
        arg: An argument of the person's own.

    Example:
        amq __agent /srv/app collab lead
    """
    team = consent.approved(project)
    if not (team and (start := team.starts.get(handle))):
        raise consent.ActionNeeded(f"you have approved no plan with {handle} for {project}; run `amq launch` there")
    queue = call.at_root(team.queue, unpinned=True).session(session)
    state, began = agent_state.AgentState(queue, handle), time.monotonic()
    how = "resume"
    if cannot_resume:
        how = "unnamed"
    elif fresh or start.resume_policy != "resume":
        how = "fresh"
    tmux_socket = layer.tmux.socket_of(os.environ) if in_window else ""
    with state.running({"machine": socket.gethostname(), "pid": os.getpid(), "socket": tmux_socket}):
        try:
            status = _run(start, state, queue, _arguments(start, state, call, arg, how))
        except (amq.AmqError, OSError) as error:
            layer.tell(f"amq: {layer.describe_error(error)}")
            status = 1
        if status < 0:  # A signal has ended it, which a shell reports as 128 plus its number.
            status = 128 - status
        is_at_once = time.monotonic() < began + _AT_ONCE
        if is_at_once:
            state.note({"status": status})
        if status == 0:
            state.note({"was_ended_on_purpose": True})
    if 0 < status < 128 and is_at_once:
        again = f"amq launch --session {session}"
        layer.tell(f"amq: {handle} has ended at once, with status {status}. Try again with `{again}`, or with --fresh.")
        if in_window:
            _keep_window(state)
    return status


@layer.command(common="", errors_as_json=False)
def notify(call: layer.Call, base: str, session: str, handle: str, event: str) -> None:
    """Note which conversation the host is in, and run the `notify` of your own that this one has displaced.

    Flags:
        base: The queue.
        session: The session.
        handle: The agent.
        event: What the host says of its turn.

    Example:
        amq __notify /srv/app/.agent-mail collab coder '{}'
    """
    notifying_hosts = [host for host in layer.hosts() if host.can_notify]
    try:
        state = agent_state.AgentState(call.at_root(base, unpinned=True).session(session), handle)
        with suppress(ValueError, AttributeError):  # The event is no JSON object, so it names no conversation.
            for host in notifying_hosts:
                agent_state.learn_from_notification(state, host.name, host.notified_conversation(json.loads(event)))
    finally:
        for program in filter(None, (host.users_notify_command() for host in notifying_hosts)):
            with suppress(OSError, ValueError, subprocess.TimeoutExpired):  # The host would ignore its failure too.
                subprocess.run([*program, event], stdin=subprocess.DEVNULL, timeout=_FOR_NOTIFY)
