"""`start`: run an agent so that mail always reaches it."""

from __future__ import annotations

import os

from amq.base.errors import AmqError
from amq.cli import install
from amq.mail import locating
from amq.mail.resident import Resident
from amq.queue import environment
from amq.toolkit import inputs, output
from amq.toolkit.call import Call
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.toolkit.declare import Name, Repeated


def _offer_install(call: Call, name: str) -> None:
    from amq.hosts import catalog, launch

    if name not in catalog.INSTALLABLE:
        return
    if launch.complete_install(call.ctx, name, lambda line: output.tell(f"amq: {line}")):
        return
    if not (os.isatty(0) and os.isatty(1)):
        raise AmqError(f"run `amq install {name}` to complete it")
    output.write(f"{name} is not set up for amq in this project. This would change:\n")
    install.install(Call(), [name])


def _agree(question: str) -> bool:
    return os.isatty(0) and inputs.confirm(question, default=True)  # Input that is no terminal is meant for the agent.


@command(common="root me")
def start(call: Call, host: str, arguments: Repeated = (), *, session: Name | None = None) -> None:
    """Run an agent in this terminal, and wake it when mail comes.

    It offers `amq install` if the host lacks that here. The agent runs on a pseudo-terminal of its own, so waking
    works with or without tmux. A wake never submits your draft or answers a dialog.

    Flags:
        host: claude, codex, gemini, opencode, qwen, copilot, or any program that shows a prompt.
        arguments: Passed to the agent. Put `--` before them.
        me: The agent's handle. Default: AM_ME, the one that `install --me` recorded, or the host's name.
        session: Pin the agent to this session. Default: the root that the agent would find by itself.

    Example:
        amq start codex --me reviewer -- --model gpt-5.4
    """
    from amq.hosts import launch

    path, name = launch.find_program(host), launch.name_of(host)
    given = launch.fixed_handle(call.ctx, name, call.me_if_named())
    if not given:
        launch.require_handle(name)
    try:
        _offer_install(call, name)
    except AmqError as error:
        output.warn(f"{name} starts without all of amq's set-up: {error}")
    root = locating.root_for_agent(call, session, _agree)
    me = launch.take_handle(host, root, given)
    variables: dict[str, str | None] = {"AM_ME": me}
    if session or call.given_root:
        variables = environment.pin_to(root, me)
    env = {key: value for key, value in (os.environ | variables).items() if value is not None}
    argv = [host, *launch.own_process_flags(host, path, arguments), *arguments]
    launch.run(Resident(me, root).inbox(), path, argv, env)
