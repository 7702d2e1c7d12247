"""Tell a mistyped recipient from a new one."""

import os

from amq.core.tree import layout
from amq.errors import NotFoundError, Option


def is_slip(typed: str, known: str) -> bool:
    """One letter added, dropped, changed or swapped. The next in a series (dev3, agent-c) is no slip."""
    if _series(typed) == _series(known):
        return False
    shared = next((i for i, pair in enumerate(zip(typed, known, strict=False)) if pair[0] != pair[1]), None)
    if shared is None:
        return abs(len(typed) - len(known)) == 1
    a, b = typed[shared:], known[shared:]
    return a[1:] == b[1:] or a[1:] == b or a == b[1:] or (a[:2] == b[1::-1] and a[2:] == b[2:])


def _series(name: str) -> str:
    lettered = name[-2:-1] in ("", "-", "_")
    return name[:-1] if lettered else name.rstrip("0123456789")


def refuse(strangers: list[str], roster: list[str], root: str) -> None:
    """Raise if one of these handles, none of which is on the roster, looks like a mistake."""
    present = {name for name in layout.handles(root) if os.path.isdir(f"{layout.mailbox(root, name)}/inbox")}
    known = dict.fromkeys([*roster, layout.HUMAN, *sorted(present)])
    for name in strangers:
        if name in present:
            continue
        if name == "all":
            guess: str | Option = Option("all", "to reach everyone, use {}", "the who tool lists everyone")
        elif close := [other for other in known if is_slip(name, other)]:
            guess = f"did you mean {' or '.join(close)}?"
        else:
            continue
        anyway = Option("allow_unknown", " ({} sends it anyway)")
        raise NotFoundError(f'there is no agent "{name}"', "unknown_recipient", remedy=(guess, anyway))
