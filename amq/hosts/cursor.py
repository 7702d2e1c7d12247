"""Cursor, the editor and its `cursor-agent`."""

from __future__ import annotations

from amq.hosts.catalog import Host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from amq.base.codec import Json
    from amq.hosts.adapters import Adapter
    from amq.hosts.deny_rules.sources import Rule, Sources


class Cursor(Host):
    name = "cursor"
    title = "Cursor"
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
    tool_kinds = {**Host.tool_kinds, "Shell": "command"}
    after_tool_events = ("postToolUse", "postToolUseFailure")
    session_end_event = "sessionEnd"

    is_known_to_go = True
    program_names = ("cursor-agent", "agent")
    ambiguous_program = "agent"
    can_resume_if = ("--resume [chatId]", "create-chat")
    # `create-chat` makes a conversation, which is then resumed.
    new_conversation_verb = "create-chat"
    id_flag = "--resume"
    takes_prompt = False

    def tell(self, event: str, words: str) -> Json:
        return {"additional_context": words}

    def go_on(self, words: str) -> Json:
        return {"followup_message": words}

    def acp_adapter(self) -> Adapter:
        from amq.hosts.adapters import Adapter, StartOptions

        return Adapter(["cursor-agent", "acp"], self.name, unconfined=StartOptions("ask"))

    def read_denials(self, sources: Sources) -> Iterator[Rule]:
        from amq.hosts.deny_rules.sources import denied_or_asked, load

        paths = [
            f"{sources.home}/.cursor/cli-config.json",
            f"{sources.users_folder('XDG_CONFIG_HOME', '~/.config')}/cursor/cli-config.json",
            *sources.in_projects(".cursor/cli.json"),
        ]
        for path, content in load(paths).items():
            yield from sources.read_rules(path, denied_or_asked(content))
        yield from sources.ignore_files(".cursorignore")


HOST = Cursor()
