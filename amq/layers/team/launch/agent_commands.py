"""What runs in a launched agent's terminal. Only `launch` writes these command lines, so they may change."""

from __future__ import annotations

import json
import os
import select
import socket
import subprocess
import time
import tomllib
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from amq.base.errors import AmqError, describe
from amq.layer import Queue
from amq.layers.team import processes
from amq.layers.team.calls import own_program, unpinned
from amq.layers.team.launch import consent, hosts, marks, probes, seats
from amq.mail.caller import Caller, Resident
from amq.ops import places, queues
from amq.toolkit import output
from amq.toolkit.call import Call
from amq.toolkit.declare import command

if TYPE_CHECKING:
    from amq.queue.roots import Root
    from amq.toolkit.declare import Repeated

_AT_ONCE = 30  # Seconds. A host that fails sooner has probably not started at all.
_FOR_NOTIFY = 10


def _new_id(host: hosts.Host, path: str) -> str:
    if host.name != "cursor":
        return str(uuid.uuid4()) if host.id_flag else ""
    words = (probes.output_of([path, "create-chat"], ".") or "").split()
    if not (words and seats.is_id(words[-1])):
        raise AmqError(f"`{path} create-chat` gave no id; check that you are logged in to Cursor")
    return words[-1]


def _arguments(start: consent.Start, seat: seats.Seat, root: Root, own: Sequence[str], how: str) -> list[str]:
    """Also notes the conversation. `how` is `resume`, `fresh`, or `unnamed` for a host that can do neither."""
    from amq.hosts import launch

    host, path = hosts.named(start.host), start.argv[0]
    assert host
    arguments = [*start.argv[1:], *own]
    arguments += launch.own_process_flags(host.name, path, arguments)
    if host.name == "codex" and how != "unnamed":
        notify = [*own_program(), "__notify", root.base, root.session, seat.handle]
        arguments += ["-c", f"notify={json.dumps(notify, ensure_ascii=False)}"]
    saved, here = seat.conversation(), {"host": host.name, "directory": os.getcwd()}
    if how == "resume" and saved.get("id") and saved.get("host") == host.name and seats.was_held_in(saved, "."):
        seat.remember(here | {"id": saved["id"]})
        return host.to_resume(arguments, saved["id"])
    conversation = "" if how == "unnamed" else _new_id(host, path)
    # Where hooks run, they tell when there is something to resume. Cursor's conversation exists already.
    runs_hooks = launch.has_hooks(host.name, root.ctx) and not set(arguments).intersection(host.without_hooks)
    is_left_to_hooks = runs_hooks and host.name != "cursor"
    seat.remember(here | {"id": "" if is_left_to_hooks else conversation})
    return host.to_begin(arguments, conversation, start.prompt)


def _run(start: consent.Start, seat: seats.Seat, root: Root, arguments: list[str]) -> int:
    from amq.hosts import launch

    launch.take_handle(start.host, root, seat.handle)
    variables = unpinned() | start.env | places.pin_to(root, seat.handle) | {marks.VARIABLE: seat.mark}
    env = {name: value for name, value in variables.items() if value is not None}
    argv = [*start.wrapper, start.argv[0], *arguments]
    seat.note(host_is_starting=True)
    with processes.mark_file(marks.VARIABLE, seat.mark) as inherited:
        if not (os.isatty(0) and os.isatty(1)):
            return subprocess.run(argv, env=env, pass_fds=[inherited]).returncode
        os.set_inheritable(inherited, True)
        inbox = Resident(seat.handle, root).inbox()
        return os.waitstatus_to_exitcode(launch.attend(inbox, start.host, argv[0], argv, env))


def _keep_window(seat: seats.Seat) -> None:
    """So that the person can read why, until they press Enter or the agent is started again."""
    output.tell("Press Enter to close this window.")
    terminal = seat.terminal()
    while seat.terminal() == terminal and not select.select([0], [], [], 0.5)[0]:
        pass


@command(common="")
def agent(
    call: Call,
    project: str,
    session: str,
    handle: str,
    *,
    fresh: bool = False,
    cannot_resume: bool = False,
    in_window: bool = False,
    arg: Repeated = (),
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
    root = queues.session(Caller(places.unpinned_in(call.ctx, call.ctx.cwd), team.queue).root(), session)
    seat, began = seats.Seat(Queue._of(root), handle), time.monotonic()
    how = "unnamed" if cannot_resume else "fresh" if fresh or start.resume_policy != "resume" else "resume"
    tmux_socket = os.environ.get("TMUX", "").rsplit(",", 2)[0] if in_window else ""
    with seat.taken({"machine": socket.gethostname(), "pid": os.getpid(), "socket": tmux_socket}):
        try:
            status = _run(start, seat, root, _arguments(start, seat, root, arg, how))
        except (AmqError, OSError) as error:
            output.tell(f"amq: {describe(error)}")
            status = 1
        is_at_once = time.monotonic() < began + _AT_ONCE
        if is_at_once:
            seat.note(status=status if status >= 0 else 128 - status)
    if 0 < status < 128 and is_at_once:
        again = f"amq launch --session {session}"
        output.tell(
            f"amq: {handle} has ended at once, with status {status}. Try again with `{again}`, or with --fresh."
        )
        if in_window:
            _keep_window(seat)
    return status if status >= 0 else 128 - status


def _users_notify() -> list[str]:
    home = os.environ.get("CODEX_HOME") or os.path.expanduser("~/.codex")
    with suppress(OSError, ValueError), open(f"{home}/config.toml", encoding="utf-8-sig") as file:
        words = tomllib.loads(file.read()).get("notify")
        return list(map(str, words)) if isinstance(words, list) else []
    return []


@command(common="")
def notify(call: Call, base: str, session: str, handle: str, event: str) -> None:
    """Note which conversation Codex is in, and run the `notify` of your own that this one has displaced.

    Flags:
        base: The queue.
        session: The session.
        handle: The agent.
        event: What Codex says of its turn.

    Example:
        amq __notify /srv/app/.agent-mail collab coder '{}'
    """
    try:
        root = queues.session(Caller(places.unpinned_in(call.ctx, call.ctx.cwd), base).root(), session)
        with suppress(ValueError, LookupError, TypeError):
            seats.learn_from_codex(seats.Seat(Queue._of(root), handle), json.loads(event)["thread-id"])
    finally:
        if program := _users_notify():
            with suppress(OSError, ValueError, subprocess.TimeoutExpired):
                subprocess.run([*program, event], stdin=subprocess.DEVNULL, timeout=_FOR_NOTIFY)
