"""`handover`, as a command and on the page."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from amq import layer
from amq.base import text
from amq.base.errors import AmqError, UsageError
from amq.layers.team.calls import team_root
from amq.layers.team.estate import hand_over
from amq.queue.layout import HUMAN
from amq.toolkit.call import Call
from amq.toolkit.declare import command

if TYPE_CHECKING:
    from amq.toolkit.declare import Name


def _from_the_page(queue: layer.Queue, form: Mapping[str, str]) -> str:
    done = hand_over(
        queue.sibling(form["session"])._root, form["handle"].strip(), form["to"].strip(), HUMAN, force=False
    )
    if left := done["left"]:
        raise AmqError(f"{text.count(len(left), 'message')} had to stay: {left[0]['reason']}")
    return "handed_over"


ACTIONS = {"handover": _from_the_page}


@command(common="root me json", ours=True)
def handover(
    call: Call, from_: str, *, to: Name | None = None, session: Name | None = None, force: bool = False
) -> int:
    """Give an agent's open requests, unread mail and claims to another, when it has died or run out of quota.

    The other gets one note of what the first owed, awaited and had reported, and of its branch. Its replies go to
    those who first asked. It is safe to repeat, also after a crash. It exits 1 if any mail had to stay.

    Flags:
        from_: The agent that cannot go on.
        to: The agent that takes over, in the same session.
        me: Who the note is from. Default: your handle, or else user.
        session: The session. Default: this terminal's, or else the plan's.
        force: Hand over although the agent is idle or working.

    Example:
        amq handover coder --to lead
    """
    if not to:
        raise UsageError("a handover needs an agent to take over; add --to HANDLE")
    owner, heir = from_.strip(), to.strip()
    done = hand_over(team_root(call, session), owner, heir, call.me_if_known() or HUMAN, force=force)
    counts = zip((done["requests"], done["mail"], done["claims"]), ("request", "other message", "claim"), strict=True)
    moved = ", ".join(text.count(len(items), name) for items, name in counts if items)
    summary = f"{heir} has taken over from {owner}: {moved or 'nothing is open there now'}."
    lines = [summary if moved or done["note"] else f"{owner} has nothing more to hand over."]
    lines += [f"{row['id']} stays with {owner}: {row['reason']}" for row in done["left"]]
    call.emit({"schema_version": 1, "from": owner, "to": heir} | done, *lines)
    return 1 if done["left"] else 0
