"""The note that tells an heir what it takes over."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_MOST_LISTED = 20
_Rows = Iterable[Mapping[str, Any]]


def _section(title: str, lines: Sequence[str]) -> list[str]:
    """A titled list, after a blank line. Nothing if it has no entries."""
    if not lines:
        return []
    section = ["", title, *(f"- {line}" for line in lines[:_MOST_LISTED])]
    if len(lines) > _MOST_LISTED:
        section.append(f"- and {len(lines) - _MOST_LISTED} more")
    return section


def note(owner: str, state: str, *, owed: _Rows, awaited: _Rows, reported: _Rows, claims: _Rows, work: str) -> str:
    """The note's text. `work` says where the owner's work is in Git. What agents wrote is quoted, and cut short."""
    requests = [
        f'{row["from"]} asks: "{row["about"]}"' + (f' Its last word: "{row["reported"]}"' if row["reported"] else "")
        for row in owed
    ]
    waits = [f'{", ".join(row["to"][:3])}: "{row["about"]}"' for row in awaited]
    who = owner if state == "unknown" else f"{owner}, who is {state}"
    lines = [f"You take over from {who}. Its open mail follows, forwarded; reply to those copies."]
    lines += _section("It owed answers to these, which are now yours:", requests)
    lines += _section(f"It waited for these. Their answers go to {owner}, until a handover is run again:", waits)
    lines += _section("It last wrote:", [f'to {", ".join(row["to"][:3])}: "{row["about"]}"' for row in reported])
    lines += _section("Its claims are now yours:", [f'{row["resource"]}: "{row["intent"]}"' for row in claims])
    if work:
        lines += ["", f"Its work is in {work}"]
    return "\n".join(lines) + "\n"
