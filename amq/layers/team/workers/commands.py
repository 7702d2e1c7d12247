"""`worker`: serve a mailbox with a command or a headless agent."""

from __future__ import annotations

import os
import shlex
import time

import amq
from amq import layer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from amq.layers.team.workers.jobs import Runner
    from amq.layers.team.workers.worker import Event

_MOST_JOBS = 64
_TO_STOP = 30


def _check_runner(program: Sequence[str], agent: str | None, write: bool, unconfined: bool) -> None:
    if bool(program) == bool(agent):
        raise amq.UsageError("a worker runs either an agent or a command; give --agent HOST, or -- COMMAND")
    if (write or unconfined) and not agent:
        flag = "--write" if write else "--unconfined"
        raise amq.UsageError(f"{flag} is for an agent, and a command may do whatever you may; leave it out")
    if write and unconfined:
        raise amq.UsageError("--write grants every request, and --unconfined refuses them all; give one of the two")


def _check_rules(senders: Sequence[str] | None, jobs: int) -> None:
    if not 1 <= jobs <= _MOST_JOBS:
        raise amq.UsageError(f"--jobs is {jobs}; give 1 to {_MOST_JOBS}")
    if senders == []:
        raise amq.UsageError("--from is empty; name the senders, or leave it out to serve everyone in this project")
    for sender in senders or ():
        handle, at, project = sender.partition("@")
        if not layer.is_handle(handle) or (at and not project) or ":" in project:
            raise amq.UsageError(f'--from has "{sender}"; give lower-case handles, such as alice or dave@infra')


def _adapter(typed: str, confined: bool) -> layer.acp.Adapter:
    import importlib.util

    from amq.layers.team.workers import children, confinement

    adapter = layer.acp.find(typed)
    step = f"install it, or name one of {', '.join(layer.acp.known())}"
    children.require(
        adapter.argv[0], f"install it with `npm install -g {adapter.package}`" if adapter.package else step
    )
    # They take a second to import, and by then mail may be on its way.
    for module, package in (("acp", "agent-client-protocol"), ("mcp", "mcp")):
        if not importlib.util.find_spec(module):
            raise layer.missing_extra("a worker with --agent", ModuleNotFoundError(name=package))
    if confined:
        confinement.check(adapter)
    return adapter


def _handle(call: layer.Call) -> str:
    """A worker answers all of a handle's mail, so it must not come by a person's or an agent's unawares."""

    me = call.named_me()
    if me == "user" or (not call.given_me and any(map(os.environ.get, layer.host_variables()))):
        raise amq.UsageError(f"the worker would take the mail of {me}; give it a handle of its own by --me")
    return me


def _environment(queue: layer.Queue, me: str) -> dict[str, str]:
    """A job's own amq commands act as the worker, and not as an agent from whose shell the worker was started."""

    variables = os.environ | dict.fromkeys(layer.host_variables()) | queue.pin_variables(me)
    return {name: value for name, value in variables.items() if value is not None}


def _runner(
    queue: layer.Queue,
    me: str,
    program: Sequence[str],
    adapter: layer.acp.Adapter | None,
    write: bool,
    unconfined: bool,
) -> Runner:
    from amq.layers.team.workers.program import Program

    if not adapter:
        return Program(program, _environment(queue, me))
    from amq.layers.team.workers.agent import AgentRunner
    from amq.layers.team.workers.confinement import Confinement

    records = f"{queue.extension_dir('team', me)}/conversations"
    env = _environment(queue, me)
    confinement = None if write or unconfined else Confinement(adapter, env, queue.base)
    return AgentRunner(adapter, env, records, confinement, may_write=write)


def _show(call: layer.Call, event: Event) -> None:
    from amq.layers.team.workers.jobs import author

    mail = event.message
    if call.json:
        facts = {"event": event.kind, "id": mail.id, "from": author(mail), "thread": mail.thread}
        facts |= {"subject": mail.subject, "detail": event.detail}
        return layer.write_json({"schema_version": 1, **facts, "seconds": event.seconds}, indent=False)
    about = " ".join((mail.subject or mail.body_bytes[:300].decode(errors="ignore"))[:300].split())[:80]
    facts_shown = f"from {author(mail)}: {about}" if event.seconds is None else f"after {event.seconds:.1f} s"
    line = f"{time.strftime('%H:%M:%S')} {layer.short_id(mail.id)} {event.kind} {facts_shown}"
    call.emit(None, f"{line} ({' '.join(event.detail.split())})" if event.detail else line)


def _on_signals(stop: Callable[[], None]) -> None:
    import signal

    def begin_to_stop(*_: object) -> None:
        stop()
        if not signal.getitimer(signal.ITIMER_REAL)[0]:
            signal.alarm(_TO_STOP)  # It ends the process, should a write to a stalled stdout never return.

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As it is under nohup.
        numbers.append(signal.SIGHUP)
    for number in numbers:
        signal.signal(number, begin_to_stop)


@layer.command(runs_program=True, common="root me json", checks_pin=True)
def worker(
    call: layer.Call,
    program: layer.Repeated = (),
    *,
    agent: layer.Name | None = None,
    write: bool = False,
    unconfined: bool = False,
    from_: layer.Words | None = None,
    timeout: layer.Duration = 1800.0,
    jobs: layer.Count = 1,
    lease: layer.Period = 30.0,
    once: bool = False,
    session: layer.Name | None = None,
) -> None:
    """Answer mail with a command or a headless agent, until stopped.

    A command gets the body on stdin, and AMQ_ID, AMQ_FROM, AMQ_THREAD, AMQ_SUBJECT and AMQ_FILES, a folder of the
    attachments. Its stdout is the reply. An agent has one conversation for each thread, and its final text is the
    reply. A job that fails is tried again, up to five times. Ctrl-C gives the jobs back.

    Flags:
        program: The command and its arguments. Put `--` before them.
        agent: claude, codex, gemini, opencode, qwen, copilot, cursor, or the command line of any ACP agent.
        write: Let the agent change files and run commands. Otherwise it only reads this directory.
        unconfined: Run the agent under its own and the checkout's settings, and only refuse what it asks for.
        from_: Decline mail from all but these. Default: everyone in this project. Another's is HANDLE@project.
        timeout: How long a job may run; 0 is for ever.
        jobs: How many run at once.
        lease: How soon the jobs of a killed worker go to another.
        once: End when the inbox is empty.

    Example:
        amq worker --me reviewer --agent codex
        amq worker --me counter -- wc -w
    """
    from amq.layers.team.workers import children
    from amq.layers.team.workers.worker import Rules, Worker

    _check_runner(program, agent, write, unconfined)
    _check_rules(from_, jobs)
    if not 1 <= lease <= 86_400:
        raise amq.UsageError("--lease is too short or too long; give 1s to 24h")
    me, adapter = _handle(call), _adapter(agent, not (write or unconfined)) if agent else None
    if program:
        children.require(program[0])
    queue = call.queue_for_agent(session)
    queue.join(me)
    mailbox = queue.agent_mailbox(me)
    with mailbox.present():
        runner = _runner(queue, me, program, adapter, write, unconfined)
        serving = Worker(
            mailbox, runner, Rules(from_ or (), timeout, lease, jobs, once), lambda event: _show(call, event)
        )
        _on_signals(serving.stop)
        call.hint(f"{me} answers mail in {queue.root} with {shlex.join(adapter.argv if adapter else program)}")
        serving.serve()
