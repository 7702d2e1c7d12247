"""What the person has set that keeps an installed host from using amq. `install` leaves it, so it must be said."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from amq import codec
from amq.core.tree import pin, roots
from amq.errors import AmqError
from amq.hosts import installed
from amq.hosts.catalog import Host
from amq.hosts.commands import Command


class Obstacle(NamedTuple):
    file: str
    problem: str

    def __str__(self) -> str:
        return f"In {self.file}, {self.problem}"


def _at(value: Any, place: tuple[str, ...]) -> Any:
    for key in place:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _all_settings(project: str, host: Host) -> dict[str, Any]:
    """By file, the one that prevails first."""
    places = [(project, name) for name in (*host.settings_files, *host.more_files)]
    if host.users_file:
        places.append(installed.users_settings(host))
    found: dict[str, Any] = {}
    for directory, name in places:
        try:
            found[os.path.join(directory, name)] = installed.load(directory, name).get((), dict[str, Any]())
        except AmqError:
            continue  # The host itself complains of a file that it cannot read.
    return found


def _switched_off(project: str, host: Host) -> list[Obstacle]:
    found, files = [], _all_settings(project, host)
    for place, off in host.off_switches.items():
        key = ".".join(place)
        for file, content in files.items():
            value = _at(content, place)
            if isinstance(value, list) and off in value:
                found.append(Obstacle(file, f'"{key}" lists "{off}", which turns it off'))
            elif isinstance(value, bool):
                if value is off:
                    found.append(Obstacle(file, f'"{key}" is {codec.dumps(off).decode()}, which turns amq off'))
                break
    for file, content in files.items() if host.allowed_servers else ():
        if (allowed := _at(content, host.allowed_servers)) and isinstance(allowed, list):
            if "amq" not in allowed:
                found.append(Obstacle(file, f'"{".".join(host.allowed_servers)}" lacks amq, which turns it off'))
            break
    return found


def _no_queue(ctx: roots.Context, project: str, command: Command, variables: dict[str, Any]) -> str:
    """Why the queue that a command's own variables and flags name cannot be used, or ""."""
    variables = variables | dict(word.partition("=")[::2] for word in command.wrapper)
    given = {name: str(value).strip("'\"") for name, value in variables.items() if name in roots.VARIABLES}
    root, session = command.flag("--root") or None, command.flag("--session") or None
    typed = "".join([*given.values(), root or "", session or ""])
    if not typed or "$" in typed or "{" in typed:  # The host fills those in.
        return ""
    try:
        there = roots.Context(lambda _: None, project, ctx.env | given)
        there.me_if_known(command.flag("--me"), root)
        pin.own_root(there, root, session).require()
    except AmqError as error:
        return f"the queue that amq is given cannot be used: {error}"
    return ""


def find(ctx: roots.Context, project: str, host: Host) -> list[Obstacle]:
    found = _switched_off(project, host)
    entry = installed.load(project, host.server_file).get((), dict[str, Any]())
    variables = _at(entry, (host.server_key, "amq", host.server_variables))
    for command in installed.every_command(project, host):
        is_server = command.verb == ["mcp"]
        if problem := _no_queue(ctx, project, command, variables if is_server and isinstance(variables, dict) else {}):
            found.append(Obstacle(os.path.join(project, host.server_file if is_server else host.hook_file), problem))
    return list(dict.fromkeys(found))
