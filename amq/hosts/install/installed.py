"""What a project's settings say of amq now."""

from __future__ import annotations

import os

from amq.hosts import settings
from amq.hosts.catalog import Host
from amq.hosts.install import commands, entries, plugins
from amq.hosts.install.commands import AmqCommand
from amq.hosts.settings import SettingsFile
from amq.queue import config, layout, setup
from amq.queue.context import Context, current_directory


def project_of(ctx: Context) -> str:
    marks = [os.path.dirname(ctx.nearest(name)) for name in (".amqrc", layout.DEFAULT_ROOT)]
    return os.path.realpath(max(marks, key=len) or setup.project_top(ctx))


def load(project: str, name: str) -> SettingsFile:
    path = os.path.join(project, name)
    return SettingsFile(path, settings.read(path), toml=name.endswith(".toml"))


def hooks(project: str, host: Host, event: str = "") -> list[AmqCommand]:
    """What the project's settings run for an event, by default at the end of a turn."""
    if host.plugins:
        words = plugins.command_in(settings.read(os.path.join(project, host.hook_file)))
        return list(filter(None, [commands.in_words(words, ["hook", host.name])]))
    return list(entries.our_hooks(load(project, host.hook_file), host, event or host.end_event).values())


def server(project: str, host: Host) -> AmqCommand | None:
    return entries.our_server(load(project, host.server_file), host)


def every_command(project: str, host: Host) -> list[AmqCommand]:
    candidates = [server(project, host), *(hook for event in host.events for hook in hooks(project, host, event))]
    return list(filter(None, candidates))


def is_installed(project: str, host: Host) -> bool:
    return bool(server(project, host)) or any(hook.does_only_this() for hook in hooks(project, host))


def is_audited(project: str, host: Host) -> bool:
    return any("--audit" in command.rest for command in every_command(project, host))


def has_consent(project: str, host: Host) -> bool:
    """Whether the person has allowed amq's tools for good."""
    return host.consent is not None and entries.has_consent(load(project, host.consent[0]), host)


def fixed_handles(project: str, host: Host) -> list[str]:
    """For each command its --me, or "". 1.0.0 put that of `install --me` into all of them."""
    return [command.flag("--me") for command in every_command(project, host)]


def users_settings(host: Host) -> tuple[str, str]:
    """The directory and name of the file that holds in all of the user's projects."""
    assert host.users_file
    variable, default, name = host.users_file
    return config.absolute(os.environ.get(variable) or default, current_directory()), name
