"""Start an agent in this terminal, with its own handle and a waker."""

from __future__ import annotations

import os
import shutil
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import NoReturn

from amq.alerts import standby
from amq.base import process, text
from amq.base.errors import AmqError
from amq.hosts import catalog, identity, registration, state
from amq.hosts.identity import AgentRecord
from amq.hosts.install import installed
from amq.hosts.wake import job, ownership, processes
from amq.hosts.wake.loop import Waker
from amq.hosts.wake.options import Options
from amq.hosts.wake.routes import TerminalRoutes
from amq.hosts.wake.state_watcher import StateWatcher
from amq.mail.mailbox.inbox import Inbox
from amq.mail.receive.reader import Reader
from amq.queue import layout
from amq.queue import operations as queues
from amq.queue.context import Context
from amq.queue.roots import Root


def find_program(program: str) -> str:
    if not (path := shutil.which(program)):
        raise AmqError(f'the program "{program}" was not found; install it, or give its path')
    return path


def name_of(program: str) -> str:
    return os.path.basename(program).lower()


def require_handle(name: str) -> None:
    if not text.is_handle(name):
        raise AmqError(f'"{name}" cannot be a handle; pass --me HANDLE')


def take_handle(program: str, root: Root, given: str) -> str:
    """Register this process as the agent, which it is about to become or to run, and put it on the roster."""
    name, this = name_of(program), process.find(os.getpid()) or process.Process(0, 0, "", 0)
    chosen = given or identity.recorded_handle(root.base, name, root.ctx.own_reach)
    handle = registration.take(AgentRecord(name, this.pid, this.started), root, chosen)
    queues.join(root, layout.check_handle(handle, "--me"))
    return handle


def has_server(program: str, ctx: Context) -> bool:
    """Whether the program is a host that will start amq's MCP server here."""
    host = catalog.find(name_of(program))
    with suppress(AmqError):  # Settings that amq cannot read start no server. `doctor` reports them.
        return host is not None and bool(installed.server(installed.project_of(ctx), host))
    return False


def own_process_flags(program: str, path: str, arguments: Sequence[str]) -> list[str]:
    """What keeps a host out of a shared daemon, which would outlive the agent and keep its variables."""
    host = catalog.find(name_of(program))
    return host.own_process_flags(arguments, lambda: _help_of(path)) if host else []


def _help_of(path: str) -> str:
    try:
        return processes.run([path, "--help"], 20, capture=True)
    except AmqError:
        return ""  # If the program cannot be run at all, starting it will say so.


def complete_install(ctx: Context, name: str, say: Callable[[str], object], me: str | None = None) -> bool:
    """Whether the host is set up here, after giving a linked worktree what the main checkout has."""
    from amq.hosts.install.planning import as_in_main_checkout

    host, project = catalog.named(name), installed.project_of(ctx)
    if installed.server(project, host) and installed.hooks(project, host):
        return True
    if plan := as_in_main_checkout(ctx, host, me):
        plan.apply()
        say(f"{name} is now set up in this worktree, as it is in the main checkout")
    return bool(plan)


def has_hooks(name: str, ctx: Context) -> bool:
    """Whether the host will run amq's hooks here, once the person trusts the folder."""
    from amq.hosts.install import blockers

    with suppress(AmqError):  # amq cannot be installed in this host, or its settings are broken.
        host, project = catalog.named(name), installed.project_of(ctx)
        return bool(installed.hooks(project, host)) and not blockers.find(ctx, project, host)
    return False


def fixed_handle(ctx: Context, name: str, given: str) -> str:
    """The handle that --me in the host's settings forces on the agent, else `given`. It is an error if they differ."""
    try:
        handles = installed.fixed_handles(installed.project_of(ctx), catalog.named(name))
    except AmqError:
        return given  # No host that amq knows, or broken settings, which the host itself reports.
    fixed = next(filter(None, handles), "")
    if fixed and given not in ("", fixed):
        step = f"run `amq install {name}`" if set(handles) == {fixed} else "take their --me out"
        raise AmqError(f"the settings of {name} fix its handle as {fixed}; {step} to free it")
    return fixed or given


def run(inbox: Inbox, path: str, argv: Sequence[str], env: Mapping[str, str]) -> NoReturn:
    """Run the agent, wake it for mail, and end as it does."""
    if not (os.isatty(0) and os.isatty(1)):  # A headless run has no prompt to wake it at.
        job.become(path, argv, env)
    job.end_like(attend(inbox, argv[0], path, argv, env))


def attend(inbox: Inbox, program: str, path: str, argv: Sequence[str], env: Mapping[str, str]) -> int:
    """Run the agent on a pseudo-terminal, and return its wait status. `program` names its host."""
    from amq.hosts.wake.terminal import Terminal

    options = Options(owner=os.getpid(), awaits_server=has_server(program, inbox.root.ctx))
    state.note_start(inbox.mailbox_dir)
    terminal = Terminal(path, argv, env)
    routes = TerminalRoutes(inbox.mailbox_dir, options, terminal)
    with StateWatcher(inbox, terminal).beside(), standby.beside(inbox.root.base), ExitStack() as held:
        threading.Thread(target=_wake, args=(inbox, routes, options, held), daemon=True).start()
        return terminal.relay()


def _wake(inbox: Inbox, routes: TerminalRoutes, options: Options, held: ExitStack) -> None:
    """Be the mailbox's waker. While another agent with this handle is that, stand by."""
    details = {"tty": os.ttyname(0), "wake_mode": routes.mode, "owner_pid": options.owner, "inject_via": ""}
    while True:
        try:
            record = held.enter_context(ownership.hold(inbox, details))
            with Reader(inbox) as reader:
                Waker(reader, routes, options).run(lambda: ownership.is_mine(inbox.mailbox_dir, record))  # noqa: B023
            return  # It was retired.
        except (AmqError, OSError):
            time.sleep(1)  # The screen is the agent's, so there is nowhere to say why. `amq wake check` does.
        finally:
            held.close()
