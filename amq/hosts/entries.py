"""What amq puts in a host's settings, and how it knows those entries again. Without a command, each takes them out."""

from __future__ import annotations

import copy
import os
import re
import shlex
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from amq.hosts.catalog import Host
from amq.hosts.hooks import AFTER_TOOL
from amq.hosts.jsonc import Path
from amq.hosts.settings import Settings

_REWAKE = {
    "asyncRewake": True,
    "timeout": 7 * 24 * 3600,  # A week, in seconds. The host ends the waiter then, and the next turn starts another.
    # What the model and the person see in place of "Stop hook blocking error". A version without them ignores them.
    "rewakeMessage": "Mail has come.",
    "rewakeSummary": "amq has new mail",
}
# In a run with nobody at it, Claude Code may wait for the waiter, and so hang until mail comes.
_IF_ATTENDED = '[ "$CLAUDE_CODE_SESSION_ATTENDED" = 0 ] || exec '


def server_command(settings: Settings, host: Host) -> list[str]:
    """The command of the server called amq, whoever wrote it; empty if there is none."""
    at = (host.server_key, "amq")
    if not settings.get(at, {}):
        return []
    if host.command_is_list:
        return list(map(str, settings.get((*at, "command"), list[Any]()))) or [""]
    return [settings.get((*at, "command"), ""), *map(str, settings.get((*at, "args"), []))]


def is_our_server(command: Sequence[str]) -> bool:
    return ("amq", "mcp") in pairwise(map(os.path.basename, command))


def set_server(settings: Settings, host: Host, command: Sequence[str]) -> None:
    at = (host.server_key, "amq")
    if command:
        # Key by key, so that what the person added to the entry stays.
        entry: dict[str, Any] = {"command": command[0], "args": list(command[1:])}
        if host.command_is_list:
            entry = {"command": list(command)}
        for key, value in {**entry, **host.server_options}.items():
            if key == "env_vars":
                set_members(settings, (*at, key), value, ())
            else:
                settings.put((*at, key), copy.deepcopy(value))
    elif is_our_server(server_command(settings, host)):
        settings.delete(at)


def our_hooks(settings: Settings, host: Host, event: str) -> dict[Path, Any]:
    """Handlers that run `amq hook HOST` and nothing else, by their place."""
    ours = re.compile(
        rf"((\S*/)?amq|'[^']*/amq'|(\S+|'[^']*') -m amq) hook {host.name}( --me \S+)?( --rewake| --audit)?"
    )
    lists: list[Path] = [("hooks", event)]
    if not host.flat_hooks:
        lists = [("hooks", event, index, "hooks") for index in range(len(settings.get(("hooks", event), [])))]
    places = [(*at, index) for at in lists for index in range(len(settings.get(at, [])))]
    commands = {at: settings.get((*at, "command"), "").removeprefix(_IF_ATTENDED) for at in places}
    return {at: settings.get(at, {}) for at in places if ours.fullmatch(commands[at])}


def _handlers(host: Host, event: str, command: Sequence[str], audit: bool) -> list[Any]:
    if not command or event not in host.events or (event == host.failure_event and not audit):
        return []
    line = shlex.join(command)
    if audit and event in AFTER_TOOL:
        line += " --audit"
    plain = {"command": line, **host.hook_options}
    waiter = plain | {"command": f"{_IF_ATTENDED}{line} --rewake", **_REWAKE}
    return [plain, waiter] if event in host.rewake_events else [plain]


def set_hooks(settings: Settings, host: Host, command: Sequence[str], *, audit: bool = False) -> None:
    if command and host.flat_hooks and "version" not in settings.get((), {}):
        settings.put(("version",), 1)
    # Gemini CLI keeps switches beside its events.
    present = [
        event
        for event, groups in settings.get(("hooks",), dict[str, Any]()).items()
        if isinstance(groups, list) and all(isinstance(group, dict) for group in groups)
    ]
    for event in dict.fromkeys((*host.events, *present)):
        found, wanted = our_hooks(settings, host, event), _handlers(host, event, command, audit)
        if list(found.values()) == wanted:
            continue
        for at in reversed(found):
            # A group is invalid without handlers, even if the person gave it a matcher.
            settings.delete(at if host.flat_hooks or len(settings.get(at[:-1], [])) > 1 else at[:-2])
        group = {"matcher": host.edit_matcher} if event == host.edit_event else {}
        for item in wanted if host.flat_hooks or not wanted else [group | {"hooks": wanted}]:
            settings.append(("hooks", event), item)
        if settings.get((), {}) == {"version": 1}:
            settings.delete(("version",))


def has_consent(settings: Settings, host: Host) -> bool:
    assert host.consent
    _, at, value = host.consent
    if value is True:
        return settings.get(at[:-1], dict[str, Any]()).get(at[-1]) is True
    return value in settings.get(at, list[Any]())


def set_consent(settings: Settings, host: Host, *, given: bool) -> None:
    """A flag lies in amq's server entry, and goes when that does."""
    assert host.consent
    _, at, value = host.consent
    if value is not True:
        set_members(settings, at, [value] if given else [], [value])
    elif given:
        settings.put(at, True)


def set_members(settings: Settings, at: Path, add: Sequence[object], drop: Sequence[object]) -> None:
    for index, member in reversed(list(enumerate(settings.get(at, list[Any]())))):
        if member in drop and member not in add:
            settings.delete((*at, index))
    for member in add:
        if member not in settings.get(at, []):
            settings.append(at, copy.deepcopy(member))
