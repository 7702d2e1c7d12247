"""`stop`."""

from __future__ import annotations

import signal
from typing import TYPE_CHECKING

from amq.errors import NotFoundError
from amq.layer import Queue
from amq.layers.team.calls import team_root
from amq.layers.team.launch import seats, stopping
from amq.toolkit import output
from amq.toolkit.call import Call
from amq.toolkit.declare import command

if TYPE_CHECKING:
    from amq.toolkit.declare import Name, Words


@command(common="root json", ours=True)
def stop(call: Call, handles: Words = (), *, session: Name | None = None) -> None:
    """End agents that `launch` has started, with all that they have started in turn.

    Their mail, conversations and worktrees stay, and `launch` brings them back.

    Flags:
        handles: The agents. Default: all of the session.
        session: The session. Default: this terminal's, or else the plan's.

    Example:
        amq stop coder
    """
    queue = Queue._of(team_root(call, session))
    running = stopping.running_in(queue)
    known = sorted({*queue.handles(), *running})
    if unknown := [handle for handle in handles if handle not in known]:
        raise NotFoundError(f"there is no {', '.join(unknown)} in {queue.root}; see who is with `amq status`")
    chosen = [seats.Seat(queue, handle) for handle in dict.fromkeys(handles or known)]
    stopped = [seat.handle for seat in chosen if seat.handle in running]
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # This may run in the terminal of one of them.
    stopping.stop(chosen)
    for seat in chosen:
        if seat.is_taken():
            output.warn(f"{seat.handle} runs on, out of reach, on {seat.terminal().get('machine')}; end it there")
    others = [name for name in queue.sessions() if name != queue.session and stopping.running_in(queue.sibling(name))]
    place = f"session {queue.session}" if queue.session else "the base root"
    call.emit(
        {"schema_version": 1, "session": queue.session, "stopped": stopped},
        f"Stopped {', '.join(stopped)}." if stopped else f"Nothing to stop in {place}.",
        *(f"Another team runs on; to end it: amq stop --session {name}" for name in others),
    )
