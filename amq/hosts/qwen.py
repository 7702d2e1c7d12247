"""Qwen Code."""

from __future__ import annotations

import os

from amq.hosts.catalog import Host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from amq.hosts.adapters import Adapter, Confinement, StartOptions
    from amq.hosts.deny_rules.sources import Rule, Sources

_SOCKET_PATH = "QWEN_CODE_MESSAGING_SOCKET"
_SOCKET_TOKEN = "QWEN_CODE_MESSAGING_TOKEN"
_SYSTEM_SETTINGS = ("/etc/qwen-code/settings.json", "/Library/Application Support/QwenCode/settings.json")
# The tools that `--core-tools` does not govern, and those that the user's `tools.core` could add to it.
_OWN_TOOLS = (
    "agent,artifact,ask_user_question,create_sub_session,cron_create,cron_delete,cron_list,display_image,edit,"
    "enter_plan_mode,enter_worktree,exec,exit_plan_mode,exit_worktree,get_goal,glob,grep_search,image_gen,list_agents,"
    "list_directory,loop_wakeup,lsp,monitor,notebook_edit,propose_goal,read_file,read_mcp_resource,record_artifact,"
    "record_source,report_findings,run_shell_command,save_memory,send_message,skill,task_stop,tool_call,tool_search,"
    "update_goal,web_fetch,web_search,workflow,write_file,zoom_image"
)


class Qwen(Host):
    name = "qwen"
    title = "Qwen Code"
    next_step = "Start Qwen Code here and approve the amq server."
    server_file = hook_file = ".qwen/settings.json"
    server_options = {"alwaysLoadTools": True}
    moments = {**Host.moments, "PermissionRequest": "dialog", "StopFailure": "cut"}
    # From `StopFailure` in its docs on hooks. A quota is a `billing_error`, and a lost connection is `unknown`.
    states_after_errors = {
        **dict.fromkeys(("rate_limit", "billing_error", "server_error"), "limited"),
        **dict.fromkeys(("invalid_request", "max_output_tokens", "loop_detected"), "idle"),
    }
    tokens_key = "input_tokens"
    audit_events = ("PostToolUseFailure", "SessionEnd")
    skills = ".qwen/skills"
    users_file = ("QWEN_HOME", "~/.qwen", "settings.json")
    off_switches = {("disableAllHooks",): True, ("mcp", "excluded"): ["amq"]}
    allowed_servers = ("mcp", "allowed")
    consent = (server_file, ("mcpServers", "amq", "trust"), True)
    tool_kinds = {"run_shell_command": "command", "read_file": "read", "write_file": "edit", "edit": "edit"}
    wake_limit = ""
    input_hint = "Type your message or @path/to/file"

    plan_flags = {"--approval-mode": "default|auto-edit|plan"}
    prompt_flag = "-i"

    def has_socket(self) -> bool:
        return bool(os.environ.get(_SOCKET_PATH))

    def tell_by_socket(self, words: str) -> None:
        """Its cross-session protocol. It accepts what its own child processes send without asking the person."""
        import json
        import socket
        import uuid

        login = {"msgV": 1, "type": "auth", "token": os.environ.get(_SOCKET_TOKEN, "")}
        message = {"role": "user", "content": words}
        frame = {"msgV": 1, "msgId": str(uuid.uuid4()), "type": "user", "fromName": "amq", "message": message}
        with socket.socket(socket.AF_UNIX) as link:
            link.settimeout(5)
            link.connect(os.environ[_SOCKET_PATH])
            link.sendall(f"{json.dumps(login)}\n{json.dumps(frame)}\n".encode())

    def acp_adapter(self) -> Adapter:
        from amq.hosts.adapters import Adapter, StartOptions

        return Adapter(
            ["qwen", "--acp"],
            self.name,
            "@qwen-code/qwen-code",
            self.confine,
            unconfined=StartOptions("default"),
            writing=StartOptions("default"),
            folder_flag="--include-directories",
        )

    def read_denials(self, sources: Sources) -> Iterator[Rule]:
        from amq.hosts.deny_rules.sources import denied_or_asked, files_in, load, strings_at, system_folder

        paths = [
            f"{sources.users_folder('QWEN_HOME', '~/.qwen')}/settings.json",
            *sources.in_projects(".qwen/settings.json"),
            *files_in(system_folder("qwen-code", "QwenCode"), ".json"),
            *sources.named_by("QWEN_CODE_SYSTEM_SETTINGS_PATH"),
        ]
        ignore_files = [".qwenignore", ".agentignore", ".aiignore"]
        for path, content in load(paths).items():
            tools = strings_at(content, "tools", "exclude") + strings_at(content, "tools", "disabled")
            yield from sources.read_rules(path, denied_or_asked(content) + tools)
            ignore_files += strings_at(content, "context", "fileFiltering", "customIgnoreFiles")
        yield from sources.ignore_files(*ignore_files)

    def confine(self, worker: Confinement) -> StartOptions:
        """Its list of allowed tools covers only some, so a hook refuses the rest. The known ones are hidden too."""
        import json

        from amq.hosts.adapters import SERVER, TOOLS, StartOptions, cannot_confine

        files = [f"{worker.home('QWEN_HOME', '~/.qwen')}/settings.json", *_SYSTEM_SETTINGS]
        for path, content in worker.read([*files, worker.env.get("QWEN_CODE_SYSTEM_SETTINGS_PATH", "")]).items():
            if content.get("disableAllHooks"):
                raise cannot_confine("qwen", f"{path} has disableAllHooks, and amq needs a hook")
        ours = [f"mcp__{SERVER}__{tool}" for tool in TOOLS]
        refusal = {"type": "command", "command": "echo This worker only reads. >&2; exit 2"}
        settings = {
            "hooks": {"PreToolUse": [{"matcher": f"^(?!(todo_write|{'|'.join(ours)})$).*", "hooks": [refusal]}]},
            "tools": {"visible": ours, "codeModeOnly": False},
            "memory": {"enableManagedAutoMemory": False, "enableManagedAutoDream": False, "enableAutoSkill": False},
        }
        tools = ["--core-tools", "todo_write", "--exclude-tools", _OWN_TOOLS, "--allowed-tools", ",".join(ours)]
        return StartOptions(
            "default",
            [*tools, "--allowed-mcp-server-names", SERVER, "--extensions", "none"],
            {
                "QWEN_CODE_TRUSTED_FOLDERS_PATH": f"{worker.folder}/trusted.json",
                "QWEN_CODE_LEGACY_MCP_BLOCKING": "1",  # Or it would begin the turn before it has amq's tools.
                "QWEN_CODE_SAFE_MODE": "",  # This and the next would switch the hook off.
                "QWEN_CODE_SIMPLE": "",
            },
            files={
                ".qwen/settings.json": json.dumps(settings),
                "trusted.json": json.dumps({worker.folder: "TRUST_FOLDER"}),
            },
            server=worker.endpoint,
        )


HOST = Qwen()
