"""Write docs/commands.md from the command declarations: `python docs/reference.py`."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from amq.cli import all_commands
from amq.cli.full import SHARED, Help, metavar
from amq.toolkit.declare import Command, Parameter

PAGE = Path(__file__).with_name("commands.md")
OPENING = """\
# Commands

<!-- Generated from the command declarations by `python docs/reference.py`. Do not edit. -->

{index}

`amq COMMAND --help` prints a command's entry, and `amq --version` the version.

## Writing flags

| Form | Rule |
|---|---|
| `--to bob`, `--to=bob`, `-to bob` | All the same. Names cannot be shortened. |
| `--subject --json` | The word after a flag that takes a value is that value, even if it starts with a dash. |
| `--json`, `--json=false` | A switch takes a value only after `=`. |
| `--` | Ends the flags. Before it, flags and other words mix freely, except in `coop exec`. |
| A repeated flag | Lists, `--label` and `--wake-inject-arg` add up. Otherwise the last one counts. |
| `LIST` | Values separated by commas or blank space. |
| `DURATION` | `250ms`, `1m30s`, `1.5h`, `7d`, `2w`. Only `0` needs no unit. |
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
| `AM_BASE_ROOT`, `AM_SESSION`, `AM_ROOT_ID`, `AM_BASE_ROOT_ID` | The [pin](routing.md#the-pin), set by `amq env` |
| `NO_COLOR` | No colour in tables |

## Common flags

Each command names those that it takes.
"""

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
        flag: (name if flag.kind == "bool" else f"{name} {metavar(flag)}", texts.of(flag))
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


def render() -> str:
    commands = [Command(name, place) for name, place in all_commands().items() if not name.startswith("__")]
    common = common_rows(commands)
    opening = OPENING.format(
        index=" ·\n".join(f"[{command.name}](#{command.name.replace(' ', '-')})" for command in commands),
        ours=", ".join(f"`{name}`" for name in ours(commands)),
    )
    blocks = [opening.rstrip(), table(common), *(block for command in commands for block in entry(command, common))]
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
