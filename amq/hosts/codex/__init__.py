"""Codex. Its windows may share one daemon: `daemon` speaks to that, and `windows` wakes the agents in it."""

from __future__ import annotations

import os

from amq.hosts.catalog import NO_SIGN, NO_VALUE, Host
from amq.queue.context import VARIABLES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import Any

    from amq.base.codec import Json
    from amq.hosts.adapters import Adapter, Confinement, StartOptions
    from amq.hosts.catalog import Sign
    from amq.hosts.deny_rules.sources import Rule, Sources
    from amq.hosts.identity import AgentRecord, OpenInbox

_TRANSCRIPT_TAIL = 1 << 16
_LONGEST_DETAIL = 200
# What gives Codex a tool that needs no execution environment, or runs a program of the user's.
_FEATURES = (
    *("apps", "browser_use", "computer_use", "config_tools", "goals", "hooks", "image_generation", "memories"),
    *("multi_agent", "multi_agent_v2", "plugins", "request_permissions_tool", "shell_snapshot", "shell_tool"),
    *("skill_mcp_dependency_install", "tool_suggest", "view_image"),
)
# The variants of its `CodexErrorInfo`, as a transcript spells them. There is also `other`.
_QUOTAS = (
    "usage_limit_exceeded",
    "rate_limit_exceeded",
    "session_budget_exceeded",
    "api_key_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "organization_spend_limit_exceeded",
)
_OUTAGES = (
    "server_overloaded",
    "internal_server_error",
    "flex_unavailable",
    "policy_capacity_unavailable",
    "http_connection_failed",
    "response_stream_connection_failed",
    "response_stream_disconnected",
    "response_too_many_failed_attempts",
)
_FAULTS_OF_ONE_TURN = (
    "context_window_exceeded",
    "bad_request",
    "invalid_prompt",
    "sandbox_error",
    "inference_hook_denied",
    "too_many_denials",
    "cyber_policy",
    "bio_policy",
    "misalignment_policy_violation",
    "thread_rollback_failed",
    "active_turn_not_steerable",
)


class Codex(Host):
    name = "codex"
    title = "Codex"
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
    states_after_errors = {
        **dict.fromkeys((*_QUOTAS, *_OUTAGES), "limited"),
        "model_not_found": "blocked",
        **dict.fromkeys(_FAULTS_OF_ONE_TURN, "idle"),
    }
    login_error = "unauthorized"
    tool_kinds = {"Bash": "command", "shell": "command", "apply_patch": "edit"}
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
    merged_server_options = ("env_vars",)
    conversation_variable = "CODEX_THREAD_ID"
    needs_transcript = True

    is_known_to_go = True
    go_skills = (".codex/skills", ".agents/skills")
    can_resume_if = ("resume",)
    plan_flags = {
        "--sandbox": "read-only|workspace-write",
        "--ask-for-approval": "on-request",
        "-c": "model_reasoning_effort=(minimal|low|medium|high|xhigh)",
        **dict.fromkeys(("--search", "--no-alt-screen"), NO_VALUE),
    }
    repeatable_flags = ("-c",)
    id_flag = ""
    unsandboxed_flag = "--dangerously-bypass-approvals-and-sandbox"
    can_notify = True

    def edited_files(self, tool_input: Json) -> list[object]:
        paths = super().edited_files(tool_input)
        for line in str(tool_input.get("command", "")).split("\n"):
            if line.startswith(("*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: ")):
                paths.append(line.partition(": ")[2].strip())
        return paths

    def is_daemon(self, pid: int) -> bool:
        from amq.base import process

        return {"app-server", "unix://"}.issubset(process.command_line(pid))

    def needs_daemon(self, arguments: Sequence[str]) -> bool:
        return any(word == "agents" or word.startswith("--remote") for word in arguments)

    def agent_in_daemon(self, daemon_pid: int, conversation: str, ended: list[AgentRecord]) -> AgentRecord:
        from amq.hosts.codex import daemon

        return daemon.agent_of(daemon_pid, conversation, ended)

    def wake_in_daemon(self, daemon_pid: int, open_inbox: OpenInbox) -> None:
        from amq.hosts.codex import windows

        windows.start_waking(daemon_pid, open_inbox, lambda: self.is_daemon(daemon_pid))

    def wake_command(self, conversation: str, pid: int, doorbell: str) -> list[str]:
        from amq.hosts.codex import daemon

        if not conversation or (pid and daemon.has_left(pid, conversation)):
            return []
        return ["codex", "queue", "--thread", conversation, "--message", doorbell]

    def state_in_files(self, pid: int, transcript: str) -> Sign:
        """How the last turn in the transcript ended, if it has."""
        import json

        from amq.base import fs

        try:
            tail = b"".join(fs.chunks(transcript, start=max(0, os.stat(transcript).st_size - _TRANSCRIPT_TAIL)))
        except OSError:
            return NO_SIGN  # Codex has named no transcript, or has not written it yet.
        for line in reversed(tail.split(b"\n")):
            try:
                event = json.loads(line)["payload"] if b'"event_msg"' in line else {}
                kind, error = event.get("type"), event.get("error")
                if kind == "task_complete" and error:
                    return self._state_after_failed_task(error)
            except (ValueError, LookupError, TypeError, AttributeError):
                continue  # The first line is cut, and the last may be half written.
            if kind in ("task_started", "task_complete", "turn_aborted"):
                return NO_SIGN if kind == "task_started" else ("idle", "")
        return NO_SIGN

    def _state_after_failed_task(self, error: Json) -> Sign:
        info, message = error.get("codex_error_info") or "", str(error.get("message", ""))
        kind = next(iter(info)) if isinstance(info, dict) else str(info)  # A variant with fields is an object.
        state, detail = self.state_after_error(kind, message)
        # Its message says most, unless it is so long that a state would lose its end, with the time of the reset.
        return state, message if state == "limited" and 0 < len(message) <= _LONGEST_DETAIL else detail

    def resume_arguments(self, arguments: Sequence[str], conversation: str) -> list[str]:
        return ["resume", *arguments, conversation]

    def notify_arguments(self, command: Sequence[str]) -> list[str]:
        import json

        return ["-c", f"notify={json.dumps(command, ensure_ascii=False)}"]

    def notified_conversation(self, notification: Json) -> object:
        return notification.get("thread-id")

    def users_notify_command(self) -> list[str]:
        import tomllib

        home = os.environ.get("CODEX_HOME") or os.path.expanduser("~/.codex")
        try:
            with open(f"{home}/config.toml", encoding="utf-8-sig") as file:
                words = tomllib.loads(file.read()).get("notify")
        except (OSError, ValueError):
            return []  # The user has no settings, or Codex itself has complained of them.
        return list(map(str, words)) if isinstance(words, list) else []

    def acp_adapter(self) -> Adapter:
        from amq.hosts.adapters import Adapter, StartOptions

        return Adapter(
            ["codex-acp"],
            self.name,
            "@agentclientprotocol/codex-acp",
            self.confine,
            unconfined=StartOptions("read-only"),
            writing=StartOptions("workspace-write"),
            key_logins={"CODEX_API_KEY": "api-key", "OPENAI_API_KEY": "api-key"},
            forgotten=["no rollout found"],
            reports_failure=_reports_failure,
        )

    def read_denials(self, sources: Sources) -> Iterator[Rule]:
        from amq.hosts.deny_rules.sources import files_in, load, strings_at
        from amq.hosts.settings import at

        paths = [
            *files_in(sources.users_folder("CODEX_HOME", "~/.codex"), "config.toml"),  # With those of its profiles.
            *sources.in_projects(".codex/config.toml"),
            *files_in("/etc/codex", ".toml"),
        ]
        for path, content in load(paths).items():
            denied = strings_at(content, "permissions", "filesystem", "deny_read")
            # Every permission profile counts, since the user can switch to any of them during a conversation.
            profiles = at(content, "permissions")
            if isinstance(profiles, dict):
                for profile in profiles.values():
                    denied += _denied_patterns(at(profile, "filesystem"))
            for pattern in denied:
                yield from sources.hidden_by_sandbox(path, pattern, [*sources.projects, os.path.dirname(path)])

    def confine(self, worker: Confinement) -> StartOptions:
        """With no execution environment, Codex can touch no file and start no program.

        Unless a session has a title, its adapter gets one from a second agent, which sees the message unconfined.
        """
        import json

        from amq.hosts.adapters import SERVER, TOKEN_VARIABLE, StartOptions, cannot_confine

        home = worker.home("CODEX_HOME", "~/.codex")
        if os.path.exists(f"{home}/environments.toml"):
            raise cannot_confine("codex", f"{home}/environments.toml gives it a place to run commands")
        theirs = worker.json_variable("CODEX_CONFIG")
        theirs = {
            key: value for key, value in theirs.items() if not key.startswith(("mcp_servers", "features", "hooks"))
        }
        files = [f"{folder}/{name}.toml" for folder in (home, "/etc/codex") for name in ("config", "managed_config")]
        servers: dict[str, object] = {name: {"enabled": False} for name in worker.servers_in(files, "mcp_servers")}
        servers[SERVER] = {
            "url": worker.endpoint.url,
            "bearer_token_env_var": TOKEN_VARIABLE,
            "default_tools_approval_mode": "approve",
            "required": True,
        }
        ours = {
            "mcp_servers": servers,
            "features": dict.fromkeys(_FEATURES, False),
            "agents": {"enabled": False},
            "web_search": "disabled",
            "notify": [],
            "project_root_markers": [],
        }
        variables = {"CODEX_EXEC_SERVER_URL": "none", "CODEX_CONFIG": json.dumps(theirs | ours)}
        return StartOptions(
            "read-only", variables=variables | {TOKEN_VARIABLE: worker.endpoint.token}, title="amq worker"
        )


def _reports_failure(meta: Json) -> bool:
    """Codex's adapter gives most errors as text and then ends the turn as usual. Only this tells them apart."""
    return bool(meta.get("codex", {}).get("threadStatus", {}).get("type") == "systemError")


def _denied_patterns(filesystem: Any) -> Iterator[str]:
    """The patterns that a profile's `filesystem` table denies. One that is relative starts at the workspace."""
    if not isinstance(filesystem, dict):
        return
    for place, access in filesystem.items():
        if place in (":workspace_roots", ":project_roots"):
            place = "."
        elif place.startswith(":"):  # Such as the whole disk or the temporary folder, which a workspace outranks.
            continue
        if isinstance(access, dict):
            yield from (f"{place}/{below}" for below, inner in access.items() if inner in ("deny", "none"))
        elif access in ("deny", "none"):
            yield place


HOST = Codex()
