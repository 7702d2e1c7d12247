"""How each known host is started as an ACP agent, and what keeps it from writing.

Refusing what an agent asks for is not enough: its person's settings may let it write without asking.
"""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import amq


@dataclass(frozen=True)
class Access:
    """The session's `mode`, and what is added to the command line, the environment and the session's `_meta`."""

    mode: str = ""
    flags: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    meta: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Adapter:
    argv: Sequence[str]
    package: str = ""  # On npm.
    reading: Access | None = None  # None for an agent that is not known.
    writing: Access = field(default_factory=Access)
    folder_flag: str = ""  # For an agent that reads outside its directory only where this flag lets it.


def _claude(**options: object) -> Access:
    """The adapter would otherwise ask the model what a person might type next."""
    return Access("default", meta={"claudeCode": {"options": {"promptSuggestions": False, **options}}})


def _opencode_reader() -> Access:
    """An agent of our own, since an agent's rules outrank all others."""
    allowed = dict.fromkeys(("read", "grep", "glob", "list", "todowrite", "external_directory"), "allow")
    agents = {"amq-reader": {"mode": "primary", "permission": {"*": "deny", **allowed}}}
    return Access("amq-reader", variables={"OPENCODE_CONFIG_CONTENT": json.dumps({"agent": agents})})


KNOWN = {
    "claude": Adapter(
        ["claude-agent-acp"],
        "@agentclientprotocol/claude-agent-acp",
        _claude(tools=["Read", "Grep", "Glob", "TodoWrite", "TaskCreate", "TaskUpdate"], strictMcpConfig=True),
        _claude(),
    ),
    "codex": Adapter(["codex-acp"], "@agentclientprotocol/codex-acp", Access("read-only"), Access("workspace-write")),
    "gemini": Adapter(
        ["gemini", "--acp"],
        "@google/gemini-cli",
        Access("default", ["--admin-policy", os.path.join(os.path.dirname(__file__), "gemini-read-only.toml")]),
        Access("default"),
        folder_flag="--include-directories",
    ),
    "opencode": Adapter(
        ["opencode", "acp"],
        "opencode-ai",
        _opencode_reader(),
    ),
    "qwen": Adapter(
        ["qwen", "--acp"],
        "@qwen-code/qwen-code",
        Access("default", ["--exclude-tools", "run_shell_command,monitor,edit,write_file,notebook_edit"]),
        Access("default"),
        folder_flag="--include-directories",
    ),
    "copilot": Adapter(
        ["copilot", "--acp"],
        "@github/copilot",
        Access(flags=["--deny-tool", "write", "--deny-tool", "shell"]),
    ),
    "cursor": Adapter(["cursor-agent", "acp"], reading=Access("ask")),
}


def find(typed: str) -> Adapter:
    """For a host's name, or a command line. One that runs a known adapter, as by `npx`, gets what is known of it."""
    if typed.strip().lower() in KNOWN:
        return KNOWN[typed.strip().lower()]
    try:
        program, *arguments = shlex.split(typed)
    except ValueError as error:
        raise amq.UsageError(f"--agent is no command line ({error}); check its quotes") from None
    argv = [os.path.expanduser(program), *arguments]
    names = [os.path.basename(word).partition("@")[0] for word in argv]
    for host, known in KNOWN.items():
        adapter, *switches = known.argv
        # Further on in a line, a host's name could be any program's argument, unless its switch for ACP is there too.
        is_named = any(name in (adapter, os.path.basename(known.package)) for name in names if name)
        if names[0] == adapter or (is_named and set(switches) <= set(argv)):
            return replace(known, argv=argv + [word for word in switches if word not in argv])
        if names[0] == host:
            raise amq.UsageError(f"{host} itself is no ACP agent; give just its name, or a command line of {adapter}")
    return Adapter(argv)
