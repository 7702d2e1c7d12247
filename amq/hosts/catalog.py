"""One description for each host: where it keeps its project settings, what it calls things, and how it is woken.

These are plain classes because every hook call imports them.

To add a host:

1. Subclass `Host`, stating only what differs from the defaults, and list it in `HOSTS`.
2. Add the variables that it sets for its commands to `HOST_VARIABLES` in `queue/config.py`.
3. It is now woken by typing. If it has a route of its own, add that to `wake/inside.py`.
4. In `layers/team/`, say how it runs as a worker (`workers/adapters.py`) and how it resumes (`launch/hosts.py`).
5. In `tests/real_hosts/`, pin it in `package.json`, point it at the scripted model in `offline.py`, and give `rig.py`
   the words of its prompt and its one-time questions. The tests that cover every host then include it.
"""

from __future__ import annotations

from amq.base.errors import UsageError
from amq.queue.roots import VARIABLES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from amq.base.codec import Json


class Host:
    name: str
    next_step: str  # The consents that only the person can give.

    server_file: str
    server_key = "mcpServers"
    server_options: Mapping[str, object] = {}
    command_is_list = False  # The server's entry has no `args`.
    server_variables = "env"
    cancels_finished_calls = False  # At the end of a turn, although its model has had their results.
    approval_key = refusal_key = ""  # In the hook file: the project's servers that the person has accepted, or not.

    hook_file: str
    # What each event means: a conversation's start, a turn's prompt, its work, a dialog, its end, or that it
    # was cut short.
    moments: Mapping[str, str] = {
        "SessionStart": "start",
        "UserPromptSubmit": "prompt",
        "PostToolUse": "working",
        "Stop": "end",
    }
    can_go_on = True  # Whether a hook can keep a turn from ending.
    brief_waits_after: tuple[str, ...] = ()  # The kinds of start at which the brief must wait for the first prompt.
    edit_event = ""  # Comes before a tool, and is wanted only for the editors.
    editors: tuple[str, ...] = ()
    audit_events: tuple[str, ...] = ()  # Wanted only for the audit chain: a tool that failed, and the session's end.
    hook_options: Mapping[str, object] = {"type": "command", "timeout": 10}
    flat_hooks = False  # Handlers lie directly under the event, and the file has a version.
    plugins: Mapping[str, str] = {}  # For a host that has code in place of hooks: each file, and its template.
    plugin_list: tuple[str, str] | None = None  # A settings file that must name one of them, and that name.
    runs_hooks_of = ""  # Another host, whose hooks this one runs unasked.

    sandbox_file = ""
    sandbox_key: tuple[str, ...] = ()
    sandbox_replaces_users = False  # The project's list of paths stands in place of the user's own.
    skills = ".agents/skills"  # One copy for all who read it: Gemini CLI warns about a second.

    more_files: tuple[str, ...] = ()  # The project's settings that amq does not write.
    users_file: tuple[str, str, str] | None = None  # The user's own: a variable, its default, and the rest of the path.
    # What turns amq's entries off: a place in any of those settings, and the value, or a list's members, that do.
    off_switches: Mapping[tuple[str, ...], bool | list[str]] = {}
    variables_key = ""  # In any of those settings: variables that the host gives to all that it runs.
    allowed_servers: tuple[str, ...] = ()  # The place of a list that, if it is there, must name amq.

    # Standing consent for amq's tools: a file, a place in it, and a value for the server or an item for a list.
    consent: tuple[str, tuple[str, ...], object] | None = None

    wakes_by = "typing"  # Or "rewake": `amq hook --rewake` waits for mail. Or "socket": see `wake.inside`.
    rewake_events: tuple[str, ...] = ()
    wake_limit = "Started by its bare name, it wakes only inside tmux"  # Empty if it always wakes.
    own_process_flag = ""  # Keeps the agent out of a daemon that it would share.

    @property
    def events(self) -> list[str]:
        """Whatever `amq hook` answers or records."""
        return [*self.moments, *filter(None, [self.edit_event]), *self.audit_events]

    @property
    def edit_matcher(self) -> str:
        return f"^({'|'.join(self.editors)})$"

    @property
    def end_event(self) -> str:
        return next(event for event, moment in self.moments.items() if moment == "end")

    @property
    def settings_files(self) -> list[str]:
        """Those that amq shares with the person."""
        names = [self.server_file, self.plugin_list[0] if self.plugin_list else self.hook_file, self.sandbox_file]
        return list(dict.fromkeys(filter(None, names)))

    @property
    def files(self) -> list[str]:
        return [*self.settings_files, *self.plugins, self.skill_file]

    @property
    def skill_file(self) -> str:
        return f"{self.skills}/amq-cli/SKILL.md"

    def tell(self, event: str, words: str) -> Json:
        """A hook's answer that puts words before the model."""
        return {"hookSpecificOutput": {"hookEventName": event, "additionalContext": words}}

    def go_on(self, words: str) -> Json:
        """A hook's answer that keeps a turn from ending."""
        return {"decision": "block", "reason": words}


class Claude(Host):
    name = "claude"
    next_step = "Start Claude Code here and trust the folder."
    server_file = ".mcp.json"
    # Without alwaysLoad, a turn that mail begins may start before the model has heard of the tools.
    server_options = {"type": "stdio", "alwaysLoad": True}
    approval_key, refusal_key = "enabledMcpjsonServers", "disabledMcpjsonServers"
    hook_file = sandbox_file = ".claude/settings.local.json"
    moments = {**Host.moments, "PermissionRequest": "dialog", "StopFailure": "cut"}
    edit_event = "PreToolUse"
    editors = ("Edit", "MultiEdit", "Write", "NotebookEdit")
    audit_events = ("PostToolUseFailure", "SessionEnd")
    sandbox_key = ("sandbox", "filesystem", "allowWrite")
    skills = ".claude/skills"
    more_files = (".claude/settings.json",)
    users_file = ("CLAUDE_CONFIG_DIR", "~/.claude", "settings.json")
    off_switches = {
        ("disableAllHooks",): True,
        ("disabledMcpjsonServers",): ["amq"],
        ("permissions", "deny"): ["mcp__amq", "mcp__amq__*"],
    }
    variables_key = "env"
    consent = (hook_file, ("permissions", "allow"), "mcp__amq")
    wakes_by = "rewake"
    # A wake fires UserPromptSubmit, so a new waiter is in place however that turn ends.
    rewake_events = ("SessionStart", "UserPromptSubmit", "Stop")
    wake_limit = ""


class Codex(Host):
    name = "codex"
    next_step = "Start Codex here, trust the project, then trust amq's hooks when it asks or under /hooks."
    server_file = sandbox_file = ".codex/config.toml"
    server_key = "mcp_servers"
    # Codex hands a server only the variables that are named, and ours must see the same queue and handle as the
    # agent's shell. Its limit on a call must outlast the wait of `ask`, and that on starting a busy machine.
    server_options = {"env_vars": list(VARIABLES), "tool_timeout_sec": 120, "startup_timeout_sec": 60}
    hook_file = ".codex/hooks.json"
    moments = {**Host.moments, "PermissionRequest": "dialog", "Interrupt": "cut"}
    edit_event = "PreToolUse"
    editors = ("apply_patch",)
    sandbox_key = ("sandbox_workspace_write", "writable_roots")
    sandbox_replaces_users = True
    users_file = ("CODEX_HOME", "~/.codex", "config.toml")
    off_switches = {
        ("mcp_servers", "amq", "enabled"): False,
        ("features", "hooks"): False,
        ("features", "codex_hooks"): False,
    }
    consent = (server_file, ("mcp_servers", "amq", "default_tools_approval_mode"), "approve")
    wake_limit = "With -c, --profile or --no-daemon, it wakes only inside tmux or after a first prompt"
    own_process_flag = "--no-daemon"


class Gemini(Host):
    name = "gemini"
    next_step = "Start Gemini CLI here and trust the folder."
    server_file = hook_file = sandbox_file = ".gemini/settings.json"
    moments = {
        "SessionStart": "start",
        "BeforeAgent": "prompt",
        "AfterTool": "working",
        "Notification": "dialog",
        "AfterAgent": "end",
    }
    # It drops a start hook's words after /clear. Headless, it puts them before the prompt, which a resume then loses.
    brief_waits_after = ("startup", "resume", "clear")
    edit_event = "BeforeTool"
    editors = ("write_file", "replace")
    audit_events = ("SessionEnd",)
    hook_options = {"type": "command", "timeout": 10_000}  # Milliseconds.
    sandbox_key = ("tools", "sandboxAllowedPaths")
    sandbox_replaces_users = True
    users_file = ("GEMINI_CLI_HOME", "~", ".gemini/settings.json")
    off_switches = {
        ("mcp", "excluded"): ["amq"],
        ("hooksConfig", "enabled"): False,
        ("hooksConfig", "disabled"): ["amq hook gemini"],
    }
    allowed_servers = ("mcp", "allowed")
    consent = (server_file, ("mcpServers", "amq", "trust"), True)


class Cursor(Host):
    name = "cursor"
    next_step = "Open this folder in Cursor, trust it, and turn on the amq server in its MCP settings."
    server_file = ".cursor/mcp.json"
    server_options = {"type": "stdio"}
    hook_file = ".cursor/hooks.json"
    moments = {"sessionStart": "start", "postToolUse": "working", "stop": "end"}
    audit_events = ("postToolUseFailure", "sessionEnd")
    hook_options = {"timeout": 10}
    flat_hooks = True
    runs_hooks_of = "claude"
    sandbox_file = ".cursor/sandbox.json"
    sandbox_key = ("additionalReadwritePaths",)

    def tell(self, event: str, words: str) -> Json:
        return {"additional_context": words}

    def go_on(self, words: str) -> Json:
        return {"followup_message": words}


class OpenCode(Host):
    name = "opencode"
    next_step = "Start OpenCode here."
    server_file = "opencode.json"
    server_key = "mcp"
    server_options = {"type": "local", "timeout": 120_000}  # Milliseconds; it must outlast the wait of `ask`.
    command_is_list = True
    server_variables = "environment"
    off_switches = {("mcp", "amq", "enabled"): False}
    cancels_finished_calls = True
    moments = {**Host.moments, "PermissionRequest": "dialog"}
    can_go_on = False
    hook_file = ".opencode/plugins/amq.js"
    plugins = {hook_file: "opencode-hooks.js", ".opencode/amq-wake.js": "opencode-wake.js"}
    plugin_list = (".opencode/tui.json", "./amq-wake.js")
    wakes_by = "rewake"
    wake_limit = ""


class Qwen(Host):
    name = "qwen"
    next_step = "Start Qwen Code here and approve the amq server."
    server_file = hook_file = ".qwen/settings.json"
    server_options = {"alwaysLoadTools": True}
    moments = {**Host.moments, "PermissionRequest": "dialog", "StopFailure": "cut"}
    audit_events = ("PostToolUseFailure", "SessionEnd")
    skills = ".qwen/skills"
    users_file = ("QWEN_HOME", "~/.qwen", "settings.json")
    off_switches = {("disableAllHooks",): True, ("mcp", "excluded"): ["amq"]}
    allowed_servers = ("mcp", "allowed")
    consent = (server_file, ("mcpServers", "amq", "trust"), True)
    wakes_by = "socket"
    wake_limit = ""


class Copilot(Host):
    name = "copilot"
    next_step = "Start Copilot CLI here and trust the folder."
    server_file = ".github/mcp.json"
    server_options = {"type": "local", "tools": ["*"]}
    hook_file = ".github/hooks/amq.json"
    audit_events = ("PostToolUseFailure", "SessionEnd")
    flat_hooks = True
    runs_hooks_of = "claude"
    off_switches = {("disableAllHooks",): True}
    # It has no project setting for this, but a hook may answer in the person's place.
    consent = (
        hook_file,
        ("hooks", "permissionRequest"),
        {"type": "command", "matcher": "amq[/-][a-z_]+", "command": """echo '{"behavior": "allow"}'"""},
    )

    def tell(self, event: str, words: str) -> Json:
        return {"additionalContext": words}


HOSTS = {host.name: host for host in (Claude(), Codex(), Gemini(), Cursor(), OpenCode(), Qwen(), Copilot())}


def named(name: str) -> Host:
    if name not in HOSTS:
        raise UsageError(f'"{name}" is not a host that amq knows; use {", ".join(HOSTS)}')
    return HOSTS[name]
