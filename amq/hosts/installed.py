"""What a project's settings say of amq now."""

from __future__ import annotations

import os
import shlex
from itertools import pairwise

from amq.core.tree import layout, roots, setup
from amq.hosts import entries, plugins, settings
from amq.hosts.catalog import Host
from amq.hosts.settings import Settings


def project_of(ctx: roots.Context) -> str:
    marks = [os.path.dirname(ctx.nearest(name)) for name in (".amqrc", layout.DEFAULT_ROOT)]
    return os.path.realpath(max(marks, key=len) or setup.project_top(ctx))


def load(project: str, name: str) -> Settings:
    return Settings(path := os.path.join(project, name), settings.read(path), toml=name.endswith(".toml"))


def hook_commands(project: str, host: Host, event: str = "") -> list[str]:
    """What the project's settings run for an event, by default at the end of a turn."""
    if host.plugins:
        command = plugins.command_in(settings.read(os.path.join(project, host.hook_file)))
        return [shlex.join(command)] if command else []
    found = entries.our_hooks(load(project, host.hook_file), host, event or host.end_event)
    return [handler["command"] for handler in found.values()]


def server_command(project: str, host: Host) -> list[str]:
    command = entries.server_command(load(project, host.server_file), host)
    return command if entries.is_our_server(command) else []


def is_installed(project: str, host: Host) -> bool:
    return bool(server_command(project, host) or hook_commands(project, host))


def is_audited(project: str, host: Host) -> bool:
    return any(command.endswith(" --audit") for event in host.events for command in hook_commands(project, host, event))


def has_consent(project: str, host: Host) -> bool:
    """Whether the person has allowed amq's tools for good."""
    return host.consent is not None and entries.has_consent(load(project, host.consent[0]), host)


def program(project: str, host: Host) -> list[str]:
    """The words that run amq."""
    server = server_command(project, host)
    return server[: server.index("mcp")] if "mcp" in server else []


def fixed_handle(project: str, host: Host) -> str:
    """A handle in the commands themselves, where 1.0.0 put that of `install --me`."""
    words = server_command(project, host) or " ".join(hook_commands(project, host)).split()
    return dict(pairwise(words)).get("--me", "")
