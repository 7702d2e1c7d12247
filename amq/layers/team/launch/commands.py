"""`launch` and `session resume`."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Sequence

import amq
from amq import layer
from amq.layers.team import ignoring, paths, preparing
from amq.layers.team.command_context import (
    nearest_plan,
    own_program,
    reporting,
    restore_ignore_list,
    unpinned,
    without_session,
)
from amq.layers.team.launch import consent, plan, readying, rules
from amq.layers.team.launch.launching import Launch
from amq.layers.team.launch.members import MUST_ACT, Member, Wishes
from amq.layers.team.launch.plan import TeamPlan
from amq.layers.team.upkeep import own_work


def _plan(call: layer.Call) -> TeamPlan:
    if not (path := nearest_plan(call)):
        raise amq.NotFoundError(f"this project has no {plan.FILE}; plan its team with `amq setup`")
    with reporting():
        if (team := TeamPlan(plan.project_of(path))).problems:
            raise plan.Problems(rules.problems(team), "nothing was started")
    return team


def _session(call: layer.Call, team: TeamPlan, session: str | None) -> layer.Queue:
    """The session of the plan's own queue, whichever this terminal is pinned to."""
    in_project = call.in_project_of(team.project)
    if not (in_project and os.path.isdir(in_project.place().base)):
        raise amq.NotFoundError("this project has a plan, but no queue yet; make it with `amq setup -y`")
    if call.given_root:
        named = call.own_place()
        if not (named.session and paths.same(named.base, in_project.place().base)):
            raise amq.UsageError(f"{named.root} is not a session of this project's queue; use --session NAME")
        session = named.session
    return in_project.session(session or team.default_session)


class LaunchFlags:
    """
    Flags:
        launcher: tmux, commands to only print what to run, or auto for your preference.
        fresh: Begin new conversations.
        allow_fresh_fallback: Begin a new conversation where the saved one cannot be resumed.
        approve: Give consent to the plan that has this digest, as a script must.
        arg: HANDLE=WORD or HOST=WORD: an argument of your own for those agents. Repeat it for several.
        prepare_timeout: How long the plan's prepare command may take in one worktree.
        rebind: Ask what to do with agents that run in another tmux than the named launcher uses.
        (ignored): require_agent
    """

    def __init__(
        self,
        call: layer.Call,
        *,
        launcher: layer.Name = "auto",
        fresh: bool = False,
        allow_fresh_fallback: bool = False,
        approve: layer.Name | None = None,
        arg: layer.Repeated = (),
        prepare_timeout: layer.Period = preparing.TIMEOUT,
        rebind: bool = False,
        require_agent: bool = False,
    ) -> None:
        if fresh and allow_fresh_fallback:
            raise amq.UsageError("--fresh and --allow-fresh-fallback exclude each other; use one")
        if rebind and launcher == "auto":
            raise amq.UsageError("--rebind moves the team to a launcher; name one with --launcher")
        if approve:
            consent.check_digest(approve, "--approve")
        self.call, self.launcher, self.approve, self.arguments = call, launcher.strip(), approve, arg
        self.fresh, self.allow_fresh_fallback = fresh, allow_fresh_fallback
        self.rebind, self.prepare_timeout = rebind, prepare_timeout
        self.may_ask = os.isatty(0) and not call.json

    def wishes(self, team: TeamPlan, handles: Sequence[str], *, resumes_only: bool) -> Wishes:
        planned = [agent.handle for agent in team.agents]
        if unknown := [f'"{handle}"' for handle in handles if handle not in planned]:
            step = f"name one of {', '.join(planned)}, or add it with `amq setup`"
            raise amq.NotFoundError(f"the plan has no {', '.join(unknown)}, so nobody was started; {step}")
        names = {name for agent in team.agents for name in (agent.handle, agent.host and agent.host.name)}
        arguments = [(whom, word) for whom, _, word in (typed.partition("=") for typed in self.arguments)]
        for typed, (whom, word) in zip(self.arguments, arguments, strict=True):
            if not word or whom not in names:
                example = f"{team.agents[0].handle}=--verbose"
                raise amq.UsageError(f'--arg "{typed}" needs a handle or host of the plan, as in --arg {example}')
        return Wishes(resumes_only, self.fresh, self.allow_fresh_fallback, arguments, handles)


def _approve(call: layer.Call, project: str, team: consent.Team) -> None:
    call.require_person("approve a plan", "amq launch")
    consent.approve(project, team)


def _has_consent(flags: LaunchFlags, launch: Launch) -> bool:
    project, team = launch.plan.project, launch.team
    if flags.approve and flags.approve != team.digest:
        layer.warn("the plan no longer has the digest that --approve names")
    elif team == (earlier := consent.approved(project)):
        return True
    elif flags.approve:
        _approve(flags.call, project, team)
        return True
    elif not flags.call.json:
        earlier = earlier if earlier and earlier.starts else None  # Consent to its roles or commands is none to a plan.
        layer.tell("The plan has changed since you approved it:" if earlier else f"{plan.FILE} would run:")
        for line in team.in_words(earlier):
            layer.tell(line)
        if flags.may_ask and layer.confirm("Allow this, until the plan changes?"):
            _approve(flags.call, project, team)
            return True
    return False


def _has_news(launch: Launch) -> bool:
    """Whether the plan has changed in what counts while its agents run: `land`'s commands, and the roles."""
    earlier = consent.approved(launch.plan.project) or consent.Team("", {})
    return (earlier.commands, earlier.roles) != (launch.team.commands, launch.team.roles)


def _settle_launcher(flags: LaunchFlags, launch: Launch) -> str:
    """Returns what the person must do first, or ""."""
    if not launch.choose_launcher(flags.launcher):
        launch.halt("launcher_not_available")
        return f"The launcher {flags.launcher} is not available. Use commands, or tmux 3.2 or later."
    if not (elsewhere := launch.out_of_place()):
        return ""
    names = ", ".join(member.handle for member in elsewhere)
    if flags.rebind and flags.may_ask:
        answer = layer.ask(f"Still running in tmux: {names}. Close those windows, or leave them? [Close/leave]")
        if answer in ("", "c", "close"):
            launch.move(elsewhere)
        if answer in ("", "c", "close", "l", "leave"):
            return ""
    launch.halt("rebind_required")
    socket = elsewhere[0].state.terminal().get("socket")
    step = f"End them with `amq stop`, or on a terminal add --launcher {launch.backend} --rebind."
    return f"Still running in the tmux of {socket}: {names}. {step}"


def _prepare(flags: LaunchFlags, queue: layer.Queue, launch: Launch, member: Member) -> None:
    """Give an agent its directory, mailbox and host settings, as `amq start` would, but without asking."""
    assert member.start
    readying.make_ready(flags.call, launch, member, flags.prepare_timeout)
    queue.join(member.handle)
    installation = layer.Installation(flags.call, member.start.host, member.directory)
    installation.check_handle(member.handle)
    if not installation.is_possible():
        return
    lacking = [file for file in installation.files() if not os.path.lexists(file)]
    try:
        if not installation.complete(member.handle):
            raise amq.AmqError(f"run `amq install {member.handle}={member.start.host}` to complete it")
    except amq.AmqError as error:
        return layer.warn(f"{member.handle} starts without amq's tools and hooks: {error}")
    if member.worktree:
        own_work.note_copies(member.worktree, lacking)
        for note in ignoring.hide_copies(member.worktree, installation.files()):
            layer.warn(note)


def _start(flags: LaunchFlags, queue: layer.Queue, launch: Launch) -> str:
    """Returns what the person must do, or ""."""
    needs_consent = launch.wanted or (launch.team.starts and (flags.approve or flags.rebind or _has_news(launch)))
    if needs_consent and not _has_consent(flags, launch):
        launch.halt("untrusted_config_digest")
        return f"To allow it, answer y on a terminal, or add --approve {launch.team.digest}"
    needs_a_launcher = any(member.is_wanted or member.is_running for member in launch.members)
    if needs_a_launcher and (step := _settle_launcher(flags, launch)):
        return step
    with launch.alone():
        restore_ignore_list(launch.plan.project)
        readying.measure_running(launch)
        for member in launch.wanted:
            try:
                _prepare(flags, queue, launch, member)
            except (amq.AmqError, OSError) as error:
                member.hold_back(1, layer.describe_error(error))
        if launch.wanted:
            launch.start()
        else:
            launch.start_nobody()
    return "" if launch.wanted or any(member.is_running for member in launch.members) else "No agent was started."


def _lines(launch: Launch) -> Iterator[str]:
    width = max(len(member.handle) for member in launch.members)
    for member in launch.members:
        words = member.words
        if member.is_wanted and launch.outcome != "action_required":
            conversation = "its own conversation" if member.conversation else "a new conversation"
            place = f", in {os.path.relpath(member.directory)}" if member.worktree else ""
            words = f"{member.agent.command[0]}, with {conversation}{place}" + (f" ({words})" if words else "")
        elif not (member.is_wanted or member.is_running):
            words = f"not started: {words}"
        yield f"{member.handle:{width}}  {words}"
        if member.update and (line := readying.in_words(member.update)):
            yield f"{'':{width}}  {line}"
    if launch.commands:
        yield from ("", "Run each line in a terminal of its own:", *(one["line"] for one in launch.commands))


def _launch(flags: LaunchFlags, session: str | None, handles: Sequence[str] = (), *, resumes_only: bool) -> int:
    call = flags.call
    if session and (problem := plan.name_problem(session)):
        raise amq.UsageError(f"the session {problem}")
    team = _plan(call)
    wishes, queue = flags.wishes(team, handles, resumes_only=resumes_only), _session(call, team, session)
    launch = Launch(team, queue, wishes, own_program(), unpinned())
    step = _start(flags, queue, launch)
    for handle in sorted(set(launch.launched().handles) - {agent.handle for agent in team.agents}):
        layer.warn(
            f"{handle} has left the plan, but runs on; end it with `amq stop {handle} --session {queue.session}`"
        )
    for change in launch.tmux.changed_settings:
        layer.warn(change)
    lines = [*_lines(launch), *filter(None, [step])]
    if target := not step and launch.window_session():
        shows = shlex.join(["amq", "launch", *handles])
        own = "" if queue.session == team.default_session else f", each with --session {queue.session}"
        lines.append(f"The team runs in tmux. `{shows}` shows it, and `amq stop` ends it{own}.")
        lines.append(f'To write to it: amq send {launch.members[0].handle} "TEXT"')
    call.emit(launch.report(), *lines)
    if target and flags.may_ask and os.isatty(1) and launch.code != MUST_ACT:
        launch.tmux.attach(target)
    return launch.code


@layer.command(first=LaunchFlags, errors_as_json=False)
def launch(flags: LaunchFlags, handles: layer.Words = (), *, session: layer.Name | None = None) -> int:
    """Start the team that `amq setup` has planned, or those of it that have ended.

    Each agent gets a tmux window and this terminal's variables, is pinned to the session, is woken by mail, and goes on
    with its own conversation and the requests that it owes. A new or changed plan needs your consent first. A
    worktree with no work of its own moves to your HEAD. On a terminal, it then shows the team. It fails if no agent
    runs.

    Flags:
        handles: The agents to start, each as HANDLE or HANDLE@SESSION. Default: all of the plan.
        session: The session. Default: the plan's.
        root: The session, by its root.
        (ignored): me strict

    Example:
        amq launch
    """
    handles, session = without_session(handles, session, "launch")
    if session and flags.call.given_root:
        raise amq.UsageError("--session and --root both name the session; use one of them")
    return _launch(flags, session, handles, resumes_only=False)


@layer.command(common="me json strict", first=LaunchFlags, errors_as_json=False)
def resume(flags: LaunchFlags, name: layer.Name) -> int:
    """Bring a session's agents back, each into its own conversation.

    It is as `launch`, but starts no agent that has never run in this session.

    Flags:
        name: The session.
        (ignored): me strict

    Example:
        amq session resume collab
    """
    return _launch(flags, name, resumes_only=True)
