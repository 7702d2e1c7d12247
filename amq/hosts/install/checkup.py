"""What `doctor` says about the hosts that are set up in this project."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from amq.base import text
from amq.base.errors import AmqError, describe
from amq.hosts import catalog
from amq.hosts.catalog import Host
from amq.hosts.install import blockers, installed, planning, programs
from amq.hosts.policy import Policy
from amq.queue import roots

if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.queue.context import Context


def checks(ctx: Context) -> list[Json]:
    """One for each host whose settings mention amq."""
    try:
        project = installed.project_of(ctx)
    except AmqError:
        return []
    if project == os.path.realpath(ctx.home):
        return []
    return [*_policy(ctx), *(check for host in catalog.installable().values() if (check := _check(ctx, project, host)))]


def _policy(ctx: Context) -> list[Json]:
    try:
        amqrc = ctx.project_amqrc()
    except AmqError:
        return []  # Another check reports it.
    try:
        Policy(amqrc)
    except AmqError as error:
        fix = f"${{EDITOR:-vi}} {text.quote(amqrc.path if amqrc else '.amqrc')}"
        return [{"name": "Host settings", "status": "warn", "message": f"{error}; the defaults apply", "fix": fix}]
    return []


def _missing_from_worktree(ctx: Context, host: Host) -> Json | None:
    main = roots.main_checkout(ctx)
    if not main or not installed.is_installed(installed.project_of(main), host):
        return None
    message = "the main checkout has it, but its settings are not committed, so this worktree lacks them"
    return {"name": f"{host.name} install", "status": "warn", "message": message, "fix": f"amq install {host.name}"}


def _failing_programs(project: str, host: Host) -> list[str]:
    """A name that a wrapper looks up, or that has a variable in it, cannot be checked from here."""
    found = []
    for command in installed.every_command(project, host):
        program = command.plain_program()
        if program and "$" not in program[0] and (not command.wrapper or os.path.isabs(program[0])):
            found.append(programs.problem(program, project))
    return list(filter(None, dict.fromkeys(found)))


def _check(ctx: Context, project: str, host: Host) -> Json | None:
    handle, audit, by_hand = host.name, False, []
    try:
        if not installed.is_installed(project, host):
            return _missing_from_worktree(ctx, host)
        audit = installed.is_audited(project, host)
        plan = planning.InstallPlan(ctx, [host.name], audit=audit, keep_programs=True)
        handle = plan.handles[host.name]
        stale = [change.path for change in plan.changes if not change.path.startswith(f"{plan.queue}/")]
        problems = [f"{os.path.relpath(path, project)} is missing or out of date" for path in stale]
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
        return {"name": name, "status": "ok", "message": message}
    flags = ["--me", handle] if handle != host.name else []
    fix = text.command("amq", "install", host.name, *flags, *(["--audit"] if audit else []))
    fixes = [fix] if problems else []
    fixes += dict.fromkeys(f"${{EDITOR:-vi}} {text.quote(obstacle.file)}" for obstacle in by_hand)
    message = "; ".join([*problems, *map(str, by_hand)])
    return {"name": name, "status": "warn", "message": message, "fix": " && ".join(fixes)}
