"""Write reference/commands.md and reference/api.md from the source: `python docs/reference.py`."""

import inspect
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import amq
from amq import layer
from amq.cli import all_commands
from amq.cli.full import SHARED, Help, metavar
from amq.layer.stand_in import StandIn
from amq.layers.audit import Emitter
from amq.layers.ledger import Ledger
from amq.library.options import Content, Sending
from amq.mcp import arguments, server
from amq.toolkit.declare import Command, Parameter

FOLDER = Path(__file__).with_name("reference")
OPENING = """\
# Commands

<!-- Generated from the command declarations by `python docs/reference.py`. Do not edit. -->

{index}

`amq --help` lists the everyday commands, and `amq --help --all` all of them. `amq COMMAND --help` prints a command's
entry, and `amq --version` the version.

## Writing flags

| Form | Rule |
|---|---|
| `--to bob`, `--to=bob`, `-to bob` | All the same. Names cannot be shortened. |
| `--subject --json` | The word after a flag that takes a value is that value, even if it starts with a dash. |
| `--json`, `--json=false` | A switch takes a value only after `=`. |
| `--` | Ends the flags. Before it, flags and other words mix freely, except in `coop exec`. |
| A repeated flag | Lists, `--label` and `--wake-inject-arg` add up. Otherwise the last one counts. |
| `--id ID` | Also stands for the `ID` of a command that takes it as a word, such as `status` and `cancel`. |
| `LIST` | Values separated by commas or blank space. |
| `DURATION` | `250ms`, `1m30s`, `1.5h`, `7d`, `2w`. Only `0` needs no unit. |
| `--timeout 30` | In `recv` and `ask`, a bare number is seconds. |
| `N` | A whole number, 0 or more. |

## Exit status

| Status | Meaning |
|---|---|
| 0 | Success |
| 1 | A failure that has no other status |
| 2 | Wrong usage; nothing was written |
| 3 | No such message, mailbox, session or queue |
| 4 | A wait timed out |
| 5 | This terminal belongs to another queue or session, or, in Go AMQ's commands, this Git checkout has no queue |
| 6 | A person must act: `launch` lacks consent, or has printed commands to run |
| 130 | Interrupted |

Results go to stdout; errors and warnings go to stderr as text. The exception is {ours}: under `--json`, a
failure is `{{"schema_version": 1, "error": {{"code": ..., "message": ...}}}}` on stdout.

## Environment

| Variable | Meaning |
|---|---|
| `AM_ME` | The default for `--me` |
| `AM_ROOT` | The default for `--root` |
| `AMQ_GLOBAL_ROOT` | The root where no project `.amqrc` names one |
| `AM_BASE_ROOT`, `AM_SESSION`, `AM_ROOT_ID`, `AM_BASE_ROOT_ID` | [The pin](../concepts/routing.md#the-pin) |
| `NO_COLOR` | No colour in tables |

## Common flags

Each command names those that it takes.
"""

API = """\
# Python and MCP

<!-- Generated from the docstrings by `python docs/reference.py`. Do not edit. -->

[Using Python](../howto/python.md) and [Writing a layer](../howto/writing-a-layer.md) have examples.
"""
TOOLS = """\
Each description is the one that an agent is shown. Times are in seconds, except for `minutes`. `attachment` gives
`text` if that part is UTF-8, and otherwise `base64`. `recv` with `id` and `offset` also continues a body that
`thread` cut.
"""

TYPES = {
    "Count": "A command's parameter: a whole number, 0 or more.",
    "Duration": "A command's parameter: `250ms`, `1m30s` or `7d`, given to it in seconds.",
    "Period": "As `Duration`, but longer than 0.",
    "Switch": "A command's flag that is on unless it is given as `--flag=false`.",
    "Name": "A command's parameter: text that is not blank.",
    "Words": "A command's parameter: a list, split at commas and spaces. Repeats add up.",
    "Repeated": "A command's parameter: a list, with one value each time that it is given.",
    "Tool": "What `tool` gives.",
}
# What is promised of the functions that `amq.layer` takes from the core, whose docstrings are written for the core.
PROMISES = {
    "SERVER": "The name of the MCP server that has amq's tools for a confined agent.",
    "TOOLS": "The names of those tools.",
    "cannot_confine": "The error for an agent that cannot be held to reading, and so is not started.",
    "check_session": "The name without blank space around it. Raises UsageError if no session can have it.",
    "describe_error": "The cause of an `AmqError` or `OSError`, and the next step.",
    "first_few": "The first `most` items as part of a sentence, such as `a, b and 3 more`.",
    "is_handle": "Whether an agent can have this name.",
    "short_id": "A message's id as amq shows it to people, which commands also take.",
    "format_span": "Seconds in rough words for people, such as `3m`.",
    "format_time": "A time in nanoseconds since 1970, by default now, as RFC 3339 in UTC.",
    "missing_extra": "The error for a feature of a bundled layer whose optional package is not installed.",
    "one_line": "The text with its control characters escaped, so that it is safe on a terminal.",
    "parse_duration": "The seconds in a duration such as `1m30s`. Raises ValueError.",
    "parse_json": "The value of strict JSON. Raises ValueError.",
    "parse_since": "A duration ago, a UTC date or an RFC 3339 time, in nanoseconds since 1970. Raises UsageError.",
    "parse_time": "An RFC 3339 time in nanoseconds since 1970, or None if it is not one.",
    "plural": "A number with its noun, such as `1 file` or `2,000 files`.",
    "show_diff_line": "A line of a diff, coloured on a terminal. Escape it with `one_line` first.",
    "show_table": "Print a table with its headings, or `empty` if it has no rows. A column that is empty is left out. "
    "A cell is text, or text and a colour.",
    "tell": "Print a line on stderr, with control characters escaped.",
    "warn": "Print a warning on stderr, once for each text.",
    "write": "Print on stdout, as it is. Raises AmqError if that fails.",
}
MODULES = {
    "acp": layer.acp.__all__,
    "cache": ("stamp", "holds", "fingerprint", "pack", "unpack"),
    "tmux": ("run", "socket_of", "TmuxError", "TmuxMissing", "TmuxTimeout"),
}

IGNORED = "Accepted so that Go AMQ's scripts run. It changes nothing, and `--help` leaves it out."

Row = tuple[str, str]


def prose(text: str) -> str:
    """Help text as Markdown: flags become code, and no other character is markup."""
    parts = text.split("`")
    for index in range(0, len(parts), 2):
        escaped = re.sub(r"[*<$]", r"\\\g<0>", parts[index])
        parts[index] = re.sub(r"(?<![\w-])--[a-z]+(?:-[a-z]+)*", r"`\g<0>`", escaped)
    return "`".join(parts)


def word(parameter: Parameter) -> str:
    return metavar(parameter) + "..." * parameter.many


def flag_rows(command: Command) -> dict[Parameter, Row]:
    texts = Help(command)
    return {
        flag: (
            name if flag.kind == "bool" else f"{name} {metavar(flag)}",
            IGNORED if flag.name in texts.ignored else texts.of(flag),
        )
        for name, flag in command.flags.items()
    }


def common_rows(commands: Iterable[Command]) -> list[Row]:
    """The flags that several commands describe alike, each in its most frequent wording."""
    uses = Counter(
        row
        for command in commands
        for flag, row in flag_rows(command).items()
        if flag.name in SHARED and row[1].startswith(SHARED[flag.name])
    )
    return sorted({row[0]: row for row, count in reversed(uses.most_common()) if count > 1}.values())


def table(rows: Iterable[Row]) -> str:
    lines = [f"| `{name}` | {prose(text).replace('|', '&#124;')} |" for name, text in rows]
    return "\n".join(["| Argument | Meaning |", "|---|---|", *lines]) if lines else ""


def entry(command: Command, common: list[Row]) -> list[str]:
    texts, flags = Help(command), flag_rows(command)
    own = [(word(p), texts.of(p) + " Optional." * (i >= command.required)) for i, p in enumerate(command.words)]
    own += [row for row in flags.values() if row not in common]
    shared = " ".join(f"`{flag.flag}`" for flag, row in flags.items() if row in common)
    return [
        f"## {command.name}",
        prose(texts.prose),
        f"```sh\n{texts.example}\n```",
        table(own),
        shared and f"Common flags: {shared}",
    ]


def ours(commands: list[Command]) -> Iterable[str]:
    """A group is named alone if all of its commands are ours."""
    mixed = {command.name.split()[0] for command in commands if not command.ours}
    names = ((command.name.split()[0], command.name) for command in commands if command.ours)
    return dict.fromkeys(name if group in mixed else group for group, name in names)


def commands_page() -> str:
    commands = [Command(name, place) for name, place in all_commands().items() if not name.startswith("__")]
    common = common_rows(commands)
    opening = OPENING.format(
        index=" ·\n".join(f"[{command.name}](#{command.name.replace(' ', '-')})" for command in commands),
        ours=", ".join(f"`{name}`" for name in ours(commands)),
    )
    blocks = [opening.rstrip(), table(common), *(block for command in commands for block in entry(command, common))]
    return "\n\n".join(filter(None, blocks)) + "\n"


def grid(heads: tuple[str, ...], rows: Iterable[Iterable[str]]) -> str:
    lines = (" | ".join(cell.replace("|", "\\|") for cell in row) for row in (heads, ["---"] * len(heads), *rows))
    return "\n".join(f"| {line} |" for line in lines)


def said(thing: object) -> str:
    return prose(" ".join((inspect.getdoc(thing) or "").split()))


def call(name: str, function: Any, skipped: int = 0) -> str:
    parameters = list(inspect.signature(function).parameters.values())[skipped:]
    return f"`{name}{inspect.Signature([one.replace(annotation=one.empty) for one in parameters])}`"


def function_row(name: str, member: Any, skipped: int) -> tuple[str, str, str]:
    function = member.fget if isinstance(member, property) else member
    shown = f"`{name}`" if isinstance(member, property) else call(name, function, skipped)
    is_context = inspect.isgeneratorfunction(getattr(function, "__wrapped__", None))
    gives = "A context manager" if is_context else f"`{function.__annotations__['return']}`"
    shown = re.sub(r", spell=<function .*?>", "", shown)  # For amq's own front ends.
    return shown.replace("mode=384", "mode=0o600").replace("<built-in function len>", "len"), gives, said(function)


def class_entry(kind: type, home: str = "", public_name: str = "") -> list[str]:
    """A program makes one itself only if it has a `home` to be imported from."""
    members = inspect.getmembers(kind, lambda member: inspect.isfunction(member) or isinstance(member, property))
    rows = [function_row(name, member, 1) for name, member in members if name[0] != "_"]
    made = home and call(f"{home}.{kind.__name__}", kind)
    table = grid(("Member", "Gives", "Meaning"), rows) if rows else ""
    return [f"## {public_name or kind.__name__}", made, said(kind), table]


def option_entries() -> Iterable[str]:
    for kind, inherited in ((Content, {}), (Sending, Content.__annotations__)):
        own = ((name, hint) for name, hint in kind.__annotations__.items() if name not in inherited)
        yield said(kind)
        yield grid(("Option", "Type"), ((f"`{name}`", f"`{hint.__forward_arg__}`") for name, hint in own))


def _is_function(module: object, name: str) -> bool:
    return name[0] != "_" and inspect.isfunction(getattr(module, name))


def layer_function_rows() -> Iterable[tuple[str, str, str]]:
    for name in layer.__all__:
        if inspect.isfunction(inspect.unwrap(getattr(layer, name))):  # One may be behind `functools.cache`.
            shown, gives, meaning = function_row(name, getattr(layer, name), 0)
            yield shown, gives, PROMISES.get(name, meaning)


def layer_class_entries() -> Iterable[str]:
    made_by_layers = (
        "Page",
        "Section",
        "Step",
        "Queue",
        "Watcher",
        "Git",
        "Handover",
        "HostProcess",
        "Installation",
        "JobInbox",
        "ProjectSetup",
        "ReadRules",
    )
    for name in layer.__all__:
        if inspect.isclass(kind := getattr(layer, name)) and name not in (*TYPES, "GitError"):
            yield from class_entry(kind, "amq.layer" if name in made_by_layers else "", name)


def layer_module_entries() -> Iterable[str]:
    for module_name, names in MODULES.items():
        module, rows = getattr(layer, module_name), []
        for name in names:
            member = getattr(module, name)
            if inspect.isfunction(inspect.unwrap(member)):
                shown, _, meaning = function_row(name, member, 0)
                rows.append((shown, PROMISES.get(name, meaning)))
            else:
                rows.append((f"`{name}`", PROMISES.get(name) or said(member)))
        yield from (f"## {module_name}", "Only these names of the module are public.")
        yield grid((f"Name in `amq.layer.{module_name}`", "Meaning"), rows)


def api_page() -> str:
    errors = (getattr(amq, name) for name in amq.__all__ if name.endswith("Error"))
    error_rows = ((f"`{kind.__name__}`", f"`{kind.code}`", str(kind.exit_status), said(kind)) for kind in errors)
    probes = (
        function_row(name, getattr(layer.process, name), 0)
        for name in vars(layer.process)
        if _is_function(layer.process, name)
    )
    tool_rows = (
        (call(tool.__name__, tool, 1), ", ".join(hint for hint, on in does._asdict().items() if on), said(tool))
        for tool, does in server._all_tools()
    )
    blocks = [
        API.rstrip(),
        *class_entry(amq.Mailbox, "amq"),
        *("## AsyncMailbox", call("amq.AsyncMailbox", amq.AsyncMailbox), said(amq.AsyncMailbox)),
        *("## Options", *option_entries()),
        *class_entry(amq.Message),
        *class_entry(amq.Sent),
        *class_entry(amq.Replies),
        *("## Errors", grid(("Class in `amq`", "`code`", "`exit_status`", "Meaning"), error_rows)),
        *class_entry(Ledger, "amq.layers.ledger"),
        *class_entry(Emitter, "amq.layers.audit"),
        *layer_class_entries(),
        *("## GitError", "`amq.layer.GitError`, an `AmqError`.", said(layer.GitError)),
        *class_entry(StandIn),
        *("## Functions for layers", grid(("Function in `amq.layer`", "Gives", "Meaning"), layer_function_rows())),
        *("## Types for layers", grid(("Type in `amq.layer`", "Meaning"), ((f"`{n}`", m) for n, m in TYPES.items()))),
        *layer_module_entries(),
        *("## process", said(layer.process).partition(" Hooks ask")[0]),
        grid(("Function in `amq.layer.process`", "Gives", "Meaning"), probes),
        *class_entry(layer.process.Process),
        *("## MCP tools", TOOLS.rstrip(), said(arguments).partition(". ")[2]),
        grid(("Tool", "Hints", "Description"), tool_rows),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


PAGES = {"commands.md": commands_page, "api.md": api_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (FOLDER / name).write_text(page(), encoding="utf-8")
