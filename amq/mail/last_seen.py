"""The session in which an agent was last seen, which is where the person's mail to it goes."""

from __future__ import annotations

from functools import partial

from amq.base import clock, text
from amq.base.address import Address
from amq.queue import layout, presence, setup, whereabouts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.queue.roots import Root


def workplaces(base: Root, handles: Sequence[str]) -> dict[str, str]:
    """For each agent that has been seen, the session in which it is running or was last seen."""

    def seen_in(session: str) -> list[tuple[bool, int, str, str]]:
        root, sightings = layout.root_in(base.path, session), []
        for handle in filter(text.is_handle, handles):
            if last := presence.activity(mailbox_dir := layout.mailbox(root, handle)).seen:
                sightings.append((presence.is_held(mailbox_dir), clock.instant(last) or 0, handle, session))
        return sightings

    seen, key = [], f"seen {' '.join(handles)}"
    for session in ("", *base.ctx.tracker.sessions(base.path)):
        seen += base.ctx.tracker.recall(f"{base.path}/{session}", key, partial(seen_in, session))
    return {handle: session for *_, handle, session in sorted(seen)}


def where_last_seen(base: Root, names: Sequence[str]) -> list[str | Address]:
    """The person's recipients. One that runs nowhere gets its mail where it will most likely be started again.

    That is the root in which it was last seen, or else the project's default session. Other names stay as they are.
    """
    handles = [name for name in names if text.is_handle(name) and name != layout.HUMAN]
    absent = [handle for handle in handles if not whereabouts.sessions_of(base.path, handle)]
    if not absent:
        return list(names)
    default = setup.launch_plan(base.ctx)[1]
    sessions = dict.fromkeys(absent, default if default in layout.sessions(base.path) else "")
    sessions |= workplaces(base, absent)
    return [Address(name, session=sessions[name]) if name in sessions else name for name in names]
