"""`handover`, as a command and on the page."""

from __future__ import annotations

from collections.abc import Mapping

import amq
from amq import layer
from amq.layers.team.handing_over import hand_over
from amq.layers.team.handover_owner import find_owner


def _from_the_page(queue: layer.Queue, form: Mapping[str, str]) -> str:
    if not (heir := form["to"].strip()):
        raise amq.UsageError("choose the agent that is to take over")
    done = hand_over(queue.sibling(form["session"]), form["handle"].strip(), heir, "user", force=bool(form["force"]))
    if reasons := list(done.left.values()):
        raise amq.AmqError(f"{layer.plural(len(reasons), 'message')} had to stay: {reasons[0]}")
    return "handed_over"


FORM = "team/handover.html"
ACTIONS = {"handover": _from_the_page}


@layer.command(common="root me json")
def handover(
    call: layer.Call,
    from_: str,
    *,
    to: layer.Name | None = None,
    session: layer.Name | None = None,
    force: bool = False,
) -> int:
    """Give an agent's open requests, unread mail and claims to another, when it has died or run out of quota.

    The other gets one note of what the first owed, awaited and had reported, and of its branch. Its replies go to
    those who first asked. It is safe to repeat, also after a crash. It exits 1 if any mail had to stay.

    Flags:
        from_: The agent that cannot go on, as HANDLE or HANDLE@SESSION.
        to: The agent that takes over, as HANDLE or HANDLE@SESSION. A handle is looked for where it runs.
        me: Who the note is from. Default: your handle, or else user.
        session: The first agent's session. Default: this terminal's, or else the one in which it has work open.
        force: Hand over although the agent is idle or working.

    Example:
        amq handover coder --to lead
    """
    if not to:
        raise amq.UsageError("a handover needs an agent to take over; add --to HANDLE")
    queue, handle = find_owner(call, from_, session)
    done = hand_over(queue, handle, to.strip(), call.me_if_known() or "user", force=force)
    owner = queue.sibling(done.heirs_session).name_for(handle, queue.session)
    heir = queue.name_for(done.heir, done.heirs_session)
    counts = zip((done.requests, done.other_mail, done.claims), ("request", "other message", "claim"), strict=True)
    moved = ", ".join(layer.plural(len(items), name) for items, name in counts if items)
    summary = f"{heir} has taken over from {owner}: {moved or 'nothing is open there now'}."
    lines = [summary if moved or done.note_id else f"{owner} has nothing more to hand over."]
    lines += [f"{id} stays with {owner}: {reason}" for id, reason in done.left.items()]
    call.emit({"schema_version": 1, "from": handle, "from_session": queue.session} | done.to_json(), *lines)
    return 1 if done.left else 0
