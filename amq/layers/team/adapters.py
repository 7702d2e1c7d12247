"""How each known host is started as an ACP agent, and what keeps it from writing.

Refusing what an agent asks for is not enough: its person's settings may let it write without asking.
"""

from __future__ import annotations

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
    install: str = ""
    reading: Access | None = None  # None for an agent that is not known.
    writing: Access = field(default_factory=Access)
    folder_flag: str = ""  # For an agent that reads outside its directory only where this flag lets it.


def _claude(**options: object) -> Access:
    """The adapter would otherwise ask the model what a person might type next."""
    return Access("default", meta={"claudeCode": {"options": {"promptSuggestions": False, **options}}})


KNOWN = {
    "claude": Adapter(
        ["claude-agent-acp"],
        "npm install -g @agentclientprotocol/claude-agent-acp",
        _claude(tools=["Read", "Grep", "Glob", "TodoWrite", "TaskCreate", "TaskUpdate"], strictMcpConfig=True),
        _claude(),
    ),
    "codex": Adapter(
        ["codex-acp"], "npm install -g @agentclientprotocol/codex-acp", Access("read-only"), Access("workspace-write")
    ),
    "gemini": Adapter(
        ["gemini", "--acp"],
        "npm install -g @google/gemini-cli",
        Access("default", ["--admin-policy", os.path.join(os.path.dirname(__file__), "gemini-read-only.toml")]),
        Access("default"),
        folder_flag="--include-directories",
    ),
    "opencode": Adapter(
        ["opencode", "acp"],
        "npm install -g opencode-ai",
        Access(variables={"OPENCODE_PERMISSION": '{"edit": "deny", "bash": "deny", "external_directory": "allow"}'}),
    ),
    "qwen": Adapter(
        ["qwen", "--acp"],
        "npm install -g @qwen-code/qwen-code",
        Access("default", ["--exclude-tools", "run_shell_command,monitor,edit,write_file,notebook_edit"]),
        Access("default"),
        folder_flag="--include-directories",
    ),
    "copilot": Adapter(
        ["copilot", "--acp"],
        "npm install -g @github/copilot",
        Access(flags=["--deny-tool", "write", "--deny-tool", "shell"]),
    ),
    "cursor": Adapter(["cursor-agent", "acp"], "curl https://cursor.com/install -fsS | bash", Access("ask")),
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
    for known in KNOWN.values():
        named = [program] if known.argv[1:] else argv  # A host's own name could be any program's argument.
        if known.argv[0] in (os.path.basename(word).partition("@")[0] for word in named):
            return replace(known, argv=argv + [word for word in known.argv[1:] if word not in argv])
    return Adapter(argv)
