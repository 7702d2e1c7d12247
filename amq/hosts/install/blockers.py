"""What the person has set that keeps an installed host from using amq. `install` leaves it, so it must be said."""

from __future__ import annotations

import os
import shutil
from typing import Any, NamedTuple

from amq.base import codec
from amq.base.errors import AmqError
from amq.hosts.catalog import Host
from amq.hosts.install import installed
from amq.hosts.install.commands import AmqCommand
from amq.hosts.settings import at
from amq.mail.caller import Caller
from amq.queue import pin
from amq.queue.context import VARIABLES, Context

SERVER_FLAGS = ("root", "me", "host", "session")


class Blocker(NamedTuple):
    """A setting in a `file` that the person has to change."""

    file: str
    problem: str

    def __str__(self) -> str:
        return f"In {self.file}, {self.problem}"


def _all_settings(project: str, host: Host) -> dict[str, Any]:
    """By file, the one that prevails first."""
    places = [(project, name) for name in (*host.settings_files, *host.more_files)]
    if host.users_file:
        places.append(installed.users_settings(host))
    contents: dict[str, Any] = {}
    for directory, name in places:
        try:
            contents[os.path.join(directory, name)] = installed.load(directory, name).get((), dict[str, Any]())
        except AmqError:
            continue  # The host itself complains of a file that it cannot read.
    return contents


def _switched_off(project: str, host: Host) -> list[Blocker]:
    """The settings that turn off amq's server or hooks. Of a switch that several files set, the first decides."""
    blockers, files = [], _all_settings(project, host)
    for place, off in host.off_switches.items():
        key = ".".join(place)
        for file, content in files.items():
            value = at(content, *place)
            if isinstance(value, list) and isinstance(off, list):
                blockers += [Blocker(file, f'"{key}" lists "{one}", which turns it off') for one in off if one in value]
            elif isinstance(value, bool):
                if value is off:
                    blockers.append(Blocker(file, f'"{key}" is {codec.dumps(off).decode()}, which turns amq off'))
                break
    if not host.allowed_servers:
        return blockers
    for file, content in files.items():
        if (allowed := at(content, *host.allowed_servers)) and isinstance(allowed, list):
            if "amq" not in allowed:
                blockers.append(Blocker(file, f'"{".".join(host.allowed_servers)}" lacks amq, which turns it off'))
            break
    return blockers


def _is_filled_in(words: str) -> bool:
    """Whether the host puts a variable's value into these words, so that they cannot be checked from here."""
    return "$" in words or "{" in words


def _no_queue(ctx: Context, project: str, command: AmqCommand, variables: dict[str, Any]) -> str:
    """Why the queue that a command's own variables and flags name cannot be used, or ""."""
    variables = variables | dict(word.partition("=")[::2] for word in command.wrapper)
    given = {name: str(value).strip("'\"") for name, value in variables.items() if name in VARIABLES}
    root, session = command.flag("--root") or None, command.flag("--session") or None
    typed = "".join([*given.values(), root or "", session or ""])
    if not typed or _is_filled_in(typed):
        return ""
    try:
        there = Context(lambda _: None, project, ctx.env | given, ctx.identity)
        Caller(there, root, command.flag("--me")).me_if_known()
        pin.own_root(there, root, session).require()
    except AmqError as error:
        return f"the queue that amq is given cannot be used: {error}"
    return ""


def _cannot_start(project: str, command: AmqCommand, folder: object) -> str:
    """What is wrong with the words and the folder that the person has given the server, or ""."""
    if isinstance(folder, str) and not _is_filled_in(folder) and not os.path.isdir(os.path.join(project, folder)):
        return f"the server's folder {folder} does not exist"
    for wrapper in command.wrapper[:1]:
        if not _is_filled_in(wrapper) and not shutil.which(
            os.path.join(project, wrapper) if "/" in wrapper else wrapper
        ):
            return f"the server is started by {wrapper}, which cannot be run"
    for word in command.rest:
        if word.startswith("-") and word.lstrip("-").partition("=")[0] not in SERVER_FLAGS:
            return f"the server is given {word}, which `amq mcp` does not take"
    return ""


def _general_variables(ctx: Context, project: str, host: Host) -> list[Blocker]:
    """Among the variables that the host's settings give to all that it runs."""
    if not host.variables_key:
        return []
    plain = AmqCommand([], [], [], [], in_shell=False)
    blockers = []
    for file, content in _all_settings(project, host).items():
        variables = at(content, host.variables_key)
        if isinstance(variables, dict) and (problem := _no_queue(ctx, project, plain, variables)):
            blockers.append(Blocker(file, problem))
    return blockers


def find(ctx: Context, project: str, host: Host) -> list[Blocker]:
    """All that keeps this host from using amq in the project."""
    blockers = _switched_off(project, host) + _general_variables(ctx, project, host)
    entry = at(installed.load(project, host.server_file).get((), dict[str, Any]()), host.server_key, "amq")
    variables = at(entry, host.server_variables)
    for command in installed.every_command(project, host):
        if command.verb == ["mcp"]:
            file = host.server_file
            problem = _cannot_start(project, command, at(entry, "cwd"))
            problem = problem or _no_queue(ctx, project, command, variables if isinstance(variables, dict) else {})
        else:
            file, problem = host.hook_file, _no_queue(ctx, project, command, {})
        if problem:
            blockers.append(Blocker(os.path.join(project, file), problem))
    return list(dict.fromkeys(blockers))
