"""How each known host is started as an ACP agent."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import amq
from amq.layers.team.workers import confinement
from amq.layers.team.workers.confinement import Access, Setting


@dataclass(frozen=True)
class Adapter:
    argv: Sequence[str]
    host: str = ""
    package: str = ""  # On npm.
    confined: Callable[[Setting], Access] | None = None  # Only for a host that amq's tests have seen it hold in.
    unconfined: Access = field(default_factory=Access)
    writing: Access = field(default_factory=Access)
    folder_flag: str = ""  # For an agent that reads outside its directory only where this flag lets it.
    key_logins: Mapping[str, str] = field(default_factory=dict)  # For a variable with a key, the method that uses it.
    forgotten: Sequence[str] = ()  # How it says that it has no such session, if not by the protocol's error code.
    has_one_load_error: bool = False  # Then only its list of sessions tells that one is gone.


# Its adapter would otherwise ask the model what a person might type next.
_CLAUDE = Access("default", meta={"claudeCode": {"options": {"promptSuggestions": False}}})
_ADAPTERS = (
    Adapter(
        ["claude-agent-acp"],
        "claude",
        "@agentclientprotocol/claude-agent-acp",
        confinement.claude,
        unconfined=_CLAUDE,
        writing=_CLAUDE,
    ),
    Adapter(
        ["codex-acp"],
        "codex",
        "@agentclientprotocol/codex-acp",
        confinement.codex,
        unconfined=Access("read-only"),
        writing=Access("workspace-write"),
        key_logins={"CODEX_API_KEY": "api-key", "OPENAI_API_KEY": "api-key"},
        forgotten=["no rollout found"],
    ),
    Adapter(
        ["gemini", "--acp"],
        "gemini",
        "@google/gemini-cli",
        confinement.gemini,
        unconfined=Access("default"),
        writing=Access("default"),
        folder_flag="--include-directories",
        forgotten=["Invalid session identifier", "No previous sessions found"],
    ),
    Adapter(
        ["opencode", "acp"],
        "opencode",
        "opencode-ai",
        confinement.opencode,
        unconfined=Access("plan"),
        has_one_load_error=True,
    ),
    Adapter(
        ["qwen", "--acp"],
        "qwen",
        "@qwen-code/qwen-code",
        confinement.qwen,
        unconfined=Access("default"),
        writing=Access("default"),
        folder_flag="--include-directories",
    ),
    Adapter(
        ["copilot", "--acp"],
        "copilot",
        "@github/copilot",
        confinement.copilot,
        unconfined=Access(flags=["--deny-tool", "write", "--deny-tool", "shell"]),
    ),
    Adapter(["cursor-agent", "acp"], "cursor", unconfined=Access("ask")),
)
KNOWN = {adapter.host: adapter for adapter in _ADAPTERS}
# These find a package and run it with the arguments and variables that they were given.
_LAUNCHERS = ("npx", "bunx", "pnpx")


def _name(word: str) -> str:
    return os.path.basename(word).partition("@")[0]


def _is_run_directly(argv: Sequence[str], known: Adapter) -> bool:
    """Any other wrapper, such as a script or a container, may drop what confines the host, or run something else."""
    if _name(argv[0]) == known.argv[0]:
        return True
    package = next((word for word in argv[1:] if word not in ("-y", "--yes")), "")
    return _name(argv[0]) in _LAUNCHERS and f"{package}@".startswith(f"{known.package}@")


def find(typed: str) -> Adapter:
    """For a host's name, or a command line. One that runs a known adapter, as by `npx`, gets what is known of it."""
    if typed.strip().lower() in KNOWN:
        return KNOWN[typed.strip().lower()]
    try:
        program, *arguments = shlex.split(typed)
    except ValueError as error:
        raise amq.UsageError(f"--agent is no command line ({error}); check its quotes") from None
    argv = [os.path.expanduser(program), *arguments]
    names = [_name(word) for word in argv]
    for host, known in KNOWN.items():
        adapter, *switches = known.argv
        # Further on in a line, a host's name could be any program's argument, unless its switch for ACP is there too.
        is_named = any(name in (adapter, os.path.basename(known.package)) for name in names if name)
        if names[0] == adapter or (is_named and set(switches) <= set(argv)):
            confined = known.confined if _is_run_directly(argv, known) else None
            return replace(known, argv=argv + [word for word in switches if word not in argv], confined=confined)
        if names[0] == host:
            raise amq.UsageError(f"{host} itself is no ACP agent; give just its name, or a command line of {adapter}")
    return Adapter(argv)
