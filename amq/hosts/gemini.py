"""Gemini CLI."""

from __future__ import annotations

import os

from amq.hosts.catalog import Host, first_text, limit_in_retries

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence
    from typing import Any

    from amq.base.codec import Json
    from amq.hosts.adapters import Adapter, Confinement, StartOptions
    from amq.hosts.deny_rules.sources import Rule, Sources

SYSTEM_FOLDERS = ("/etc/gemini-cli", "/Library/Application Support/GeminiCli")
_AFTER_THE_STATUS = ("</untrusted_context>", "Process Group PGID: ", "Background PIDs: ")
_WORKER_POLICY = """
[[rule]]
toolName = "*"
decision = "deny"
priority = 998

[[rule]]
toolName = {tools}
decision = "allow"
priority = 999
"""


class Gemini(Host):
    name = "gemini"
    title = "Gemini CLI"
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
    tool_kinds = {"run_shell_command": "command", "read_file": "read", "write_file": "edit", "replace": "edit"}
    input_hint = "Type your message or @path/to/file"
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
    after_tool_events = ("AfterTool",)
    can_speak_before_a_tool = False
    conversation_variable = "GEMINI_SESSION_ID"

    plan_flags = {"--approval-mode": "default|auto_edit|plan"}
    prompt_flag = "-i"

    def tool_in_dialog(self, event: Json) -> str | None:
        """It has one event for all kinds of notification."""
        if event.get("notification_type", "ToolPermission") != "ToolPermission":
            return None
        details = event.get("details")
        tool = details.get("toolName") if isinstance(details, dict) else None
        return super().tool_in_dialog(event) or str(tool or "")

    def question_in_dialog(self, event: Json) -> str:
        subject = first_text(event.get("details"), "command", "filePath", "toolName", "prompt")
        return subject or first_text(event, "message")

    def last_words(self, event: Json) -> str:
        return "" if self.ends_without_answer(event) else first_text(event, "prompt_response")

    def ends_without_answer(self, event: Json) -> bool:
        return event.get("prompt_response") == "[no response text]"

    def has_tool_failed(self, event: Json) -> bool:
        response = event.get("tool_response")
        if not isinstance(response, dict):
            return super().has_tool_failed(event)
        if response.get("error"):
            return True
        return event.get("tool_name") == "run_shell_command" and _has_command_failed(str(response.get("llmContent")))

    def limit_on_screen(self, text: str) -> str | None:
        """Its own lines are at the left edge, where answers and tools' output are indented or in a box."""
        import re

        from amq.hosts.reset_times import with_reset

        if gives_up := re.search(_QUOTA_DIALOG, text):
            return with_reset(gives_up[1].lower(), gives_up[0])
        why = limit_in_retries(_RETRYING, text)
        return "its model does not answer" if why == "Trying to reach" else why

    def way_out_of_limit(self, labels: Sequence[str]) -> int | None:
        """The other choices change the model or cost money, which is for the person to decide."""
        others = ("Keep trying", "Switch to ", "Upgrade for ", "Use AI Credits", "Get AI Credits", "Manage - ")
        is_that_dialog = len(labels) > 1 and all(label.startswith(others) for label in labels[:-1])
        return len(labels) - 1 if is_that_dialog and labels[-1] in ("Stop", "Stop - Abort request") else None

    def acp_adapter(self) -> Adapter:
        from amq.hosts.adapters import Adapter, StartOptions

        return Adapter(
            ["gemini", "--acp"],
            self.name,
            "@google/gemini-cli",
            self.confine,
            unconfined=StartOptions("default"),
            writing=StartOptions("default"),
            folder_flag="--include-directories",
            forgotten=["Invalid session identifier", "No previous sessions found"],
        )

    def read_denials(self, sources: Sources) -> Iterator[Rule]:
        from amq.hosts.deny_rules.sources import files_in, load, strings_at, system_folder

        own = f"{sources.users_folder('GEMINI_CLI_HOME', '~')}/.gemini"
        system = system_folder("gemini-cli", "GeminiCli")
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
            yield from sources.read_rules(path, tools)
            ignore_files += strings_at(content, "context", "fileFiltering", "customIgnoreFilePaths")
            users_policies += strings_at(content, "policyPaths")
            admins_policies += strings_at(content, "adminPolicyPaths")
        yield from sources.ignore_files(*ignore_files)
        for tier in (users_policies, admins_policies):
            yield from _policy_rules(sources, [sources.absolute(path) for path in tier])

    def confine(self, worker: Confinement) -> StartOptions:
        """An admin policy outranks the user's, but Gemini CLI ignores it on a machine that has one of its own."""
        import glob
        import json

        from amq.hosts.adapters import SERVER, TOOLS, StartOptions, cannot_confine

        for folder in SYSTEM_FOLDERS:
            if glob.glob(f"{folder}/policies/*.toml", include_hidden=True):
                raise cannot_confine("gemini", f"the policies in {folder}/policies make it ignore amq's")
        # By their full names, since a rule with `mcpName` does not match a call that is made over ACP.
        policy = _WORKER_POLICY.format(tools=json.dumps([f"mcp_{SERVER}_{tool}" for tool in TOOLS]))
        settings = {"hooksConfig": {"enabled": False}, "skills": {"enabled": False}}
        return StartOptions(
            "default",
            ["--admin-policy", "policy.toml", "--allowed-mcp-server-names", SERVER, "--extensions", "none"],
            {"GEMINI_CLI_TRUST_WORKSPACE": "true"},  # The folder is amq's. In an untrusted one it has no MCP server.
            files={"policy.toml": policy, ".gemini/settings.json": json.dumps(settings)},
            server=worker.endpoint,
        )


# A dialog stands in place of the input line, so no prompt comes below it.
_QUOTA_DIALOG = (
    r"(?m)(Usage limit reached|high demand)[\s\S]*^ *(│ +)?(● )?1\. (Keep trying|Switch to)(?![\s\S]*^[│ ]*>)"
)
_RETRYING = r"(?m)^ ?([⠀-⣿] )?(?P<why>Rate limit reached|Trying to reach).*\(Attempt (?P<attempt>\d+)/\d+\)"


def _has_command_failed(output: str) -> bool:
    """Gemini CLI writes a status line under the output, and only for a command that did not exit with 0."""
    lines = [line for line in output[-2000:].split("\n") if not line.startswith(_AFTER_THE_STATUS)]
    last = lines[-1] if lines else ""
    return last.startswith(("Exit Code: ", "Signal: ")) and last != "Exit Code: 0"


def _policy_rules(sources: Sources, paths: Iterable[str]) -> Iterator[Rule]:
    """The rules of one tier, of which the matching one with the highest priority decides."""
    import json
    import re
    from functools import partial

    from amq.hosts.deny_rules.sources import Rule, files_in, load, strings_at
    from amq.hosts.settings import at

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
    from amq.hosts.deny_rules.sources import strings_at

    return "default" in (strings_at(rule, "modes") or ["default"]) and not rule.get("subagent")


HOST = Gemini()
