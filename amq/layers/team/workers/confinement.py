"""How each host is started for a read-only worker: with none of its own tools, and with amq's three that read.

Refusing what an agent asks for is not enough, since settings may let it act without asking. Nor is a list of the
things that a host loads from a checkout, since each release adds some. So the host runs in a folder of amq's, and
never sees the checkout. What remains is to switch off what the user's own settings add, and leave the login and model.
"""

from __future__ import annotations

import glob
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from amq.layers.team.workers.jobs import CannotStart

SERVER = "amqfiles"
# None has the name of a tool of a host's own, which Gemini CLI would deny along with that one.
TOOLS = ("show_file", "list_files", "search_files")
_TOKEN = "AMQ_FILES_TOKEN"


@dataclass(frozen=True)
class Endpoint:
    url: str
    token: str


@dataclass(frozen=True)
class Access:
    """The session's `mode`, and what is added to the command line, the environment and the session's `_meta`.

    The rest is for a confined agent: `files` to write to its folder, amq's `server` if it takes that by the protocol,
    and the session's `title`.
    """

    mode: str = ""
    flags: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    meta: Mapping[str, Any] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    server: Endpoint | None = None
    title: str = ""


# Gives the content of those of a host's settings files that exist, by path.
Load = Callable[[Iterable[str]], Mapping[str, Mapping[str, Any]]]


@dataclass(frozen=True)
class Setting:
    """Where a confined agent runs, the user's variables, and where amq's tools are."""

    folder: str
    env: Mapping[str, str]
    endpoint: Endpoint
    load: Load

    def home(self, variable: str, default: str) -> str:
        return self.env.get(variable) or os.path.expanduser(default)

    def servers_in(self, paths: Iterable[str], key: str) -> list[str]:
        """The names of the user's MCP servers, for a host that can switch them off only one by one."""
        return [name for content in self.load(paths).values() for name in content.get(key) or ()]


def cannot_confine(agent: str, cause: str) -> CannotStart:
    return CannotStart(
        f"amq cannot keep {agent} from writing or from reading your other files, since {cause}; "
        "use another agent, or add --unconfined to run it under its own settings, or --write to allow it everything"
    )


def _json_variable(setting: Setting, name: str) -> dict[str, Any]:
    """Settings that the user gives in a variable, which amq needs too."""
    try:
        return dict(json.loads(setting.env.get(name) or "{}"))
    except (ValueError, TypeError) as error:
        raise CannotStart(f"{name} is no JSON object ({error}); mend it, or unset it") from None


def claude(setting: Setting) -> Access:
    # The headers go on a command line, which other users can see. Claude Code fills in the variable.
    server = {"type": "http", "url": setting.endpoint.url, "headers": {"Authorization": f"Bearer ${{{_TOKEN}}}"}}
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
    return Access(
        "default", variables={_TOKEN: setting.endpoint.token, **switches}, meta={"claudeCode": {"options": options}}
    )


# What gives Codex a tool that needs no execution environment, or runs a program of the user's.
_CODEX_FEATURES = (
    *("apps", "browser_use", "computer_use", "config_tools", "goals", "hooks", "image_generation", "memories"),
    *("multi_agent", "multi_agent_v2", "plugins", "request_permissions_tool", "shell_snapshot", "shell_tool"),
    *("skill_mcp_dependency_install", "tool_suggest", "view_image"),
)


def codex(setting: Setting) -> Access:
    """With no execution environment, Codex can touch no file and start no program.

    Unless a session has a title, the adapter shows the message to a second agent to get one, without these settings.
    """
    home = setting.home("CODEX_HOME", "~/.codex")
    if os.path.exists(f"{home}/environments.toml"):
        raise cannot_confine("codex", f"{home}/environments.toml gives it a place to run commands")
    theirs = _json_variable(setting, "CODEX_CONFIG")
    theirs = {key: value for key, value in theirs.items() if not key.startswith(("mcp_servers", "features", "hooks"))}
    files = [f"{folder}/{name}.toml" for folder in (home, "/etc/codex") for name in ("config", "managed_config")]
    servers: dict[str, object] = {name: {"enabled": False} for name in setting.servers_in(files, "mcp_servers")}
    servers[SERVER] = {
        "url": setting.endpoint.url,
        "bearer_token_env_var": _TOKEN,
        "default_tools_approval_mode": "approve",
        "required": True,
    }
    ours = {
        "mcp_servers": servers,
        "features": dict.fromkeys(_CODEX_FEATURES, False),
        "agents": {"enabled": False},
        "web_search": "disabled",
        "notify": [],
        "project_root_markers": [],
    }
    variables = {"CODEX_EXEC_SERVER_URL": "none", "CODEX_CONFIG": json.dumps(theirs | ours)}
    return Access("read-only", variables=variables | {_TOKEN: setting.endpoint.token}, title="amq worker")


GEMINI_SYSTEM_FOLDERS = ("/etc/gemini-cli", "/Library/Application Support/GeminiCli")
# By their full names, since a rule with `mcpName` does not match a call that is made over ACP.
_GEMINI_POLICY = f"""
[[rule]]
toolName = "*"
decision = "deny"
priority = 998

[[rule]]
toolName = {json.dumps([f"mcp_{SERVER}_{tool}" for tool in TOOLS])}
decision = "allow"
priority = 999
"""


def gemini(setting: Setting) -> Access:
    """An admin policy outranks the user's, but Gemini CLI ignores it on a machine that has one of its own."""
    for folder in GEMINI_SYSTEM_FOLDERS:
        if glob.glob(f"{folder}/policies/*.toml", include_hidden=True):
            raise cannot_confine("gemini", f"the policies in {folder}/policies make it ignore amq's")
    settings = {"hooksConfig": {"enabled": False}, "skills": {"enabled": False}}
    return Access(
        "default",
        ["--admin-policy", "policy.toml", "--allowed-mcp-server-names", SERVER, "--extensions", "none"],
        {"GEMINI_CLI_TRUST_WORKSPACE": "true"},  # The folder is amq's. In an untrusted one it has no MCP server.
        files={"policy.toml": _GEMINI_POLICY, ".gemini/settings.json": json.dumps(settings)},
        server=setting.endpoint,
    )


def opencode(setting: Setting) -> Access:
    """An agent of our own, since an agent's rules outrank all others."""
    theirs = _json_variable(setting, "OPENCODE_CONFIG_CONTENT")
    permission = {"*": "deny", **{f"{SERVER}_{tool}": "allow" for tool in TOOLS}}
    folders = [
        f"{setting.home('XDG_CONFIG_HOME', '~/.config')}/opencode",
        setting.home("OPENCODE_CONFIG_DIR", "~/.opencode"),
    ]
    files = [f"{folder}/{name}" for folder in folders for name in ("config.json", "opencode.json", "opencode.jsonc")]
    servers = setting.servers_in([*files, setting.env.get("OPENCODE_CONFIG", "")], "mcp")
    ours = {
        "agent": {"amq-reader": {"mode": "primary", "permission": permission}},
        "mcp": {name: {"enabled": False} for name in servers},
        "share": "disabled",
        "snapshot": False,
    }
    variables = {"OPENCODE_CONFIG_CONTENT": json.dumps(theirs | ours), "OPENCODE_DISABLE_PROJECT_CONFIG": "1"}
    return Access("amq-reader", variables=variables, server=setting.endpoint)


_QWEN_SYSTEM_SETTINGS = ("/etc/qwen-code/settings.json", "/Library/Application Support/QwenCode/settings.json")
# The tools that `--core-tools` does not govern, and those that the user's `tools.core` could add to it.
_QWEN_TOOLS = (
    "agent,artifact,ask_user_question,create_sub_session,cron_create,cron_delete,cron_list,display_image,edit,"
    "enter_plan_mode,enter_worktree,exec,exit_plan_mode,exit_worktree,get_goal,glob,grep_search,image_gen,list_agents,"
    "list_directory,loop_wakeup,lsp,monitor,notebook_edit,propose_goal,read_file,read_mcp_resource,record_artifact,"
    "record_source,report_findings,run_shell_command,save_memory,send_message,skill,task_stop,tool_call,tool_search,"
    "update_goal,web_fetch,web_search,workflow,write_file,zoom_image"
)


def qwen(setting: Setting) -> Access:
    """Its own list of allowed tools covers only some, so a hook refuses the rest. Those known today are hidden too."""
    files = [f"{setting.home('QWEN_HOME', '~/.qwen')}/settings.json", *_QWEN_SYSTEM_SETTINGS]
    for path, content in setting.load([*files, setting.env.get("QWEN_CODE_SYSTEM_SETTINGS_PATH", "")]).items():
        if content.get("disableAllHooks"):
            raise cannot_confine("qwen", f"{path} has disableAllHooks, and amq needs a hook")
    ours = [f"mcp__{SERVER}__{tool}" for tool in TOOLS]
    refusal = {"type": "command", "command": "echo This worker only reads. >&2; exit 2"}
    settings = {
        "hooks": {"PreToolUse": [{"matcher": f"^(?!(todo_write|{'|'.join(ours)})$).*", "hooks": [refusal]}]},
        "tools": {"visible": ours, "codeModeOnly": False},
        "memory": {"enableManagedAutoMemory": False, "enableManagedAutoDream": False, "enableAutoSkill": False},
    }
    tools = ["--core-tools", "todo_write", "--exclude-tools", _QWEN_TOOLS, "--allowed-tools", ",".join(ours)]
    return Access(
        "default",
        [*tools, "--allowed-mcp-server-names", SERVER, "--extensions", "none"],
        {
            "QWEN_CODE_TRUSTED_FOLDERS_PATH": f"{setting.folder}/trusted.json",
            "QWEN_CODE_LEGACY_MCP_BLOCKING": "1",  # Or it would begin the turn before it has amq's tools.
            "QWEN_CODE_SAFE_MODE": "",  # This and the next would switch the hook off.
            "QWEN_CODE_SIMPLE": "",
        },
        files={
            ".qwen/settings.json": json.dumps(settings),
            "trusted.json": json.dumps({setting.folder: "TRUST_FOLDER"}),
        },
        server=setting.endpoint,
    )


def copilot(setting: Setting) -> Access:
    ours = [f"{SERVER}-{tool}" for tool in TOOLS]
    flags = ["--available-tools", *ours, "--allow-tool", SERVER, "--disable-builtin-mcps"]
    for name in setting.servers_in([f"{setting.home('COPILOT_HOME', '~/.copilot')}/mcp-config.json"], "mcpServers"):
        flags.append(f"--disable-mcp-server={name}")
    return Access(flags=flags, server=setting.endpoint)
