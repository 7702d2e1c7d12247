"""Handles that are off the roster. Mail to one that nobody has is refused, since nobody would ever read it."""

from __future__ import annotations

import os

from amq.base import text
from amq.base.address import BASE
from amq.base.errors import AmqError, NotFoundError, Option
from amq.queue import config, layout, spelling

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.queue.roots import Root

_LISTED = 20


def _known(root: str, roster: list[str]) -> list[str]:
    """The handles that can be written to in a root."""
    return list(dict.fromkeys([*roster, *(config.roster(root) or ()), layout.HUMAN, *spelling.with_inbox(root)]))


def _has_mailbox(root: str, name: str, known: list[str]) -> bool:
    """A handle with only an outbox is a script that has sent mail. It counts, unless it looks like a typing slip."""
    return name in known or (os.path.isdir(layout.mailbox(root, name)) and not spelling.near_misses(name, known))


def _unknown(source: Root, root: str, strangers: list[str], roster: list[str]) -> list[str]:
    """Of these recipients, none of which is on the roster, those that no agent has or is planned to have."""
    known = _known(root, roster)
    lacking = [name for name in strangers if not _has_mailbox(root, name, known)]
    planned = spelling.planned(source) if lacking else []
    return [name for name in lacking if name not in planned]


def _advice(root: str, base: str, name: str, roster: list[str]) -> str | Option:
    if name == "all":
        return Option("all", "to reach everyone, use {}", "the who tool lists everyone")
    known = _known(root, roster)
    if likely := spelling.guess(name, known):
        return likely
    for place in layout.rest_of_tree(root):
        if name in spelling.with_inbox(place):
            session = "" if place == base else os.path.basename(place)
            where = f"session {session}" if session else "the base root"
            return f"it has a mailbox only in {where}, so write to {name}@{session or BASE}"
    names = ", ".join(known[:_LISTED]) + (" and others" if len(known) > _LISTED else "")
    adding = text.command("amq", "agent", "add", name, "--root", base)
    return f"write to one of {names}, or first run `{adding}`"


def _refuse(root: str, base: str, names: list[str], roster: list[str]) -> None:
    """Raise, unless each of these unknown handles is that of an agent that is starting at this moment."""
    from amq.mail.send import newcomers

    for name in names:
        if name == "all" or not newcomers.arrives(root, name):
            remedy = (_advice(root, base, name, roster), Option("allow_unknown", " ({} sends it anyway)"))
            raise NotFoundError(f'there is no agent "{name}"', "unknown_recipient", remedy=remedy)


def check_sender(source: Root, me: str) -> None:
    """Refuse a sender who is off the roster if that looks like a typing slip."""
    spelling.check_own_handle(source, me, [Option("allow_unknown", " ({} sends it anyway)")])


def check_recipients(source: Root, me: str, root: str, base: str, strangers: list[str], roster: list[str]) -> list[str]:
    """Raise if one of these recipients in `root` is unknown. Returns them, less any that have just joined."""
    others = [name for name in strangers if not (root == source.path and name == me)]
    unknown = _unknown(source, root, others, roster)
    if unknown:
        _refuse(root, base, unknown, roster)
    return [name for name in strangers if name not in unknown]


def tell_of(source: Root, strangers: list[str], roster: list[str], *, strict: bool, is_ours: bool) -> None:
    """Warn of handles that are off a roster, or with `strict` refuse them. Only our own roster can be added to."""
    problem = f"not on the roster: {', '.join(strangers)} (it has {', '.join(roster)})"
    if strict:
        raise AmqError(problem, "unknown_handle", remedy=["correct the handle", Option("strict", ", or leave out {}")])
    fix = " && ".join(text.command("amq", "agent", "add", name, "--root", source.base) for name in strangers)
    source.ctx.warn(f"{problem}; if that is right, run `{fix}`" if is_ours else problem)
