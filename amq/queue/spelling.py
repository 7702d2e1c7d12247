"""Tell a mistyped handle or session from a new one."""

from __future__ import annotations

import os

from amq.base import text
from amq.base.errors import AmqError, NotFoundError
from amq.queue import config, layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from amq.base.errors import Option
    from amq.queue.roots import Root

_SHORT = 3  # Letters.


def is_slip(typed: str, known: str) -> bool:
    """Whether `typed` is `known` with one letter added, dropped or changed, or with two swapped.

    The next name in a series, such as dev3, agent-c or v2-fix, is no slip.
    """
    if _series(typed) == _series(known) or _without_digits(typed) == _without_digits(known):
        return False
    shared = next((i for i, pair in enumerate(zip(typed, known, strict=False)) if pair[0] != pair[1]), None)
    if shared is None:
        return abs(len(typed) - len(known)) == 1
    typed, known = typed[shared:], known[shared:]  # Both from the first letter in which they differ.
    is_changed = typed[1:] == known[1:]
    is_added_or_dropped = typed[1:] == known or typed == known[1:]
    is_swapped = typed[:2] == known[:2][::-1] and typed[2:] == known[2:]
    return is_changed or is_added_or_dropped or is_swapped


def _series(name: str) -> str:
    """The name without the letter or number that counts in its series: `agent-` of agent-c, `dev` of dev3."""
    lettered = name[-2:-1] in ("", "-", "_")
    return name[:-1] if lettered else name.rstrip("0123456789")


def _without_digits(name: str) -> str:
    return "".join(character for character in name if not character.isdigit())


def _is_another_word(typed: str, known: str) -> bool:
    """Short names that differ in a letter are usually both meant: cto and cpo, ui and ux."""
    return len(typed) == len(known) <= _SHORT and sorted(typed) != sorted(known)


def near_misses(typed: str, known: Iterable[str]) -> list[str]:
    """The names that `typed` is so like that it should not be taken for a new one."""
    return [name for name in known if is_slip(typed, name) and not _is_another_word(typed, name)]


def with_inbox(root: str) -> list[str]:
    """The handles that can receive there. One that has only ever sent has just an outbox."""
    return [name for name in layout.handles(root) if os.path.isdir(f"{layout.mailbox(root, name)}/inbox")]


def planned(root: Root) -> list[str]:
    """The agents of the project's launch plan. They join the roster when they are first launched."""
    from amq.queue import setup

    try:
        return setup.launch_plan(root.ctx.at(root.project_dir))[0]
    except AmqError as error:
        root.ctx.warn(str(error))
        return []


def check_own_handle(root: Root, me: str, otherwise: Sequence[str | Option] = ()) -> None:
    """Refuse a caller whose handle nobody has, if it is a near miss of one that somebody has."""
    places = dict.fromkeys((root.path, root.base))
    if any(os.path.isdir(f"{layout.mailbox(place, me)}/outbox") for place in places):
        return
    rosters = [name for place in places for name in config.roster(place) or ()]
    known = dict.fromkeys([*rosters, layout.HUMAN, *with_inbox(root.path)])
    if me in known or not (close := near_misses(me, known)) or me in planned(root):
        return
    adding = text.command("amq", "agent", "add", me, "--root", root.base)
    remedy = (f"did you mean {' or '.join(close)}? If {me} is a new agent, run `{adding}`", *otherwise)
    raise NotFoundError(f'you call yourself "{me}", but there is no such agent', "unknown_sender", remedy=remedy)


def check_new_session(base: str, name: str) -> None:
    """Refuse to make a session on the way to something else, if it is a near miss of one that exists."""
    sessions = layout.sessions(base)
    if name not in sessions and (close := near_misses(name, sessions)):
        creating = text.command("amq", "session", "create", name, "--root", base)
        step = f"did you mean {' or '.join(close)}? If it is a new session, first run `{creating}`"
        raise NotFoundError(f'there is no session "{name}", so nothing was started; {step}')


def guess(name: str, known: list[str]) -> str:
    """Words for an error about a handle, or "" if it is like none of the known ones."""
    close = [other for other in known if is_slip(name, other)]
    return f"did you mean {' or '.join(close)}?" if close else ""
