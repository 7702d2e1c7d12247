"""Where a host's rules come from: the user's settings, the project's, the system's, and how the host was started."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from amq.hosts import settings
from amq.hosts.deny_rules import patterns
from amq.queue import config

_READ_RULE = re.compile(r"(?:Read|ReadFile|read_file)(?:\((.*)\))?", re.DOTALL)


class Rule(NamedTuple):
    source: str  # The file, or the variable or flag, that has it.
    forbids: patterns.Test


class Sources:
    """`projects` are the directories whose settings count, and from which a relative pattern may start."""

    def __init__(self, projects: Sequence[str], environment: Mapping[str, str], arguments: Sequence[str]) -> None:
        self.projects = projects
        self.environment = environment
        self.arguments = arguments
        self.home = os.path.expanduser("~")

    def absolute(self, path: str) -> str:
        return config.absolute(path, self.projects[0])

    def users_folder(self, variable: str, default: str) -> str:
        return self.absolute(self.environment.get(variable) or default)

    def in_projects(self, *names: str) -> list[str]:
        return [os.path.join(project, name) for project in self.projects for name in names]

    def named_by(self, variable: str) -> list[str]:
        """The file that a variable names, if it is set."""
        return [self.absolute(path)] if (path := self.environment.get(variable)) else []

    def values_of(self, *flags: str) -> Iterator[str]:
        """The words that follow one of these flags on the host's command line, up to the next flag."""
        is_wanted = False
        for word in self.arguments:
            if word.startswith("-"):
                flag, _, value = word.partition("=")
                is_wanted = flag in flags
                if is_wanted and value:
                    yield value
            elif is_wanted:
                yield word

    def paths(self, pattern: str, starts: Iterable[str]) -> list[patterns.Test]:
        """A path or a glob that is absolute, begins with `~`, or begins in any of the `starts`."""
        if pattern == "~" or pattern.startswith("~/"):
            return [patterns.glob(self.home, pattern[1:])]
        if pattern.startswith("/"):
            return [patterns.glob("/", pattern)]
        return [patterns.glob(start, pattern) for start in starts]

    def read_rules(self, source: str, entries: Iterable[str]) -> Iterator[Rule]:
        """Entries such as `Read(./secrets/**)`, which Claude Code, Qwen Code and Cursor share."""
        for entry in entries:
            if not (rule := _READ_RULE.fullmatch(entry.strip())):
                continue
            pattern = (rule[1] or "").strip()
            if not pattern:
                tests: list[patterns.Test] = [patterns.everything]
            elif pattern.startswith("/") and not pattern.startswith("//"):
                # One slash starts at the project, at the settings' own folder or at the disk's root, by host and file.
                tests = [patterns.glob(start, pattern) for start in (*self.projects, os.path.dirname(source), "/")]
            elif pattern.startswith(("/", "~", "..")):
                tests = self.paths(pattern, self.projects)
            else:
                tests = self.paths("**/" + pattern.removeprefix("./"), self.projects)
            yield from (Rule(source, test) for test in tests)

    def hidden_by_sandbox(self, source: str, pattern: str, starts: Iterable[str]) -> Iterator[Rule]:
        """A sandbox that hides a folder around the project, such as the home folder, opens the project again."""
        for test in self.paths(pattern, starts):
            if not test(self.projects[0]):
                yield Rule(source, test)

    def ignore_files(self, *names: str) -> Iterator[Rule]:
        for project in self.projects:
            for path in (os.path.join(project, name) for name in names):
                if text := settings.read(path):
                    yield Rule(path, patterns.like_gitignore(project, text.removeprefix("\ufeff").splitlines()))


def system_folder(on_linux: str, on_macos: str) -> str:
    return f"/Library/Application Support/{on_macos}" if sys.platform == "darwin" else f"/etc/{on_linux}"


def files_in(folder: str, suffix: str) -> list[str]:
    if not os.path.isdir(folder):
        return []
    return [os.path.join(folder, name) for name in sorted(os.listdir(folder)) if name.endswith(suffix)]


def parse(source: str, text: str | None) -> dict[str, Any]:
    return settings.SettingsFile(source, text, toml=source.endswith(".toml")).get((), dict[str, Any]())


def load(paths: Iterable[str]) -> dict[str, dict[str, Any]]:
    """The content of each settings file that exists, by its path."""
    return {path: parse(path, settings.read(path)) for path in paths if os.path.exists(path)}


def strings_at(content: Any, *keys: str) -> list[str]:
    value = settings.at(content, *keys)
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]


def denied_or_asked(content: dict[str, Any]) -> list[str]:
    return strings_at(content, "permissions", "deny") + strings_at(content, "permissions", "ask")
