"""The Typer app, built from the commands' declarations: help, completion and the wording of mistakes."""

from __future__ import annotations

import inspect
import io
import os
import re
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Annotated, Any

import typer

from amq import layers
from amq.base import clock
from amq.base.errors import UsageError
from amq.cli import external, guesses, suggest
from amq.cli.sections import Everyday, Sections
from amq.toolkit import output
from amq.toolkit.declare import Command, Parameter

ABOUT = "Mail for coding agents: plain files, no server, nothing lost."
# Help for flags that mean the same in several commands. A docstring can override it.
SHARED = layers.declared("FLAGS") | {
    "root": "The queue. Default: AM_ROOT, .amqrc, or the nearest .agent-mail.",
    "me": "Your handle[@session]. Default: AM_ME, that of the agent that runs the command, or on a terminal user.",
    "json": "Print JSON.",
    "strict": "Treat a handle outside the roster as an error.",
    "session": "Use your mailbox in this session.",
    "ignore_session_pin": "Act in an explicit --root although this terminal is pinned elsewhere.",
    "body": "The text, @FILE, or - for stdin. Default: stdin.",
    "allow_empty": "Send even if the body is blank.",
    "subject": "One line that says what it is about.",
    "kind": "brainstorm, review_request, review_response, question, answer, decision, status or todo.",
    "priority": "urgent, normal or low.",
    "labels": "Labels, separated by commas.",
    "context": "A JSON object, or @FILE, to carry in the header.",
    "from_": "Only mail from this handle or handle@project. A forward is from whoever forwarded it.",
    "label": "Only mail with this label. Repeat it to ask for several.",
    "include_body": "Show the bodies too.",
    "timeout": "How long to wait; 0 is for ever. A timeout exits 4.",
    "poll": "Look several times a second instead of using file events.",
    "wait_for": "Wait for the recipient's receipt: drained or dlq. A timeout exits 4; the message stays sent.",
    "wait_timeout": "How long --wait-for waits; 0 is for ever.",
    "id": "The message: its id, or the last 8 characters.",
    "attempt": "Your lease's attempt number. If the message has since gone to another worker, the call fails.",
    "attach": "Files to send along, up to 1 GiB each; - is stdin.",
    "message_id": "The message, in place of --id.",
    "message_text": "The text, in place of --body. Default: stdin.",
    "fyi": "Wake nobody: the reader hears of it at its next turn.",
    "dry_run": "Only list what would go.",
    "yes": "Do not ask first.",
    "no_gitignore": "Leave the project's .gitignore alone. Git still ignores the queue.",
}
# Go AMQ's commands that amq lacks, and what to do instead.
ELSEWHERE = {
    "upgrade": "upgrade amq with the tool that installed it, such as `uv tool upgrade amq`",
    "swarm": "use Claude Code's own team tools, and `amq send` for agents outside the team",
    "integration": "call `amq send` from the other tool's hooks",
}
_HELP = ("--help", "-help", "-h", "--h")
_METAVARS = {
    "Count": "N",
    "Duration": "DURATION",
    "Period": "DURATION",
    "Words": "LIST",
    "Switch": "BOOL",
    "Files": "FILES",
}


class Help:
    """A docstring, taken apart: prose, then `Flags:` with a `name: text` each, then `Example:`.

    Among the flags, a line `(ignored): name name` lists those that are taken only so that Go AMQ's scripts run.
    """

    def __init__(self, command: Command) -> None:
        rest, _, example = inspect.cleandoc(command.function.__doc__ or "").partition("\nExample:\n")
        prose, _, flags = rest.partition("\nFlags:\n")
        self.prose = prose.strip()
        self.example = inspect.cleandoc("\n" + example)
        pattern = r"^    (\w+|\(ignored\)): (.*(?:\n        .*)*)"
        entries = re.findall(pattern, flags, re.MULTILINE)
        entries = re.findall(pattern, inspect.cleandoc(command.first.__doc__ or ""), re.MULTILINE) + entries
        self._flags = SHARED | {name: " ".join(words.split()) for name, words in entries}
        self.ignored = {flag for name, words in entries if name == "(ignored)" for flag in words.split()}

    def of(self, parameter: Parameter) -> str:
        words, default = self._flags.get(parameter.name, ""), parameter.default
        if default and parameter.kind not in ("bool", "Switch"):
            words += f" Default: {clock.format_duration(default) if isinstance(default, float) else default}."
        return words


def metavar(parameter: Parameter) -> str:
    if parameter.name == "wait_for":
        return "STAGE"
    return _METAVARS.get(parameter.kind, parameter.name.rstrip("_").split("_")[-1].upper())


def _callback(command: Command, run: Callable[[Command, dict[str, Any]], int]) -> Callable[..., int]:
    """A function whose signature and docstring describe the command to Typer, and which runs it."""
    parameters = [*command.words, *command.flags.values()]

    def callback(**typed: Any) -> int:
        given = {p: typed[p.name] for p in parameters if typed[p.name] not in (None, False, [], ())}
        words = {p: list(value) if isinstance(value, list | tuple) else [value] for p, value in given.items()}
        return run(command, command.values(words))

    texts, signature = Help(command), []
    for index, parameter in enumerate(parameters):
        options: dict[str, Any] = {"help": texts.of(parameter), "show_default": False}
        options["hidden"] = parameter.name in texts.ignored
        default: Any = inspect.Parameter.empty if index < command.required else None
        kind: Any = list[str] | None
        if parameter in command.words:
            shown = f"{metavar(parameter)}..." if parameter.many else metavar(parameter)
            info = typer.Argument(metavar=shown, **options)
            kind = kind if parameter.many else str | None
        elif parameter.kind == "bool":
            short = [f"-{parameter.name}"] if len(parameter.name) == 1 else []
            info, kind, default = typer.Option(*short, parameter.flag, **options), bool, False
        else:
            options["autocompletion"] = suggest.for_flag(parameter.name)
            info = typer.Option(parameter.flag, metavar=metavar(parameter), **options)
        annotation = Annotated[kind, info]
        signature.append(
            inspect.Parameter(parameter.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        )
    callback.__signature__ = inspect.Signature(signature)  # type: ignore[attr-defined]
    callback.__annotations__ = {parameter.name: parameter.annotation for parameter in signature}
    example = "".join(f"\n  {line}" for line in texts.example.splitlines())
    callback.__doc__ = f"{texts.prose}\n\n\b\nExample:{example}"
    return callback


def build(
    commands: dict[str, str],
    groups: dict[str, str],
    run: Callable[[Command, dict[str, Any]], int] = Command.run,
    *,
    lists_all: bool = False,
) -> Any:
    """The app has every command either way. `lists_all` says whether its own help shows them all."""
    # Plain help: it is read by agents with small context windows more often than by people.
    style: dict[str, Any] = {"rich_markup_mode": None, "add_completion": False}
    others = [name for name in external.names() if name not in (*commands, *groups)]
    epilog = f"Programs on PATH, which `amq NAME` runs: {', '.join(others)}" if others else None
    app = typer.Typer(
        cls=Sections if lists_all else Everyday,
        help=ABOUT,
        epilog=epilog,
        context_settings={"max_content_width": 110},
        **style,
    )
    app.callback()(lambda: None)
    apps = {"": app} | {name: typer.Typer(help=about, **style) for name, about in groups.items()}
    for name, place in commands.items():
        group, _, last = name.rpartition(" ")
        command = Command(name, place)
        summary = Help(command).prose.partition("\n")[0]
        apps[group].command(last, short_help=summary, hidden=name.startswith("__"))(_callback(command, run))
    for name, about in groups.items():
        app.add_typer(apps[name], name=name, short_help=about)
    return typer.main.get_command(app)


def run(words: list[str], commands: dict[str, str], groups: dict[str, str]) -> int:
    if instruction := os.environ.get("_AMQ_COMPLETE"):
        from typer import completion

        completion.completion_init()  # type: ignore[attr-defined]
        return completion.shell_complete(build(commands, groups), {}, "amq", "_AMQ_COMPLETE", instruction)
    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    for name, instead in ELSEWHERE.items():
        if words[: len(name.split())] == name.split():
            raise UsageError(f"`amq {name}` is not provided; {instead}")
    depth = 1 if words and words[0] in groups else 0
    lists_all = "--all" in words and set(words) <= {"--all", *_HELP}
    if lists_all or words[depth:] in ([], *([flag] for flag in _HELP)):
        words = [*words[:depth], "--help"]
    try:
        with redirect_stdout(io.StringIO()) as shown:
            status = build(commands, groups, lists_all=lists_all).main(words, "amq", standalone_mode=False)
    except typer.TyperException as error:
        raise UsageError(_mistake(error, words, commands)) from None
    output.write(shown.getvalue())
    return status or 0


def _mistake(error: typer.TyperException, words: list[str], commands: dict[str, str]) -> str:
    """What is wrong with a call, and the right call as far as that can be told."""
    path = getattr(getattr(error, "ctx", None), "command_path", "amq")
    name, problem = path.removeprefix("amq").strip(), error.format_message().rstrip(".")
    if not name:
        if words[0] in guesses.COMMANDS:
            return f"there is no command {words[0]}; {guesses.COMMANDS[words[0]]}"
        if words[0].partition("=")[0].lstrip("-") in SHARED:
            problem += "; flags go after the command"
        return f"{problem}; see `amq --help`"
    unknown_flag = getattr(error, "option_name", "")
    if step := guesses.FLAGS.get((name, unknown_flag)):
        return f"`{path}` has no {unknown_flag}; {step}"
    if "extra argument" in problem and name in guesses.EXTRA_WORDS:
        problem += f"; {guesses.EXTRA_WORDS[name]}"
    elif actions := [other.removeprefix(f"{name} ") for other in commands if other.startswith(f"{name} ")]:
        problem += f"; after `{path}` comes one of {', '.join(actions)}"
    elif re.match(r"No such option: \S* ", problem) and "(Possible" not in problem:
        problem += "; put -- before text that starts with a dash"
    elif name in commands and (example := Help(Command(name, commands[name])).example):
        # An agent that copied the example's --me would act in another's name.
        problem += f"; a call looks like `{re.sub(' --me [a-z]+', '', example.splitlines()[0])}`"
    return f"{problem}; see `{path} --help`"
