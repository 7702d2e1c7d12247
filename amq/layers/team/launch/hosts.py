"""How each host starts and resumes a conversation, and which arguments a committed plan may give it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

WORD = r"[A-Za-z0-9_.@+:][A-Za-z0-9_.@+:-]{0,127}"
SWITCH = ""
_MODEL = r"\w[\w.@+:/\[\]-]{0,127}"
_TOOLS = r"\w[ -~]{0,255}"
_EFFORT = "low|medium|high|xhigh|max"


@dataclass(frozen=True)
class Host:
    name: str  # As `amq install` knows it.
    can_resume_if: Sequence[str]  # What its help says.
    flags: Mapping[str, str] = field(
        default_factory=dict
    )  # Each with the pattern of its value. None turns a guard off.
    other_programs: Sequence[str] = ()  # The first is also its `adapter`.
    is_known_to_go: bool = False
    id_flag: str = "--session-id"  # Names a new conversation. Without one, the host picks the id.
    resume_flag: str = "--resume"
    prompt_flag: str = ""
    without_hooks: Sequence[str] = ()  # The flags with which it runs none.

    @property
    def programs(self) -> Sequence[str]:
        return self.other_programs or [self.name]

    @property
    def adapter(self) -> str:
        return self.programs[0]

    def pattern_of(self, flag: str) -> str | None:
        return _MODEL if flag == "--model" else self.flags.get(flag)

    def to_resume(self, arguments: Sequence[str], conversation: str) -> list[str]:
        if self.name == "codex":
            return ["resume", *arguments, conversation]
        return [*arguments, self.resume_flag, conversation]

    def to_begin(self, arguments: Sequence[str], conversation: str, prompt: str) -> list[str]:
        naming = [self.id_flag, conversation] if conversation else []
        if not prompt:
            return [*arguments, *naming]
        if self.prompt_flag:
            return [*arguments, *naming, self.prompt_flag, prompt]
        # A lone word such as `logout` or `update` would be taken for one of the host's subcommands.
        return [*arguments, *naming, f"{prompt} " if re.fullmatch(r"[a-z][a-z0-9_-]*", prompt) else prompt]


ALL = (
    Host(
        "claude",
        ["--session-id", "--resume"],
        {
            "--permission-mode": "acceptEdits|auto|manual|dontAsk|plan",
            "--effort": _EFFORT,
            "--allowedTools": _TOOLS,
            **dict.fromkeys(("--no-chrome", "--safe-mode", "--verbose"), SWITCH),
        },
        is_known_to_go=True,
        without_hooks=["--safe-mode", "--bare"],
    ),
    Host(
        "codex",
        ["resume"],
        {
            "--sandbox": "read-only|workspace-write",
            "--ask-for-approval": "on-request",
            "-c": "model_reasoning_effort=(minimal|low|medium|high|xhigh)",
            **dict.fromkeys(("--search", "--no-alt-screen"), SWITCH),
        },
        is_known_to_go=True,
        id_flag="",
    ),
    Host("gemini", ["--session-id", "--resume"], {"--approval-mode": "default|auto_edit|plan"}, prompt_flag="-i"),
    # Its `create-chat` makes a conversation, which is then resumed.
    Host(
        "cursor",
        ["--resume [chatId]", "create-chat"],
        other_programs=["cursor-agent", "agent"],
        is_known_to_go=True,
        id_flag="--resume",
    ),
    Host("opencode", ["--session"], id_flag="", resume_flag="--session", prompt_flag="--prompt"),
    Host("qwen", ["--session-id", "--resume"], {"--approval-mode": "default|auto-edit|plan"}, prompt_flag="-i"),
    Host(
        "copilot",
        ["--session-id"],
        {"--reasoning-effort": f"none|minimal|{_EFFORT}"},
        resume_flag="--session-id",  # Unlike its --resume, this takes nothing but a whole id.
        prompt_flag="-i",
    ),
    Host(
        "grok",
        ["--session-id", "--resume"],
        {
            "--tools": _TOOLS,
            "--disallowed-tools": _TOOLS,
            "--effort": _EFFORT,
            "--sandbox": "read-only|strict|workspace",  # Any other writes outside the project, or is a clone's own.
            **dict.fromkeys(("--no-alt-screen", "--no-auto-update"), SWITCH),
        },
        is_known_to_go=True,
    ),
)
NAMES = ", ".join(host.name for host in ALL)


def named(word: str) -> Host | None:
    return next((host for host in ALL if word in (host.name, *host.programs)), None)
