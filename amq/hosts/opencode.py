"""OpenCode. It has plugins in place of hooks: amq's are `opencode-hooks.js` and `opencode-wake.js`."""

from __future__ import annotations

from amq.hosts.catalog import Host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from amq.base.codec import Json
    from amq.hosts.adapters import Adapter, Confinement, StartOptions
    from amq.hosts.deny_rules.sources import Rule, Sources


class OpenCode(Host):
    name = "opencode"
    title = "OpenCode"
    next_step = "Start OpenCode here."
    server_file = "opencode.json"
    server_key = "mcp"
    server_options = {"type": "local", "timeout": 120_000}  # Milliseconds; it must outlast the wait of `ask`.
    command_is_list = True
    server_variables = "environment"
    off_switches = {("mcp", "amq", "enabled"): False}
    cancels_finished_calls = True
    moments = {**Host.moments, "PermissionRequest": "dialog"}
    tool_kinds = {"bash": "command", "read": "read", "edit": "edit", "write": "edit", "apply_patch": "edit"}
    tokens_key = "tokens"  # amq's plugin puts them there.
    can_go_on = False
    hook_file = ".opencode/plugins/amq.js"
    plugins = {hook_file: "opencode-hooks.js", ".opencode/amq-wake.js": "opencode-wake.js"}
    plugin_list = (".opencode/tui.json", "./amq-wake.js")
    wakes_by_hook = True
    wake_limit = ""
    # It installs packages beside its plugins, and has Git ignore them only if the folder has no .gitignore yet.
    generated_files = {".opencode": ("node_modules", "package.json", "package-lock.json", "bun.lock")}

    can_resume_if = ("--session",)
    id_flag = ""
    resume_flag = "--session"
    prompt_flag = "--prompt"

    def has_tool_failed(self, event: Json) -> bool:
        """amq's plugin puts a command's exit status beside the result."""
        return event.get("exit_code", 0) != 0 or super().has_tool_failed(event)

    def acp_adapter(self) -> Adapter:
        from amq.hosts.adapters import Adapter, StartOptions

        return Adapter(
            ["opencode", "acp"],
            self.name,
            "opencode-ai",
            self.confine,
            unconfined=StartOptions("plan"),
            has_one_load_error=True,
        )

    def read_denials(self, sources: Sources) -> Iterator[Rule]:
        from amq.hosts.deny_rules import patterns
        from amq.hosts.deny_rules.sources import Rule, load, parse, system_folder
        from amq.hosts.settings import at

        folders = [
            f"{sources.users_folder('XDG_CONFIG_HOME', '~/.config')}/opencode",
            f"{sources.home}/.opencode",
            *sources.projects,
            *sources.in_projects(".opencode"),
            *sources.named_by("OPENCODE_CONFIG_DIR"),
            system_folder("opencode", "opencode"),
        ]
        paths = [f"{folder}/opencode.{suffix}" for folder in folders for suffix in ("json", "jsonc")]
        files = load([f"{folders[0]}/config.json", *paths, *sources.named_by("OPENCODE_CONFIG")])
        for variable in ("OPENCODE_CONFIG_CONTENT", "OPENCODE_PERMISSION"):
            files[variable] = parse(variable, sources.environment.get(variable))
        files["OPENCODE_PERMISSION"] = {"permission": files["OPENCODE_PERMISSION"]}
        # Each file is judged by itself, so that a project's settings cannot lift what the user's deny.
        for source, content in files.items():
            yield _permission_rule(sources, source, at(content, "permission"))
            yield _permission_rule(sources, source, at(content, "agent", "build", "permission"))
            if at(content, "tools", "read") is False:
                yield Rule(source, patterns.everything)

    def confine(self, worker: Confinement) -> StartOptions:
        """An agent of our own, since an agent's rules outrank all others."""
        import json

        from amq.hosts.adapters import SERVER, TOOLS, StartOptions

        theirs = worker.json_variable("OPENCODE_CONFIG_CONTENT")
        permission = {"*": "deny", **{f"{SERVER}_{tool}": "allow" for tool in TOOLS}}
        folders = [
            f"{worker.home('XDG_CONFIG_HOME', '~/.config')}/opencode",
            worker.home("OPENCODE_CONFIG_DIR", "~/.opencode"),
        ]
        files = [
            f"{folder}/{name}" for folder in folders for name in ("config.json", "opencode.json", "opencode.jsonc")
        ]
        servers = worker.servers_in([*files, worker.env.get("OPENCODE_CONFIG", "")], "mcp")
        ours = {
            "agent": {"amq-reader": {"mode": "primary", "permission": permission}},
            "mcp": {name: {"enabled": False} for name in servers},
            "share": "disabled",
            "snapshot": False,
        }
        variables = {"OPENCODE_CONFIG_CONTENT": json.dumps(theirs | ours), "OPENCODE_DISABLE_PROJECT_CONFIG": "1"}
        return StartOptions("amq-reader", variables=variables, server=worker.endpoint)


def _permission_rule(sources: Sources, source: str, permission: Any) -> Rule:
    """Of the patterns that match, the last one decides. A `*` also matches slashes."""
    import re
    from fnmatch import fnmatchcase

    from amq.hosts.deny_rules.sources import Rule

    actions: list[tuple[str, Any]] = []
    for tool, setting in (permission if isinstance(permission, dict) else {"*": permission or "allow"}).items():
        if fnmatchcase("read", tool):
            actions += setting.items() if isinstance(setting, dict) else [("*", setting)]
    actions = [(re.sub(r"^(~|\$HOME)", lambda _: sources.home, pattern), action) for pattern, action in actions]

    def forbids(path: str) -> bool:
        for project in sources.projects:
            if not path.startswith(f"{project}/"):
                continue
            spellings = (path.lower(), path.removeprefix(f"{project}/").lower())
            for pattern, action in reversed(actions):
                if any(fnmatchcase(spelling, pattern.lower().replace("[", "[[]")) for spelling in spellings):
                    if action != "allow":
                        return True
                    break
        return False

    return Rule(source, forbids)


HOST = OpenCode()
