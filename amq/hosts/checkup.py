"""What `doctor` says about the hosts that are set up in this project."""

from __future__ import annotations

import os
import shutil
from typing import TYPE_CHECKING

from amq import text
from amq.errors import AmqError, describe
from amq.hosts import install, installed
from amq.hosts.catalog import HOSTS, Host

if TYPE_CHECKING:
    from amq.codec import Json
    from amq.core.tree.roots import Context


def checks(ctx: Context) -> list[Json]:
    """One for each host whose settings mention amq."""
    try:
        project = installed.project_of(ctx)
    except AmqError:
        return []
    if project == os.path.realpath(ctx.home):
        return []
    return [check for host in HOSTS.values() if (check := _check(ctx, project, host))]


def _missing_from_worktree(ctx: Context, host: Host) -> Json | None:
    main = ctx.main_checkout()
    if not main or not installed.is_installed(installed.project_of(main), host):
        return None
    message = "the main checkout has it, but its settings are not committed, so this worktree lacks them"
    return {"name": f"{host.name} install", "status": "warn", "message": message, "fix": f"amq install {host.name}"}


def _check(ctx: Context, project: str, host: Host) -> Json | None:
    handle, audit = host.name, False
    try:
        if not installed.is_installed(project, host):
            return _missing_from_worktree(ctx, host)
        program, audit = installed.program(project, host), installed.is_audited(project, host)
        plan = install.Plan(ctx, [host.name], audit=audit, program=program)
        handle = plan.handles[host.name]
        problems = [f"{os.path.relpath(change.path, project)} is missing or out of date" for change in plan.changes]
        problems += [f"{name} is not on the roster" for name in plan.joining]
        if program and not shutil.which(program[0]):
            problems.append(f"{program[0]} cannot be run")
        install.require_extras(audit)
    except (AmqError, OSError) as error:
        problems = [describe(error)]
    name = f"{host.name} install"
    if not problems:
        message = f"MCP server, hooks and skill, as {handle}"
        if host.wake_limit:
            message += f". {host.wake_limit}; `amq start {host.name}` always works"
        return {"name": name, "status": "ok", "message": message}
    flags = ["--me", handle] if handle != host.name else []
    fix = text.command("amq", "install", host.name, *flags, *(["--audit"] if audit else []))
    return {"name": name, "status": "warn", "message": "; ".join(problems), "fix": fix}
