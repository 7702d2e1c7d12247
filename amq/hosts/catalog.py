"""Where each host keeps its project settings, and what it calls things."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from amq.core.roots import VARIABLES
from amq.errors import UsageError
from amq.hosts.hooks import EDITORS, MOMENTS

if TYPE_CHECKING:
    from amq.codec import Json


@dataclass(frozen=True, kw_only=True)
class Host:
    name: str
    server_file: str
    server_key: str = "mcpServers"
    server_options: Json = field(default_factory=dict)
    approval_key: str = ""  # In the hook file: the project's servers that the person has accepted.
    hook_file: str
    rewake_events: tuple[str, ...] = ()
    edit_event: str = ""  # Comes before a tool, and is wanted only for those that edit.
    failure_event: str = ""  # Comes after a tool that failed, and is wanted only for the audit chain.
    hook_timeout: int = 10
    flat_hooks: bool = False  # Handlers lie directly under the event, and the file has a version.
    sandbox_file: str
    sandbox_key: tuple[str, ...]
    # The user's own settings, if the project's list of paths replaces theirs: a variable, its default, the rest.
    overridden: tuple[str, str, str] | None = None
    skills: str = ".agents/skills"  # One copy for all who read it: Gemini CLI warns about a second.
    next_step: str

    @property
    def events(self) -> list[str]:
        """Whatever `amq hook` answers or records."""
        return [*MOMENTS[self.name], *filter(None, (self.edit_event, self.failure_event))]

    @property
    def edit_matcher(self) -> str:
        return f"^({'|'.join(EDITORS[self.name])})$"

    @property
    def end_event(self) -> str:
        return next(event for event, moment in MOMENTS[self.name].items() if moment == "end")

    @property
    def skill_file(self) -> str:
        return f"{self.skills}/amq-cli/SKILL.md"


_ALL = (
    Host(
        name="claude",
        server_file=".mcp.json",
        server_options={"type": "stdio"},
        approval_key="enabledMcpjsonServers",
        hook_file=".claude/settings.local.json",
        rewake_events=("SessionStart", "Stop"),
        edit_event="PreToolUse",
        failure_event="PostToolUseFailure",
        sandbox_file=".claude/settings.local.json",
        sandbox_key=("sandbox", "filesystem", "allowWrite"),
        skills=".claude/skills",
        next_step="Start Claude Code here, trust the folder, and allow the amq tools when it asks.",
    ),
    Host(
        name="codex",
        server_file=".codex/config.toml",
        server_key="mcp_servers",
        # Codex hands a server only the variables that are named, and ours must see the same queue and handle as the
        # agent's shell. Its limit on a call must outlast the wait of `ask`.
        server_options={"env_vars": list(VARIABLES), "tool_timeout_sec": 120},
        hook_file=".codex/hooks.json",
        edit_event="PreToolUse",
        sandbox_file=".codex/config.toml",
        sandbox_key=("sandbox_workspace_write", "writable_roots"),
        overridden=("CODEX_HOME", "~/.codex", "config.toml"),
        next_step="Start Codex here, trust the project, then trust amq's hooks under /hooks.",
    ),
    Host(
        name="gemini",
        server_file=".gemini/settings.json",
        hook_file=".gemini/settings.json",
        edit_event="BeforeTool",
        hook_timeout=10_000,  # Milliseconds.
        sandbox_file=".gemini/settings.json",
        sandbox_key=("tools", "sandboxAllowedPaths"),
        overridden=("GEMINI_CLI_HOME", "~", ".gemini/settings.json"),
        next_step="Start Gemini CLI here, trust the folder, and allow the amq tools when it asks.",
    ),
    Host(
        name="cursor",
        server_file=".cursor/mcp.json",
        server_options={"type": "stdio"},
        hook_file=".cursor/hooks.json",
        failure_event="postToolUseFailure",
        flat_hooks=True,
        sandbox_file=".cursor/sandbox.json",
        sandbox_key=("additionalReadwritePaths",),
        next_step="Open this folder in Cursor, trust it, and turn on the amq server in its MCP settings.",
    ),
)
HOSTS = {host.name: host for host in _ALL}


def named(name: str) -> Host:
    if name not in HOSTS:
        raise UsageError(f'"{name}" is not a host that amq knows; use {", ".join(HOSTS)}')
    return HOSTS[name]
