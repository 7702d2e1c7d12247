"""`amq --help`: the everyday commands on one screen or, with --all, every command in its section."""

from __future__ import annotations

from typing import Any

from typer.core import TyperGroup

from amq import layers

_SECTIONS = {
    "Every day": "send ask recv reply status thread search diff peek unblock ui",
    "Set up, and run agents": "install start notify init agent session peer trust doctor",
    "Read and follow mail": "brief who read threads tail cancel forward",
    "Decisions, approvals and other machines": "",
    "For programs": "ack nack renew receipts presence env route hook mcp wake",
    "Upkeep": "dlq trace archive cleanup completion",
}
_OTHER_SECTION = "Decisions, approvals and other machines"  # For the layers' commands that name none of those.
# The commands that are there for Go AMQ's users, and what does each one's job.
_FOR_GO_USERS = {
    "list": "`amq recv --peek`, or `amq tail`",
    "drain": "`amq recv`",
    "watch": "`amq recv --wait --peek`",
    "monitor": "`amq recv --wait`, or `amq recv --follow`",
    "coop": "`amq install`, then `amq start`",
    "shell-setup": "`amq start`",
}
# One command for each everyday job, in the order in which a new user needs them.
_EVERYDAY = {
    "install": ("claude codex", "Connect agents to this project, then start them as usual"),
    "setup": ("", "Plan a team of agents"),
    "launch": ("", "Start that team in tmux"),
    "send": ('bob "TEXT"', "Send mail; with --request, you expect an answer"),
    "ask": ('bob "TEXT"', "Ask, and wait for the answer; with --diff, for a review"),
    "recv": ("", "Read new mail; with --wait, wait for some"),
    "reply": ('ID "TEXT"', "Answer; or --progress, --approve, --request-changes"),
    "status": ("[ID]", "See who does what, or what became of a message"),
    "brief": ("", "See who you are, what you owe and what you await"),
    "thread": ("ID", "Read a conversation"),
    "search": ('"WORDS"', "Find old mail"),
    "peek": ("bob", "Look at an agent's work"),
    "diff": ("ID", "Read a patch"),
    "land": ("bob", "Merge an agent's branch"),
    "ui": ("", "Watch and answer in a browser"),
    "doctor": ("", "Find out what is wrong"),
}
_MORE = {"COMMAND --help": "Its flags, and an example", "--help --all": "Every command, and the exit statuses"}
_EXIT_STATUS = (
    "0 success, 1 failure, 2 wrong usage, 3 not found, 4 timed out, 5 this terminal belongs to another queue or "
    "session, 6 a person must act."
)


def _first_sentence(command: Any) -> str:
    return f"{(command.short_help or '').partition('. ')[0].rstrip('.')}."


class Everyday(TyperGroup):
    """Help that fits 24 lines of 80 columns, and leaves one for the prompt."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        # A layer's command is missing if that layer is.
        jobs = {f"{name} {words}": job for name, (words, job) in _EVERYDAY.items() if name in self.commands}
        lines = ["Usage: amq COMMAND [ARGS]...", self.help or ""]
        for rows in (jobs, _MORE):
            lines += ["", *(f"  {words:22}{job}" for words, job in rows.items())]
        formatter.write("\n".join(lines) + "\n")


class Sections(TyperGroup):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        section_of = {name: title for title, names in _SECTIONS.items() for name in names.split()}
        section_of = layers.declared("HELP_SECTIONS") | section_of
        shown = {name: command for name, command in self.commands.items() if not command.hidden}
        names = [name for name in dict.fromkeys((*section_of, *shown)) if name in shown and name not in _FOR_GO_USERS]
        title_of = {name: section_of[name] if section_of.get(name) in _SECTIONS else _OTHER_SECTION for name in names}
        width = max(map(len, shown))
        for title in _SECTIONS:
            if members := [name for name in names if title_of[name] == title]:
                with formatter.section(title):
                    formatter.write_dl([(name.ljust(width), _first_sentence(shown[name])) for name in members])
        with formatter.section("For Go AMQ's users"):
            formatter.write_dl([(name.ljust(width), f"Instead, use {ours}.") for name, ours in _FOR_GO_USERS.items()])
        with formatter.section("Exit status"):
            formatter.write_text(_EXIT_STATUS)
