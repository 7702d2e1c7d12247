"""`worker`: serve a mailbox with a command or a headless agent."""

from __future__ import annotations

import os
import re
import shlex
import signal

import amq
from amq import layer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from amq.layers.team.workers.jobs import Runner

_MOST_JOBS = 64
_TO_STOP = 30
_NAME = "[a-z0-9_][a-z0-9_-]*"
_SENDER = f"{_NAME}(@[^@:]+(:{_NAME})?)?"  # A handle, and a session or a project, or both.
_FIRST_REST = 15  # At a quota, as a multiple of --backoff.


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
        if not re.fullmatch(_SENDER, sender):
            step = "give lower-case handles, such as alice, alice@qa or dave@infra"
            raise amq.UsageError(f'--from has "{sender}"; {step}')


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


def _runner(program: Sequence[str], adapter: layer.acp.Adapter | None, write: bool, unconfined: bool) -> Runner:
    if not adapter:
        from amq.layers.team.workers.program import Program

        return Program(program)
    from amq.layers.team.workers.agent import AgentRunner
    from amq.layers.team.workers.confinement import Confinement

    return AgentRunner(adapter, None if write or unconfined else Confinement(adapter), may_write=write)


def _plans_objection(call: layer.Call, me: str) -> str:
    """Why the team's plan keeps the worker out of the sessions, or "". A plan can be launched in any session."""
    from amq.layers.team.command_context import nearest_plan
    from amq.layers.team.launch import plan

    if not (path := nearest_plan(call)):
        return ""
    team = plan.TeamPlan(plan.project_of(path))
    if any(agent.handle == me for agent in team.agents):
        return f"the team's plan has an agent called {me}; give the worker another handle"
    if team.problems:
        return f"the team's plan cannot be read, and may have an agent called {me} ({team.problems[0]})"
    return ""


def _was_signalled() -> bool:
    """The first signal starts the alarm."""
    return signal.getitimer(signal.ITIMER_REAL)[0] > 0


def _on_signals(stop: Callable[[], None]) -> None:
    def begin_to_stop(*_: object) -> None:
        stop()
        if not _was_signalled():
            signal.alarm(_TO_STOP)  # It ends the process, should a job never let go.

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
    backoff: layer.Period = 2.0,
    once: bool = False,
    session: layer.Name | None = None,
) -> None:
    """Answer mail with a command or a headless agent, until stopped.

    A command gets the body on stdin, and AMQ_ID, AMQ_FROM, AMQ_THREAD, AMQ_SUBJECT and AMQ_FILES, a folder of the
    attachments; AMQ_BY_PERSON is 1 for the person's own mail. Its stdout is the reply. An agent has one conversation
    for each thread, and what it says is the reply. A job that fails is tried five times, while the others run. Ctrl-C
    gives the jobs back.

    To judge a job's patch, end the reply with the line `Verdict: approved` or `Verdict: changes requested`. An agent is
    asked to. A command gets the patch's path as AMQ_PATCH, and the words to ask a model with as AMQ_REVIEW.

    Unless it is pinned or names a root or a session, it serves its handle in every session where no other agent has it.

    Flags:
        program: The command and its arguments. Put `--` before them.
        agent: claude, codex, gemini, opencode, qwen, copilot, cursor, or the command line of any ACP agent.
        write: Let the agent change files and run commands. Otherwise it only reads this directory.
        unconfined: Run the agent under its own and the checkout's settings, and only refuse what it asks for.
        from_: Decline mail from all but these. Default: everyone in this project. Also HANDLE@session or @project.
        timeout: How long a job may run; 0 is for ever.
        jobs: How many run at once.
        lease: How soon the jobs of a killed worker go to another.
        backoff: The pause after a job's first failure. The next ones are 4, 15 and 60 times as long.
        once: End when the inbox is empty, after the last try of any job that fails.
        session: Serve only this session.

    Example:
        amq worker --me reviewer --agent codex
        amq worker --me counter -- wc -w
    """
    import logging
    from contextlib import ExitStack
    from functools import partial

    from amq.layers.team.workers import children
    from amq.layers.team.workers.attempt import Rules, Shared
    from amq.layers.team.workers.log import Log
    from amq.layers.team.workers.quota import QuotaWatch
    from amq.layers.team.workers.retries import Retries
    from amq.layers.team.workers.served import ServedRoots
    from amq.layers.team.workers.state import StateReporter
    from amq.layers.team.workers.worker import Worker

    _check_runner(program, agent, write, unconfined)
    _check_rules(from_, jobs)
    if not 1 <= lease <= 86_400:
        raise amq.UsageError("--lease is too short or too long; give 1s to 24h")
    me, adapter = _handle(call), _adapter(agent, not (write or unconfined)) if agent else None
    if program:
        children.require(program[0])
    queue = call.queue_for_agent(session)
    queue.join(me)
    serves_sessions = session is None and call.sees_the_whole_tree()
    log = Log(call)
    logging.getLogger("amq").addHandler(log)
    roots = ServedRoots(queue, me, partial(_plans_objection, call, me) if serves_sessions else None, log.warn)
    with ExitStack() as ending:
        ending.callback(log.finish, _was_signalled)
        ending.callback(roots.close)
        ending.enter_context(queue.sending_alerts())
        shared = Shared(
            Rules(from_ or (), timeout, lease, once),
            _runner(program, adapter, write, unconfined),
            log,
            StateReporter(roots, log.warn),
            Retries(backoff),
            QuotaWatch(_FIRST_REST * backoff),
        )
        _on_signals(shared.stop)
        roots.refresh()
        where = f"{queue.root} and its sessions" if serves_sessions else queue.root
        call.hint(f"{me} answers mail in {where} with {shlex.join(adapter.argv if adapter else program)}")
        Worker(roots, shared, jobs).serve()
    if log.error:
        raise log.error
