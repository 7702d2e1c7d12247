"""What `doctor` says about the hosts that are set up in this project."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from amq.admin.doctor import Check, Report
from amq.base import text
from amq.base.errors import AmqError, describe
from amq.hosts import catalog
from amq.hosts.catalog import Host
from amq.hosts.install import blockers, installed, planning, programs
from amq.hosts.policy import Policy
from amq.queue import roots

if TYPE_CHECKING:
    from amq.queue.context import Context


def checks(ctx: Context, report: Report) -> list[Check]:
    """What to add to the report on the queue."""
    skills = [_skill(ctx, host, report.roster) for host in catalog.every() if host.go_skills]
    return ([] if report.is_root_unreadable else skills) + _installations(ctx)


def _skill(ctx: Context, host: Host, roster: list[str]) -> Check:
    """Whether a host that this project uses has amq's skill, in the project or in the user's home."""
    name = f"{host.name} skill"
    for folder in host.go_skills:
        file = f"{folder}/amq-cli/SKILL.md"
        for path in (f"{ctx.cwd}/{file}", ctx.nearest(file), f"{ctx.home}/{file}"):
            if os.path.isfile(path):
                return Check(name, "ok", path)
    if not (os.path.isdir(ctx.nearest(f".{host.name}")) or host.name in roster):
        return Check(name, "ok", f"not needed, since {host.name} is not in use here")
    if host.name in catalog.INSTALLABLE:
        fix = f"amq install {host.name}"
    else:
        target = f"~/{host.go_skills[0]}/amq-cli"
        fix = f"mkdir -p {target} && cp {text.quote(planning.SKILL)} {target}/"
    return Check(name, "warn", f"not installed, although this project uses {host.name}", fix)


def _installations(ctx: Context) -> list[Check]:
    """One for each host whose settings in this project mention amq."""
    try:
        project = installed.project_of(ctx)
    except AmqError:
        return []  # The check of the root reports it.
    if project == os.path.realpath(ctx.home):
        return []
    return [*_policy(ctx), *(check for host in catalog.installable().values() if (check := _check(ctx, project, host)))]


def _policy(ctx: Context) -> list[Check]:
    try:
        amqrc = ctx.project_amqrc()
    except AmqError:
        return []  # Another check reports it.
    try:
        Policy(amqrc)
    except AmqError as error:
        fix = text.edit_command(amqrc.path if amqrc else ".amqrc")
        return [Check("Host settings", "warn", f"{error}; the defaults apply", fix)]
    return []


def _missing_from_worktree(ctx: Context, host: Host) -> Check | None:
    main = roots.main_checkout(ctx)
    if not main or not installed.is_installed(installed.project_of(main), host):
        return None
    message = "the main checkout has it, but its settings are not committed, so this worktree lacks them"
    return Check(f"{host.name} install", "warn", message, f"amq install {host.name}")


def _failing_programs(project: str, host: Host) -> list[str]:
    """A name that a wrapper looks up, or that has a variable in it, cannot be checked from here."""
    problems = []
    for command in installed.every_command(project, host):
        program = command.plain_program()
        if program and "$" not in program[0] and (not command.wrapper or os.path.isabs(program[0])):
            problems.append(programs.problem(program, project))
    return list(filter(None, dict.fromkeys(problems)))


def _stale_settings(plan: planning.InstallPlan) -> list[str]:
    """The host's files that the plan would change. The queue's record of handles is not one of them."""
    return [change.path for change in plan.changes if not change.path.startswith(f"{plan.queue}/")]


def _check(ctx: Context, project: str, host: Host) -> Check | None:
    handle, audit, by_hand = host.name, False, []
    try:
        if not installed.is_installed(project, host):
            return _missing_from_worktree(ctx, host)
        audit = installed.is_audited(project, host)
        plan = planning.InstallPlan(ctx, [host.name], audit=audit, keep_programs=True)
        handle = plan.handles[host.name]
        problems = [f"{os.path.relpath(path, project)} is missing or out of date" for path in _stale_settings(plan)]
        problems += [f"{name} is not on the roster" for name in plan.joining]
        problems += _failing_programs(project, host)
        by_hand = blockers.find(ctx, project, host)
        planning.require_extras(audit)
    except (AmqError, OSError) as error:
        problems = [describe(error)]
    name = f"{host.name} install"
    if not (problems or by_hand):
        message = f"MCP server, hooks and skill, as {handle}"
        if host.wake_limit:
            message += f". {host.wake_limit}; `amq start {host.name}` always works"
        return Check(name, "ok", message)
    flags = ["--me", handle] if handle != host.name else []
    fix = text.command("amq", "install", host.name, *flags, *(["--audit"] if audit else []))
    fixes = [fix] if problems else []
    fixes += dict.fromkeys(text.edit_command(blocker.file) for blocker in by_hand)
    message = "; ".join([*problems, *map(str, by_hand)])
    return Check(name, "warn", message, " && ".join(fixes))


def reinstall_commands(ctx: Context) -> list[str]:
    """The `amq install` for each host whose settings in this project are out of date, as after a change of peers."""
    try:
        project = installed.project_of(ctx)
    except AmqError:
        return []  # `amq doctor` reports it.
    hosts = [host for host in catalog.installable().values() if _is_out_of_date(ctx, project, host)]
    return [
        text.command("amq", "install", host.name, *(["--audit"] if installed.is_audited(project, host) else []))
        for host in hosts
    ]


def _is_out_of_date(ctx: Context, project: str, host: Host) -> bool:
    try:
        if not installed.is_installed(project, host):
            return False
        plan = planning.InstallPlan(ctx, [host.name], audit=installed.is_audited(project, host), keep_programs=True)
    except (AmqError, OSError):
        return False  # `amq doctor` reports settings that cannot be read.
    return bool(_stale_settings(plan))
