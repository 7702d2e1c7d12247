"""What amq puts in a host's settings, and how it knows those entries again.

An update adds what is missing and changes only amq's own words, so whatever the person has changed stays.
"""

from __future__ import annotations

import copy
import shlex
from collections.abc import Callable, Sequence
from typing import Any

from amq.hosts.catalog import Host
from amq.hosts.install import commands
from amq.hosts.install.commands import AmqCommand
from amq.hosts.jsonc import Path
from amq.hosts.settings import SettingsFile


def server_words(settings: SettingsFile, host: Host) -> list[str]:
    """The command of the server called amq, whoever wrote it; empty if there is none."""
    at = (host.server_key, "amq")
    if not settings.get(at, {}):
        return []
    if host.command_is_list:
        return list(map(str, settings.get((*at, "command"), list[Any]()))) or [""]
    return [settings.get((*at, "command"), ""), *map(str, settings.get((*at, "args"), []))]


def our_server(settings: SettingsFile, host: Host) -> AmqCommand | None:
    return commands.in_words(server_words(settings, host), ["mcp"])


def _add_missing(settings: SettingsFile, at: Path, options: dict[str, Any], merged: Sequence[str] = ()) -> None:
    """Add each option that is missing. Those in `merged` are lists, which gain the members that they lack."""
    for key, value in options.items():
        if key in merged:
            set_members(settings, (*at, key), value, ())
        elif key not in settings.get(at, dict[str, Any]()):
            settings.put((*at, key), copy.deepcopy(value))


def set_server(
    settings: SettingsFile, host: Host, program: Sequence[str], update: Callable[[AmqCommand], AmqCommand]
) -> None:
    at = (host.server_key, "amq")
    existing = our_server(settings, host)
    words = (
        update(existing).with_flag("--host", host.name).words() if existing else [*program, "mcp", "--host", host.name]
    )
    if host.command_is_list:
        settings.put((*at, "command"), words)
    elif words != server_words(settings, host):
        settings.put((*at, "command"), words[0])
        settings.put((*at, "args"), words[1:])
    _add_missing(settings, at, dict(host.server_options), host.merged_server_options)


def remove_server(settings: SettingsFile, host: Host) -> None:
    if our_server(settings, host):
        settings.delete((host.server_key, "amq"))


def our_hooks(settings: SettingsFile, host: Host, event: str) -> dict[Path, AmqCommand]:
    """The handlers that run `amq hook HOST`, by their place."""
    lists: list[Path] = [("hooks", event)]
    if not host.flat_hooks:
        lists = [("hooks", event, index, "hooks") for index in range(len(settings.get(("hooks", event), [])))]
    places = [(*at, index) for at in lists for index in range(len(settings.get(at, [])))]
    lines = {at: settings.get((*at, "command"), "").removeprefix(host.rewake_guard) for at in places}
    return {at: command for at, line in lines.items() if (command := commands.in_line(line, ["hook", host.name]))}


def _is_waiter(command: AmqCommand) -> bool:
    """Whether it is the hook that waits for mail in the background."""
    return "--rewake" in " ".join(command.words())


def _set_hook(
    settings: SettingsFile,
    host: Host,
    event: str,
    program: Sequence[str],
    update: Callable[[AmqCommand], AmqCommand],
    audit: bool,
) -> None:
    """Bring amq's handlers for one event up to date, and add those that are missing."""
    audit = audit and event in host.after_tool_events
    existing = our_hooks(settings, host, event)
    for at, old in existing.items():
        new = update(old).with_flag("--audit") if audit else update(old).without_flag("--audit")
        if new != old or (_is_waiter(old) and not old.wrapper):
            guard = host.rewake_guard if _is_waiter(old) else ""
            settings.put((*at, "command"), guard + " ".join(new.words()))
        if old.does_only_this():
            _add_missing(settings, at, {**host.hook_options, **(host.rewake_options if _is_waiter(old) else {})})
    line = shlex.join([*program, "hook", host.name, *(["--audit"] if audit else [])])
    plain = {"command": line, **host.hook_options}
    missing = [plain] if all(map(_is_waiter, existing.values())) else []
    if event in host.rewake_events and not any(map(_is_waiter, existing.values())):
        missing.append(plain | {"command": f"{host.rewake_guard}{line} --rewake", **host.rewake_options})
    if host.flat_hooks:
        for handler in missing:
            settings.append(("hooks", event), handler)
    elif missing:
        group = {"matcher": host.edit_matcher} if event == host.edit_event else {}
        settings.append(("hooks", event), group | {"hooks": missing})


def set_hooks(
    settings: SettingsFile,
    host: Host,
    program: Sequence[str],
    update: Callable[[AmqCommand], AmqCommand],
    *,
    audit: bool,
) -> None:
    if host.flat_hooks and "version" not in settings.get((), {}):
        settings.put(("version",), 1)
    for event in host.events:
        if audit or event not in host.audit_events:
            _set_hook(settings, host, event, program, update, audit)
        else:
            _remove_hook(settings, host, event)


def _remove_hook(settings: SettingsFile, host: Host, event: str) -> None:
    for at, command in reversed(our_hooks(settings, host, event).items()):
        if command.does_only_this():
            # A group is invalid without handlers, even if the person gave it a matcher.
            settings.delete(at if host.flat_hooks or len(settings.get(at[:-1], [])) > 1 else at[:-2])


def remove_hooks(settings: SettingsFile, host: Host) -> None:
    had_more = settings.get((), {}) != {"version": 1}
    for event, groups in list(settings.get(("hooks",), dict[str, Any]()).items()):
        # Gemini CLI keeps switches beside its events.
        if event in host.events or (isinstance(groups, list) and all(isinstance(group, dict) for group in groups)):
            _remove_hook(settings, host, event)
    if had_more and settings.get((), {}) == {"version": 1}:
        settings.delete(("version",))


def has_consent(settings: SettingsFile, host: Host) -> bool:
    assert host.consent
    _, at, value = host.consent
    if _is_in_server_entry(host, at):
        return bool(settings.get(at[:-1], dict[str, Any]()).get(at[-1]) == value)
    return value in settings.get(at, list[Any]())


def _is_in_server_entry(host: Host, at: Path) -> bool:
    return at[:2] == (host.server_key, "amq")


def set_consent(settings: SettingsFile, host: Host, *, given: bool) -> None:
    """Give or withdraw standing consent. A consent inside amq's server entry is removed only with that entry."""
    assert host.consent
    _, at, value = host.consent
    if not _is_in_server_entry(host, at):
        set_members(settings, at, [value] if given else [], [value])
    elif given:
        settings.put(at, value)


def set_members(settings: SettingsFile, at: Path, add: Sequence[object], drop: Sequence[object]) -> None:
    """Change the list at a place. A member that is in both `add` and `drop` stays."""
    for index, member in reversed(list(enumerate(settings.get(at, list[Any]())))):
        if member in drop and member not in add:
            settings.delete((*at, index))
    for member in add:
        if member not in settings.get(at, []):
            settings.append(at, copy.deepcopy(member))
