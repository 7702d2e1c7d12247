"""`coop`: set a project up, and start an agent in it."""

from __future__ import annotations

import os

from amq.base.errors import AmqError, UsageError
from amq.queue import coop, environment
from amq.toolkit import inputs, output
from amq.toolkit.call import Call
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.toolkit.declare import Name, Repeated, Words


@command(common="root json")
def init(call: Call, *, agents: Words = (), force: bool = False, no_gitignore: bool = False) -> None:
    """Set a project up: a queue, the session `collab`, .amqrc and .gitignore.

    Flags:
        root: Where to put the queue. Default: .agent-mail.
        agents: The roster. Default: claude,codex,user.
        force: Replace the roster, and the root in .amqrc. Mail and other settings are kept.

    Example:
        amq coop init --agents claude,codex
    """
    made = coop.init(call.ctx, call.given_root, agents, force=force, gitignore=not no_gitignore)
    start = "Start each agent in its own terminal, such as: amq coop exec claude"
    call.emit(made.to_json(), f"{made.root} is ready for {', '.join(made.agents)}.", start)


@command(common="root me", runs_program=True)
def exec_(
    call: Call,
    program: str,
    arguments: Repeated = (),
    *,
    session: Name | None = None,
    no_init: bool = False,
    no_gitignore: bool = False,
    y: bool = False,
    no_wake: bool = False,
    require_wake: bool = False,
    wake_inject_mode: str = "auto",
    wake_inject_via: str = "",
    wake_inject_arg: Repeated = (),
) -> None:
    """Become an agent's program, in a terminal that is pinned to its session.

    First it starts `amq wake`, which tells the agent of its mail and ends with it.

    Flags:
        program: The agent, such as claude.
        arguments: Passed to the agent.
        me: The agent's handle. Default: the program's name, or for a known host as in `amq start`.
        root: Use exactly this root, instead of a session.
        session: The session. Default: collab.
        no_init: Fail rather than create a queue or session.
        y: Create a missing queue without asking.
        no_wake: Do not start a waker.
        require_wake: Fail unless a waker has started.
        wake_inject_mode: auto, raw, paste or none.
        wake_inject_via: A program that gives the agent its notices.
        wake_inject_arg: An argument for that program. Repeat it for several.

    Example:
        amq coop exec --session dev claude -- --continue
    """
    from amq.hosts import catalog, launch
    from amq.hosts.wake import from_server, job, processes
    from amq.hosts.wake.options import Options

    if no_wake and require_wake:
        raise UsageError("--no-wake and --require-wake exclude each other; use one")
    Options(wake_inject_mode, wake_inject_via, wake_inject_arg)  # Refuses bad ones before anything is created.
    if session and call.given_root:
        raise UsageError("--session and --root both name the target; use one of them")
    given = call.me() if (call.given_me or "").strip() else ""
    me = given or launch.name_of(program)
    launch.require_handle(me)
    path = launch.find_program(program)
    root = coop.prepare(
        call.ctx,
        me,
        call.given_root,
        session,
        create=not no_init,
        gitignore=not no_gitignore,
        agree=lambda question: y or inputs.confirm(question, default=True),
    )
    # Any other program goes by its own name however many run, as with Go AMQ.
    me = launch.take_handle(program, root, given if me in catalog.INSTALLABLE else me)
    variables = os.environ | environment.pin_to(root, me)
    env = {name: value for name, value in variables.items() if value is not None}
    if no_wake or wake_inject_mode == "none":
        env[from_server.SWITCH] = "0" if no_wake else from_server.NO_TYPING
    if not no_wake:
        flags = [f"--inject-mode={wake_inject_mode}", *(f"--inject-arg={word}" for word in wake_inject_arg)]
        if wake_inject_via:
            flags.append(f"--inject-via={wake_inject_via}")
        try:
            awaits = {processes.AWAITS_SERVER: "1"} if launch.has_server(program, call.ctx) else {}
            processes.start(root.path, me, flags, env | awaits)
        except AmqError as error:
            if require_wake:
                raise AmqError(f"{program} was not started, for want of a waker: {error}") from None
            output.warn(f"{program} starts without a waker: {error}")
    job.become(path, [program, *arguments], env)
