"""`amq --help` in sections, of which the first is enough to begin."""

from __future__ import annotations

from typing import Any

from typer.core import TyperGroup

from amq import layers

_SECTIONS = {
    "Every day": "status peek unblock send ask recv reply diff thread ui",
    "Set up, and run agents": "install start notify init agent session peer trust doctor",
    "Read and follow mail": "list read threads search tail who cancel forward",
    "For programs": "ack nack renew watch monitor drain receipts presence env route brief hook mcp wake",
    "Upkeep": "dlq trace archive cleanup coop shell-setup completion",
}
_OTHER_SECTION = "Decisions, approvals and other machines"  # For the layers' commands that name none of those.
_EXIT_STATUS = (
    "0 success, 1 failure, 2 wrong usage, 3 not found, 4 timed out, 5 this terminal belongs to another queue or "
    "session, 6 a person must act."
)


def _first_sentence(command: Any) -> str:
    return f"{(command.short_help or '').partition('. ')[0].rstrip('.')}."


class Sections(TyperGroup):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        section_of = {name: title for title, names in _SECTIONS.items() for name in names.split()}
        section_of = layers.declared("HELP_SECTIONS") | section_of
        shown = {name: command for name, command in self.commands.items() if not command.hidden}
        names = [name for name in dict.fromkeys((*section_of, *shown)) if name in shown]
        title_of = {name: section_of[name] if section_of.get(name) in _SECTIONS else _OTHER_SECTION for name in names}
        width = max(map(len, names))
        titles = list(_SECTIONS)
        titles.insert(titles.index("For programs"), _OTHER_SECTION)
        for title in titles:
            if members := [name for name in names if title_of[name] == title]:
                with formatter.section(title):
                    formatter.write_dl([(name.ljust(width), _first_sentence(shown[name])) for name in members])
        with formatter.section("Exit status"):
            formatter.write_text(_EXIT_STATUS)
