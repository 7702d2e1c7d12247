"""What amq must know of a host, and how to get the description of one.

Each host has a module in this folder, whose `HOST` is an instance of its subclass of `Host`. That states only what
differs from the defaults here. Every hook call imports this module and that of its host, so both import what is
slow, such as `re` and `json`, inside the methods that need it.
"""

from __future__ import annotations

import os

from amq import hosts
from amq.base import codec
from amq.base.errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping, Sequence
    from typing import Literal

    from amq.base.codec import Json
    from amq.hosts.adapters import Adapter
    from amq.hosts.deny_rules.sources import Rule, Sources
    from amq.hosts.identity import AgentRecord, OpenInbox

    # A conversation's start, a turn's prompt, its work, a dialog, the turn's end, or that it was cut short.
    Moment = Literal["start", "prompt", "working", "dialog", "end", "cut"]
    ToolKind = Literal["command", "read", "edit"]  # What a tool does: runs a command, reads a file, or changes one.

Sign = tuple[str, str]  # An agent's state, such as "blocked", and its detail, such as "a login".
NO_SIGN: Sign = ("", "")
NEEDS_LOGIN: Sign = ("blocked", "a login")
# What the message of an error that its host has not classified says, if the cause is a quota or an outage.
_QUOTA_OR_OUTAGE = r"(?i)\b(429|5\d\d)\b|quota|(rate|usage).?limit|overloaded|connect|timed? ?out|fetch failed"

# Patterns for the values in `Host.plan_flags`.
NO_VALUE = ""
TOOL_LIST = r"\w[ -~]{0,255}"
EFFORT = "low|medium|high|xhigh|max"
_MODEL = r"\w[\w.@+:/\[\]-]{0,127}"


class Host:
    """A program that runs a coding agent. `name` is what amq's commands call it, and `title` what people do."""

    name: str
    title: str

    # What `amq install` writes. File names are relative to the project.

    next_step: str  # The consents that only the person can give.
    server_file: str  # Names the MCP servers.
    server_key = "mcpServers"
    server_options: Mapping[str, object] = {}  # Added to amq's server entry, where it lacks them.
    merged_server_options: tuple[str, ...] = ()  # Those that are lists, to which amq adds whatever members they lack.
    command_is_list = False  # The server's entry has no `args`.
    server_variables = "env"  # The key of the variables in the server's entry.
    approval_key = refusal_key = ""  # In the hook file: the project's servers that the person has accepted, or not.
    # Standing consent for amq's tools: a file, a place in it, and a value for the server or an item for a list.
    consent: tuple[str, tuple[str, ...], object] | None = None

    hook_file: str
    hook_options: Mapping[str, object] = {"type": "command", "timeout": 10}
    flat_hooks = False  # Handlers lie directly under the event, and the file has a version.
    plugins: Mapping[str, str] = {}  # For a host that has code in place of hooks: each file, and its template.
    plugin_list: tuple[str, str] | None = None  # A settings file that must name one of them, and that name.
    generated_files: Mapping[str, Sequence[str]] = {}  # By folder, what the host puts there that Git should ignore.

    sandbox_file = ""
    sandbox_key: tuple[str, ...] = ()  # The place of the list of paths that the agent may write.
    sandbox_replaces_users = False  # The project's list of paths stands in place of the user's own.
    skills = ".agents/skills"  # One copy for all who read it: Gemini CLI warns about a second.

    # What `amq doctor` looks at.

    more_files: tuple[str, ...] = ()  # The project's settings that amq does not write.
    users_file: tuple[str, str, str] | None = None  # The user's own: a variable, its default, and the rest of the path.
    # What turns amq's entries off: a place in any of those settings, and the value, or a list's members, that do.
    off_switches: Mapping[tuple[str, ...], bool | list[str]] = {}
    variables_key = ""  # In any of those settings: variables that the host gives to all that it runs.
    allowed_servers: tuple[str, ...] = ()  # The place of a list that, if it is there, must name amq.
    go_skills: tuple[str, ...] = ()  # Where Go AMQ's `doctor` looks for the skill. Ours makes the same check.

    # Its hook events.

    moments: Mapping[str, Moment] = {
        "SessionStart": "start",
        "UserPromptSubmit": "prompt",
        "PostToolUse": "working",
        "Stop": "end",
    }
    after_tool_events: tuple[str, ...] = ("PostToolUse", "PostToolUseFailure")
    session_end_event = "SessionEnd"
    audit_events: tuple[str, ...] = ()  # Wanted only for the audit chain: a tool that failed, and the session's end.
    edit_event = ""  # Comes before a tool, and is wanted only for the `editors`.
    editors: tuple[str, ...] = ()  # The tools that change files.
    tool_kinds: Mapping[str, ToolKind] = {  # By the names that its events give its tools. For the audit chain.
        "Bash": "command",
        "Read": "read",
        "Edit": "edit",
        "MultiEdit": "edit",
        "NotebookEdit": "edit",
        "Write": "edit",
    }
    tokens_key = ""  # In the event at a turn's end: how many tokens the conversation has.
    tool_search = ""  # The tool with which its model looks up other tools, such as amq's.
    can_speak_before_a_tool = True  # If not, a hook's words reach the model then only if the hook stops the tool.
    can_go_on = True  # Whether a hook can keep a turn from ending.
    # For each kind of error that can end a turn, the agent's state after it. `limited` is only for a quota or an
    # outage, since askers then give its work to others. `blocked` needs a person. After `idle`, mail can wake it again.
    states_after_errors: Mapping[str, str] = {}
    login_error = "authentication_failed"  # The kind that a new login mends.
    brief_waits_after: tuple[str, ...] = ()  # The kinds of start at which the brief must wait for the first prompt.
    runs_hooks_of = ""  # Another host, whose hooks this one runs unasked.
    cancels_finished_calls = False  # MCP calls, at the end of a turn, although its model has had their results.
    conversation_variable = ""  # Gives a shell command the id that the events have, for the audit chain.

    # How it is woken.

    wakes_by_hook = False  # `amq hook --rewake` waits for mail, and wakes the agent by ending.
    rewake_events: tuple[str, ...] = ()  # The events at which the host starts that hook.
    rewake_options: Mapping[str, object] = {}
    rewake_guard = ""  # Shell words that go before that hook's command.
    wake_limit = "Started by its bare name, it wakes only inside tmux"  # Empty if it always wakes.
    input_hint = ""  # What its empty input line shows, unless that is dim. Dim text is never taken for a draft.
    own_process_flag = ""  # Keeps the agent out of a daemon that it would share.
    needs_transcript = False  # For `state_in_files`, hooks note the event's `transcript_path`.

    # How a team launches and resumes it.

    is_known_to_go = False  # Go AMQ can launch it too, so it may be in the plan that both read.
    program_names: tuple[str, ...] = ()  # If its program is not called by its `name`.
    ambiguous_program = ""  # One of those that other programs are called too.
    can_resume_if: tuple[str, ...] = ("--session-id", "--resume")  # What its --help must say.
    # The flags that a committed plan may pass, each with the pattern of its value. No such flag may turn a guard off.
    plan_flags: Mapping[str, str] = {}
    repeatable_flags: tuple[str, ...] = ()
    flags_without_hooks: tuple[str, ...] = ()  # With any of these it runs no hooks.
    id_flag = "--session-id"  # Names a new conversation. Without one, the host picks the id.
    new_conversation_verb = ""  # A subcommand that makes a conversation and prints its id.
    resume_flag = "--resume"
    takes_prompt = True
    prompt_flag = ""  # Without one, the first prompt is the last argument.
    unsandboxed_flag = ""  # Turns its sandbox and approvals off. amq adds it only where the person asks for that.
    can_notify = False  # It can be told to run a program after each turn, which learns the conversation's id.

    @property
    def can_install(self) -> bool:
        """Whether `amq install` knows it. If not, amq can only launch it, and it has no `files`."""
        return self.name in INSTALLABLE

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

    def stop_tool(self, reason: str) -> Json:
        """A hook's answer that stops the tool which is about to run."""
        return {"decision": "deny", "reason": reason}

    def edited_files(self, tool_input: Json) -> list[object]:
        """The paths in the input of one of the `editors`. The caller drops whatever is not a path."""
        return [tool_input.get("file_path"), tool_input.get("notebook_path")]

    def tool_in_dialog(self, event: Json) -> str | None:
        """The tool that a `dialog` event asks permission for, or "" if it names none. None if it is no such dialog."""
        return str(event.get("tool_name") or "")

    def question_in_dialog(self, event: Json) -> str:
        """What a `dialog` event asks permission for: the command or the file, or else all of the tool's input."""
        given = event.get("tool_input")
        subject = first_text(given, "command", "file_path", "notebook_path", "url")
        if given and not subject:
            subject = codec.dumps(given, indent=False).decode()
        return ": ".join(filter(None, (self.tool_in_dialog(event), subject)))

    def last_words(self, event: Json) -> str:
        """What the model said last, by an `end` or `cut` event. "" if the host does not tell."""
        return first_text(event, "last_assistant_message")

    def tokens_in_context(self, event: Json) -> int | None:
        """The size of the conversation, by an `end` event. None if the host does not tell."""
        tokens = event.get(self.tokens_key) if self.tokens_key else None
        return tokens if type(tokens) is int and tokens >= 0 else None

    def ends_without_answer(self, event: Json) -> bool:
        """Whether an `end` event may mean that the person has stopped the host's retries."""
        return False

    def state_after_error(self, kind: str, message: str) -> Sign:
        """The agent's state once an error has ended its turn. For a kind that is not listed, the message decides."""
        import re

        from amq.hosts.reset_times import with_reset

        if kind == self.login_error:
            return NEEDS_LOGIN
        if state := self.states_after_errors.get(kind):
            cause = kind.replace("_", " ")
            return state, f"its last turn failed: {cause}" if state == "idle" else with_reset(cause, message)
        if re.search(_QUOTA_OR_OUTAGE, message):
            return "limited", with_reset("its model does not answer", message)
        return "idle", "its last turn failed"

    def has_tool_failed(self, event: Json) -> bool:
        """For one of the `after_tool_events`."""
        if str(event.get("hook_event_name")).endswith("Failure"):
            return True
        response = event.get("tool_response")
        # The first is in an MCP tool's result, and the second in that of a shell.
        return isinstance(response, dict) and (response.get("isError") is True or response.get("interrupted") is True)

    def state_in_files(self, pid: int, transcript: str) -> Sign:
        """What the files of the host's process say that its agent is doing. It is asked when hooks are silent."""
        return NO_SIGN

    def limit_on_screen(self, text: str) -> str | None:
        """Why its model refuses to answer, if the last rows of its screen show that."""
        return None

    def way_out_of_limit(self, labels: Sequence[str]) -> int | None:
        """If these are the choices of its dialog about a quota: the index of the one that only ends the turn."""
        return None

    def is_unattended(self) -> bool:
        """In a hook: whether nobody is at this run, so that it must not wait for mail."""
        return False

    def has_socket(self) -> bool:
        """In its MCP server: whether `tell_by_socket` can wake the agent."""
        return False

    def tell_by_socket(self, words: str) -> None:
        """Begin a turn with these words."""
        raise NotImplementedError

    def wake_command(self, conversation: str, pid: int, doorbell: str) -> list[str]:
        """A command that gives the doorbell to a conversation from outside, or []. `pid` is the host's, or 0."""
        return []

    def is_daemon(self, pid: int) -> bool:
        """Whether that process runs the agents of several terminals. If it can be, `*_daemon` are needed too."""
        return False

    def needs_daemon(self, arguments: Sequence[str]) -> bool:
        """Whether these arguments cannot be combined with `own_process_flag`."""
        return False

    def own_process_flags(self, arguments: Sequence[str], read_help: Callable[[], str]) -> list[str]:
        """The flags to add so that it runs outside a shared daemon, which would outlive the agent.

        `read_help` gives the program's --help. It is asked only if need be, since older versions refuse the flag.
        """
        if not self.own_process_flag or self.own_process_flag in arguments or self.needs_daemon(arguments):
            return []
        return [self.own_process_flag] if self.own_process_flag in read_help() else []

    def agent_in_daemon(self, daemon_pid: int, conversation: str, ended: list[AgentRecord]) -> AgentRecord:
        """The agent that has a conversation now. `ended` are those that had it before."""
        raise NotImplementedError

    def wake_in_daemon(self, daemon_pid: int, open_inbox: OpenInbox) -> None:
        """Begin to wake, in the background, each of the daemon's agents in this directory."""
        raise NotImplementedError

    @property
    def programs(self) -> Sequence[str]:
        return self.program_names or (self.name,)

    @property
    def program(self) -> str:
        """Its usual program, which is also what a plan calls its `adapter`."""
        return self.programs[0]

    def pattern_of(self, flag: str) -> str | None:
        """What a plan may set a flag to: "" if it takes no value, and None if a plan may not pass it at all."""
        return _MODEL if flag == "--model" else self.plan_flags.get(flag)

    def reaches_outside_project(self, flag: str, value: str) -> bool:
        """Whether one of the `plan_flags`, with this value, would open a path outside the project to the agent."""
        return False

    def begin_arguments(self, arguments: Sequence[str], conversation: str, prompt: str) -> list[str]:
        """The arguments that begin a conversation. Its id and its first prompt may each be ""."""
        import re

        naming = [self.id_flag, conversation] if conversation else []
        if not prompt:
            return [*arguments, *naming]
        if self.prompt_flag:
            return [*arguments, *naming, self.prompt_flag, prompt]
        # A lone word such as `logout` or `update` would be taken for one of the host's subcommands.
        return [*arguments, *naming, f"{prompt} " if re.fullmatch(r"[a-z][a-z0-9_-]*", prompt) else prompt]

    def resume_arguments(self, arguments: Sequence[str], conversation: str) -> list[str]:
        return [*arguments, self.resume_flag, conversation]

    def notify_arguments(self, command: Sequence[str]) -> list[str]:
        """If it `can_notify`: the arguments that have it run this command, with a notification in JSON added."""
        return []

    def notified_conversation(self, notification: Json) -> object:
        """The conversation's id in such a notification, not yet checked."""
        return None

    def users_notify_command(self) -> list[str]:
        """The user's own command that `notify_arguments` displaces, or []."""
        return []

    def read_denials(self, sources: Sources) -> Iterable[Rule] | None:
        """The rules by which its settings refuse to read a file, or ask the user first.

        None means that amq does not know them. The host is then held to the rules of all the others.
        """
        return None

    def acp_adapter(self) -> Adapter | None:
        """How a worker runs it as a headless agent, if it can."""
        return None


def limit_in_retries(pattern: str, text: str) -> str | None:
    """The reason in a line that shows a host retrying. The pattern has the groups `why` and `attempt`."""
    import re

    for retry in re.finditer(pattern, text):
        if int(retry["attempt"]) >= 3:  # Requests often fail once or twice.
            return re.sub(r"^\W+", "", retry["why"].rpartition("\n")[2]).strip()
    return None


def first_text(fields: object, *keys: str) -> str:
    """The value of the first of these keys that has some text, in a part of an event that may be anything."""
    if not isinstance(fields, dict):
        return ""
    return next((fields[key] for key in keys if isinstance(fields.get(key), str) and fields[key]), "")


INSTALLABLE = tuple(host.name for host in hosts.LIST if host.can_install)


def _load(name: str) -> Host:
    host: Host = __import__(f"amq.hosts.{name}", fromlist=["HOST"]).HOST  # Importing importlib would slow each hook.
    return host


def find(name: str) -> Host | None:
    """The host of this name, if amq can be installed in it. Only its own module is loaded."""
    return _load(name) if name in INSTALLABLE else None


def named(name: str) -> Host:
    """As `find`, but raises UsageError for any other name."""
    if not (host := find(name)):
        raise UsageError(f'"{name}" is not a host that amq knows; use {", ".join(INSTALLABLE)}')
    return host


def installable() -> dict[str, Host]:
    """The hosts that amq can be installed in, by name."""
    return {name: _load(name) for name in INSTALLABLE}


def every() -> list[Host]:
    """The description of each host that amq knows, with those that it can only launch."""
    return [_load(host.name) for host in hosts.LIST]


def by_program(word: str) -> Host | None:
    """The host that has this name, or a program of this name."""
    return next((host for host in every() if word in (host.name, *host.programs)), None)


def conversation_in_environment() -> str:
    """The id of the conversation in which a host runs this command, as its hook events give it, or ""."""
    for name in hosts.VARIABLES:
        variable = _load(name).conversation_variable
        if variable and os.environ.get(variable):
            return os.environ[variable]
    return ""
