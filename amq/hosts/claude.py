"""Claude Code."""

from __future__ import annotations

import os

from amq.hosts.catalog import EFFORT, NO_VALUE, TOOL_LIST, Host, limit_in_retries

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from amq.hosts.adapters import Adapter, Confinement, StartOptions
    from amq.hosts.catalog import Sign
    from amq.hosts.deny_rules.sources import Rule, Sources

_ATTENDED = "CLAUDE_CODE_SESSION_ATTENDED"
# In a rule such as Edit(~/**). Claude Code opens its sandbox to these paths too. One leading slash is the project.
_PATH_OUTSIDE = r"\b(?!Bash\b|WebFetch\b)\w+\(\s*(~|//|([^)]*/)?\.\.[/)])"


class Claude(Host):
    name = "claude"
    title = "Claude Code"
    next_step = "Start Claude Code here and trust the folder."
    server_file = ".mcp.json"
    # Without alwaysLoad, a turn that mail begins may start before the model has heard of the tools.
    server_options = {"type": "stdio", "alwaysLoad": True}
    approval_key, refusal_key = "enabledMcpjsonServers", "disabledMcpjsonServers"
    hook_file = sandbox_file = ".claude/settings.local.json"
    moments = {**Host.moments, "PermissionRequest": "dialog", "StopFailure": "cut"}
    edit_event = "PreToolUse"
    editors = ("Edit", "MultiEdit", "Write", "NotebookEdit")
    # `SDKAssistantMessageError` in its SDK. There is also `unknown`.
    states_after_errors = {
        **dict.fromkeys(("rate_limit", "billing_error", "overloaded", "server_error"), "limited"),
        **dict.fromkeys(("oauth_org_not_allowed", "account_on_hold", "verification_required"), "blocked"),
        **dict.fromkeys(("cloud_credential_error", "model_not_found"), "blocked"),
        **dict.fromkeys(("invalid_request", "max_output_tokens"), "idle"),
    }
    tool_search = "ToolSearch"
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
    wakes_by_hook = True
    # A wake fires UserPromptSubmit, so a new waiter is in place however that turn ends.
    rewake_events = ("SessionStart", "UserPromptSubmit", "Stop")
    wake_limit = ""
    rewake_options = {
        "asyncRewake": True,
        # A week, in seconds. The host ends the waiter then, and the next turn starts another.
        "timeout": 7 * 24 * 3600,
        # What the model and the person see in place of "Stop hook blocking error". Older versions ignore these keys.
        "rewakeMessage": "Mail has come.",
        "rewakeSummary": "amq has new mail",
    }
    # In a run with nobody at it, Claude Code may wait for the waiter, and so hang until mail comes.
    rewake_guard = f'[ "${_ATTENDED}" = 0 ] || exec '
    conversation_variable = "CLAUDE_CODE_SESSION_ID"

    is_known_to_go = True
    go_skills = (".claude/skills",)
    plan_flags = {
        "--permission-mode": "acceptEdits|auto|manual|dontAsk|plan",
        "--effort": EFFORT,
        "--allowedTools": TOOL_LIST,
        **dict.fromkeys(("--no-chrome", "--safe-mode", "--verbose"), NO_VALUE),
    }
    repeatable_flags = ("--allowedTools",)
    flags_without_hooks = ("--safe-mode", "--bare")

    def is_unattended(self) -> bool:
        return os.environ.get(_ATTENDED) == "0"

    def state_in_files(self, pid: int, transcript: str) -> Sign:
        """Claude Code keeps a file for each of its processes, so that they can find each other."""
        from amq.base import process
        from amq.queue import config

        home = process.environment(pid).get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude")
        record = config.read_or_empty(f"{home}/sessions/{pid}.json")
        state = {"idle": "idle", "busy": "working", "waiting": "blocked"}.get(str(record.get("status")), "")
        return state, str(record.get("waitingFor", "")) if state == "blocked" else ""

    def limit_on_screen(self, text: str) -> str | None:
        """Its status line begins with a spinner, at the left edge. No answer and no tool's output does."""
        retrying = r"(?m)^[·✢✳✶✻✽*] (?P<why>[^·\n]{1,80}) · [Rr]etrying in [\dms ]+ · attempt (?P<attempt>\d+)/\d+"
        return limit_in_retries(retrying, text)

    def reaches_outside_project(self, flag: str, value: str) -> bool:
        import re

        return flag == "--allowedTools" and bool(re.search(_PATH_OUTSIDE, value))

    def acp_adapter(self) -> Adapter:
        from amq.hosts.adapters import Adapter, StartOptions

        # The adapter would otherwise ask the model what a person might type next.
        access = StartOptions("default", meta={"claudeCode": {"options": {"promptSuggestions": False}}})
        return Adapter(
            ["claude-agent-acp"],
            self.name,
            "@agentclientprotocol/claude-agent-acp",
            self.confine,
            unconfined=access,
            writing=access,
        )

    def read_denials(self, sources: Sources) -> Iterator[Rule]:
        import re

        from amq.hosts.deny_rules.sources import denied_or_asked, files_in, load, parse, strings_at, system_folder
        from amq.hosts.settings import at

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
            yield from sources.read_rules(path, denied_or_asked(content))
            hidden = strings_at(content, "sandbox", "filesystem", "denyRead")
            for credential in at(content, "sandbox", "credentials", "files") or ():
                hidden += strings_at(credential, "path")
            for pattern in hidden:
                yield from sources.hidden_by_sandbox(path, pattern, [*sources.projects, os.path.dirname(path)])
        for value in sources.values_of("--disallowedTools", "--disallowed-tools"):
            yield from sources.read_rules("--disallowedTools", re.findall(r"\w+(?:\([^)]*\))?", value))

    def confine(self, worker: Confinement) -> StartOptions:
        from amq.hosts.adapters import SERVER, TOKEN_VARIABLE, StartOptions

        # The headers go on a command line, which other users can see. Claude Code fills in the variable.
        server = {
            "type": "http",
            "url": worker.endpoint.url,
            "headers": {"Authorization": f"Bearer ${{{TOKEN_VARIABLE}}}"},
        }
        # Without attachments, "@path" in a message is only text. As settings, these outrank the user's `env`.
        switches = {"CLAUDE_CODE_DISABLE_ATTACHMENTS": "1", "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1"}
        options = {
            "tools": ["TodoWrite", "TaskCreate", "TaskUpdate"],
            "allowedTools": [f"mcp__{SERVER}"],
            "mcpServers": {SERVER: server | {"alwaysLoad": True}},
            "strictMcpConfig": True,
            "settingSources": ["user"],
            "settings": {"disableAllHooks": True, "env": switches},
            "promptSuggestions": False,
        }
        return StartOptions(
            "default",
            variables={TOKEN_VARIABLE: worker.endpoint.token, **switches},
            meta={"claudeCode": {"options": options}},
        )


HOST = Claude()
