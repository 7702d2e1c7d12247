"""What `doctor` says about the hosts that are set up in this project."""

from __future__ import annotations

import os
import shutil
from itertools import pairwise
from typing import TYPE_CHECKING

from amq import text
from amq.errors import AmqError, describe
from amq.hosts import install
from amq.hosts.catalog import HOSTS, Host

if TYPE_CHECKING:
    from amq.codec import Json
    from amq.core.roots import Context


def checks(ctx: Context) -> list[Json]:
    """One for each host whose settings mention amq."""
    try:
        project = install.project_of(ctx)
    except AmqError:
        return []
    if project == os.path.realpath(ctx.home):
        return []
    return [check for host in HOSTS.values() if (check := _check(ctx, project, host))]


def _check(ctx: Context, project: str, host: Host) -> Json | None:
    me, handle, audit = None, host.name, False
    try:
        if not install.is_installed(project, host):
            return None
        server = install.server_command(project, host)
        me = dict(pairwise(server or install.hook_commands(project, host)[0].split())).get("--me")
        handle = me or handle
        program = server[: server.index("mcp")] if "mcp" in server else []
        audit = install.is_audited(project, host)
        plan = install.Plan(ctx, [host.name], me, audit=audit, program=program)
        problems = [f"{os.path.relpath(change.path, project)} is missing or out of date" for change in plan.changes]
        problems += [f"{name} is not on the roster" for name in plan.joining]
        if program and not shutil.which(program[0]):
            problems.append(f"{program[0]} cannot be run")
        install.require_extras(audit)
    except (AmqError, OSError) as error:
        problems = [describe(error)]
    name = f"{host.name} install"
    if not problems:
        return {"name": name, "status": "ok", "message": f"MCP server, hooks, skill and sandbox access, as {handle}"}
    fix = text.command("amq", "install", host.name, *(["--me", me] if me else []), *["--audit"] * audit)
    return {"name": name, "status": "warn", "message": "; ".join(problems), "fix": fix}
