"""For each host, the settings by which it refuses to read a file, or asks its user first."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from amq.hosts.denials import patterns
from amq.hosts.denials.sources import Rule, Sources, at, files_in, load, parse, strings_at, system_folder

_READ_RULE = re.compile(r"(?:Read|ReadFile|read_file)(?:\((.*)\))?", re.DOTALL)


def _read_rules(sources: Sources, source: str, entries: Iterable[str]) -> Iterator[Rule]:
    """Entries such as `Read(./secrets/**)`, which Claude Code, Qwen Code and Cursor share."""
    for entry in entries:
        if not (rule := _READ_RULE.fullmatch(entry.strip())):
            continue
        pattern = (rule[1] or "").strip()
        if not pattern:
            tests: list[patterns.Test] = [patterns.everything]
        elif pattern.startswith("/") and not pattern.startswith("//"):
            # One slash starts at the project, at the settings' own folder or at the disk's root, by host and file.
            tests = [patterns.glob(start, pattern) for start in (*sources.projects, os.path.dirname(source), "/")]
        elif pattern.startswith(("/", "~", "..")):
            tests = sources.paths(pattern, sources.projects)
        else:
            tests = sources.paths("**/" + pattern.removeprefix("./"), sources.projects)
        yield from (Rule(source, test) for test in tests)


def _denied_or_asked(content: dict[str, Any]) -> list[str]:
    return strings_at(content, "permissions", "deny") + strings_at(content, "permissions", "ask")


def claude(sources: Sources) -> Iterator[Rule]:
    managed = system_folder("claude-code", "ClaudeCode")
    files = load(
        [
            f"{sources.users_folder('CLAUDE_CONFIG_DIR', '~/.claude')}/settings.json",
            *sources.in_projects(".claude/settings.json", ".claude/settings.local.json"),
            f"{managed}/managed-settings.json",
            *files_in(f"{managed}/managed-settings.d", ".json"),
        ]
    )
    for value in sources.values_of("--settings"):
        if value.lstrip().startswith("{"):
            files["--settings"] = parse("--settings", value)
        elif value.endswith(".json"):
            files |= load(sources.in_projects(value))
    for path, content in files.items():
        yield from _read_rules(sources, path, _denied_or_asked(content))
        hidden = strings_at(content, "sandbox", "filesystem", "denyRead")
        for credential in at(content, "sandbox", "credentials", "files") or ():
            hidden += strings_at(credential, "path")
        for pattern in hidden:
            yield from sources.hidden_by_sandbox(path, pattern, [*sources.projects, os.path.dirname(path)])
    for value in sources.values_of("--disallowedTools", "--disallowed-tools"):
        yield from _read_rules(sources, "--disallowedTools", re.findall(r"\w+(?:\([^)]*\))?", value))


def _codex_denied(filesystem: Any) -> Iterator[str]:
    """The patterns that a profile's `filesystem` table denies. One that is relative starts at the workspace."""
    for place, access in filesystem.items() if isinstance(filesystem, dict) else ():
        if place in (":workspace_roots", ":project_roots"):
            place = "."
        elif place.startswith(":"):  # Such as the whole disk or the temporary folder, which a workspace outranks.
            continue
        if isinstance(access, dict):
            yield from (f"{place}/{below}" for below, inner in access.items() if inner in ("deny", "none"))
        elif access in ("deny", "none"):
            yield place


def codex(sources: Sources) -> Iterator[Rule]:
    paths = [
        *files_in(sources.users_folder("CODEX_HOME", "~/.codex"), "config.toml"),  # With those of its profiles.
        *sources.in_projects(".codex/config.toml"),
        *files_in("/etc/codex", ".toml"),
    ]
    for path, content in load(paths).items():
        denied = strings_at(content, "permissions", "filesystem", "deny_read")
        # Every permission profile counts, since the user can switch to any of them in the middle of a conversation.
        profiles = at(content, "permissions")
        for profile in profiles.values() if isinstance(profiles, dict) else ():
            denied += _codex_denied(at(profile, "filesystem"))
        for pattern in denied:
            yield from sources.hidden_by_sandbox(path, pattern, [*sources.projects, os.path.dirname(path)])


def _gemini_policies(sources: Sources, paths: Iterable[str]) -> Iterator[Rule]:
    """The rules of one tier, of which the matching one with the highest priority decides."""
    files = load(file for path in paths for file in (files_in(path, ".toml") if os.path.isdir(path) else [path]))
    about_reading = [
        (path, rule, re.compile(str(rule.get("argsPattern", ""))))
        for path, content in files.items()
        for rule in content.get("rule", ())
        if {"read_file", "*"} & set(strings_at(rule, "toolName")) and not at(rule, "mcpName")
    ]

    def is_refused_by(file: str, path: str) -> bool:
        for spelling in (path, *(os.path.relpath(path, project) for project in sources.projects)):
            # Gemini CLI matches against the call's JSON, in which it puts a NUL around each argument.
            argument = f'"file_path":{json.dumps(spelling, ensure_ascii=False)}'
            matching = [
                (rule.get("priority", 0), rule.get("decision") != "allow", source)
                for source, rule, pattern in about_reading
                if pattern.search(f"{{\0{argument}\0}}") and _holds_by_default(rule)
            ]
            if matching:
                _, is_refused, source = max(matching)
                if is_refused and source == file:
                    return True
        return False

    for file in files:
        yield Rule(file, partial(is_refused_by, file))


def _holds_by_default(rule: dict[str, Any]) -> bool:
    """Whether it holds for the main agent in the usual approval mode."""
    return "default" in (strings_at(rule, "modes") or ["default"]) and not rule.get("subagent")


def gemini(sources: Sources) -> Iterator[Rule]:
    own, system = f"{sources.users_folder('GEMINI_CLI_HOME', '~')}/.gemini", system_folder("gemini-cli", "GeminiCli")
    files = load(
        [
            f"{own}/settings.json",
            *sources.in_projects(".gemini/settings.json"),
            *files_in(system, ".json"),
            *sources.named_by("GEMINI_CLI_SYSTEM_SETTINGS_PATH"),
        ]
    )
    ignore_files = [".geminiignore"]
    users_policies = [f"{own}/policies", *sources.values_of("--policy")]
    admins_policies = [f"{system}/policies", *sources.values_of("--admin-policy")]
    for path, content in files.items():
        tools = strings_at(content, "tools", "exclude") + strings_at(content, "tools", "confirmationRequired")
        yield from _read_rules(sources, path, tools)
        ignore_files += strings_at(content, "context", "fileFiltering", "customIgnoreFilePaths")
        users_policies += strings_at(content, "policyPaths")
        admins_policies += strings_at(content, "adminPolicyPaths")
    yield from sources.ignore_files(*ignore_files)
    for tier in (users_policies, admins_policies):
        yield from _gemini_policies(sources, [sources.absolute(path) for path in tier])


def qwen(sources: Sources) -> Iterator[Rule]:
    paths = [
        f"{sources.users_folder('QWEN_HOME', '~/.qwen')}/settings.json",
        *sources.in_projects(".qwen/settings.json"),
        *files_in(system_folder("qwen-code", "QwenCode"), ".json"),
        *sources.named_by("QWEN_CODE_SYSTEM_SETTINGS_PATH"),
    ]
    ignore_files = [".qwenignore", ".agentignore", ".aiignore"]
    for path, content in load(paths).items():
        tools = strings_at(content, "tools", "exclude") + strings_at(content, "tools", "disabled")
        yield from _read_rules(sources, path, _denied_or_asked(content) + tools)
        ignore_files += strings_at(content, "context", "fileFiltering", "customIgnoreFiles")
    yield from sources.ignore_files(*ignore_files)


def _opencode_permission(sources: Sources, source: str, permission: Any) -> Rule:
    """Of the patterns that match, the last one decides. A `*` also matches slashes."""
    actions: list[tuple[str, Any]] = []
    for tool, setting in (permission if isinstance(permission, dict) else {"*": permission or "allow"}).items():
        if fnmatchcase("read", tool):
            actions += setting.items() if isinstance(setting, dict) else [("*", setting)]
    actions = [(re.sub(r"^(~|\$HOME)", lambda _: sources.home, pattern), action) for pattern, action in actions]

    def forbids(path: str) -> bool:
        for project in sources.projects:
            if not path.startswith(f"{project}/"):
                continue
            spellings = (path.lower(), path.removeprefix(f"{project}/").lower())
            for pattern, action in reversed(actions):
                if any(fnmatchcase(spelling, pattern.lower().replace("[", "[[]")) for spelling in spellings):
                    if action != "allow":
                        return True
                    break
        return False

    return Rule(source, forbids)


def opencode(sources: Sources) -> Iterator[Rule]:
    folders = [
        f"{sources.users_folder('XDG_CONFIG_HOME', '~/.config')}/opencode",
        f"{sources.home}/.opencode",
        *sources.projects,
        *sources.in_projects(".opencode"),
        *sources.named_by("OPENCODE_CONFIG_DIR"),
        system_folder("opencode", "opencode"),
    ]
    paths = [f"{folder}/opencode.{suffix}" for folder in folders for suffix in ("json", "jsonc")]
    files = load([f"{folders[0]}/config.json", *paths, *sources.named_by("OPENCODE_CONFIG")])
    for variable in ("OPENCODE_CONFIG_CONTENT", "OPENCODE_PERMISSION"):
        files[variable] = parse(variable, sources.environment.get(variable))
    files["OPENCODE_PERMISSION"] = {"permission": files["OPENCODE_PERMISSION"]}
    # Each file is judged by itself, so that a project's settings cannot lift what the user's deny.
    for source, content in files.items():
        yield _opencode_permission(sources, source, at(content, "permission"))
        yield _opencode_permission(sources, source, at(content, "agent", "build", "permission"))
        if at(content, "tools", "read") is False:
            yield Rule(source, patterns.everything)


def cursor(sources: Sources) -> Iterator[Rule]:
    paths = [
        f"{sources.home}/.cursor/cli-config.json",
        f"{sources.users_folder('XDG_CONFIG_HOME', '~/.config')}/cursor/cli-config.json",
        *sources.in_projects(".cursor/cli.json"),
    ]
    for path, content in load(paths).items():
        yield from _read_rules(sources, path, _denied_or_asked(content))
    yield from sources.ignore_files(".cursorignore")


def copilot(sources: Sources) -> Iterator[Rule]:
    for path, content in load([f"{sources.users_folder('COPILOT_HOME', '~/.copilot')}/settings.json"]).items():
        for pattern in strings_at(content, "sandbox", "userPolicy", "filesystem", "deniedPaths"):
            yield from sources.hidden_by_sandbox(path, pattern, sources.projects)


BY_HOST: dict[str, Callable[[Sources], Iterator[Rule]]] = {
    rules.__name__: rules for rules in (claude, codex, gemini, qwen, opencode, cursor, copilot)
}
