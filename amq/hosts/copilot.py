"""GitHub Copilot CLI."""

from __future__ import annotations

from amq.hosts.catalog import EFFORT, Host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from amq.base.codec import Json
    from amq.hosts.adapters import Adapter, Confinement, StartOptions
    from amq.hosts.deny_rules.sources import Rule, Sources


class Copilot(Host):
    name = "copilot"
    title = "Copilot CLI"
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

    can_resume_if = ("--session-id",)
    plan_flags = {"--reasoning-effort": f"none|minimal|{EFFORT}"}
    resume_flag = "--session-id"  # Unlike its --resume, this takes nothing but a whole id.
    prompt_flag = "-i"

    def tell(self, event: str, words: str) -> Json:
        return {"additionalContext": words}

    def has_tool_failed(self, event: Json) -> bool:
        """A shell command that fails is a success to it, with the exit status in the result's last line."""
        if super().has_tool_failed(event):
            return True
        result = event.get("tool_result")
        if not isinstance(result, dict):
            return False
        last_line = str(result.get("text_result_for_llm")).rstrip().rpartition("\n")[2]
        has_ended = last_line.startswith("<shellId: ") and " completed with exit code " in last_line
        return result.get("result_type", "success") != "success" or (has_ended and not last_line.endswith(" code 0>"))

    def acp_adapter(self) -> Adapter:
        from amq.hosts.adapters import Adapter, StartOptions

        return Adapter(
            ["copilot", "--acp"],
            self.name,
            "@github/copilot",
            self.confine,
            unconfined=StartOptions(flags=["--deny-tool", "write", "--deny-tool", "shell"]),
            own_notices=("Info: Disabled tools: ",),
        )

    def read_denials(self, sources: Sources) -> Iterator[Rule]:
        from amq.hosts.deny_rules.sources import load, strings_at

        for path, content in load([f"{sources.users_folder('COPILOT_HOME', '~/.copilot')}/settings.json"]).items():
            for pattern in strings_at(content, "sandbox", "userPolicy", "filesystem", "deniedPaths"):
                yield from sources.hidden_by_sandbox(path, pattern, sources.projects)

    def confine(self, worker: Confinement) -> StartOptions:
        from amq.hosts.adapters import SERVER, TOOLS, StartOptions

        ours = [f"{SERVER}-{tool}" for tool in TOOLS]
        flags = ["--available-tools", *ours, "--allow-tool", SERVER, "--disable-builtin-mcps"]
        for name in worker.servers_in([f"{worker.home('COPILOT_HOME', '~/.copilot')}/mcp-config.json"], "mcpServers"):
            flags.append(f"--disable-mcp-server={name}")
        return StartOptions(flags=flags, server=worker.endpoint)


HOST = Copilot()
