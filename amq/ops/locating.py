"""Find the session that a call means, where its terminal does not say."""

from __future__ import annotations

from amq import clock
from amq.core.mailbox import boxes
from amq.core.tree import layout
from amq.errors import AmqError, UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from amq.core.tree.roots import Root
    from amq.ops.caller import Caller

_EVERY_BOX = (*boxes.ALL, boxes.WITHDRAWN)


def free_root(caller: Caller) -> Root | None:
    """The base root, if it has sessions and nothing ties the call to one root."""
    ctx = caller.ctx
    if caller.given_root is not None or any(name in ctx.env for name in ("AM_ROOT", "AM_SESSION", "AM_ROOT_ID")):
        return None
    root = caller.root()
    return root if not root.session and layout.sessions(root.path) else None


def _has(root: Root, handle: str, id: str, places: Sequence[str]) -> bool:
    mailbox_dir = layout.mailbox(root.path, handle)
    try:
        return bool(boxes.locate(mailbox_dir, boxes.resolve(mailbox_dir, id, places), places))
    except UsageError as error:
        return error.code == "ambiguous_id"  # The command goes on to say so.
    except (AmqError, OSError):
        return False


def holder(root: Root, id: str, places: Sequence[str] = _EVERY_BOX) -> str:
    """The first handle that has the message in one of these boxes, or ""."""
    return next((handle for handle in layout.handles(root.path) if _has(root, handle, id, places)), "")


def move_to(caller: Caller, is_there: Callable[[Root], object], what: str) -> None:
    """Have the call act in the one session where `is_there` holds, unless it does in the base root."""
    if not (base := free_root(caller)) or is_there(base):
        return
    found = [place for place in map(base.in_session, layout.sessions(base.path)) if is_there(place)]
    if len(found) > 1:
        ways = " or ".join(f"--root {place.path}" for place in found[:5])
        raise UsageError(f"{what} is in several sessions; add {ways}", "ambiguous_id")
    if found:
        caller.given_root = found[0].path


def follow_mail(caller: Caller, id: str, places: Sequence[str] = ("new", "held", "cur")) -> None:
    """To the session in which the caller has this message."""
    me = caller.me()
    move_to(caller, lambda place: _has(place, me, id, places), id)


def follow_anyones_mail(caller: Caller, id: str) -> None:
    """To the session from which it was sent or, failing that, to one that has it."""
    move_to(caller, lambda place: holder(place, id, ("sent",)), id)
    if (base := free_root(caller)) and not holder(base, id, ("sent",)):
        move_to(caller, lambda place: holder(place, id), id)


def where_they_work(base: Root, handles: Sequence[str]) -> Root:
    """The root in which one of these agents is running or was last seen; else the plan's session; else the base."""
    from amq.core.mailbox import presence
    from amq.core.tree import setup

    sessions = layout.sessions(base.path)
    seen = []
    for place in (base, *map(base.in_session, sessions)):
        for mailbox_dir in (layout.mailbox(place.path, handle) for handle in handles):
            if last := presence.activity(mailbox_dir).seen:
                seen.append((presence.is_held(mailbox_dir), clock.instant(last) or 0, place.session))
    session = max(seen)[2] if seen else setup.launch_plan(base.ctx)[1]
    return base.in_session(session) if session in sessions else base
