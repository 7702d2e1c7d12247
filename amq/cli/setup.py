"""`init` and `session`."""

from __future__ import annotations

from amq.queue import operations as queues
from amq.toolkit import tables
from amq.toolkit.call import Call
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.toolkit.declare import Words


@command(common="root")
def init(call: Call, *, agents: Words = (), force: bool = False) -> None:
    """Create a queue, with a mailbox for each agent and one for `user`.

    Without --root it is .agent-mail at the top of the Git checkout, or else in the current directory. Wherever it
    is, Git neither stages nor cleans it.

    Flags:
        agents: The roster: handles, separated by commas.
        force: Replace the roster of an existing queue. All mail is kept.

    Example:
        amq init --agents alice,bob
    """
    path, roster = queues.init(call.ctx, call.given_root, agents, force=force)
    call.emit(None, f"Initialized {path} for {', '.join(roster)}")


@command()
def session_create(call: Call, name: str) -> None:
    """Create a session, with a mailbox for everyone on the roster.

    Flags:
        name: Made of a-z, 0-9, _ and -.

    Example:
        amq session create dev
    """
    made = queues.create_session(call.root(), name)
    join = f'Join it with: eval "$(amq env --session {made.name} --me HANDLE)"'
    call.emit(made.to_json(), f"Created session {made.name} at {made.path}", join)


@command()
def session_list(call: Call) -> None:
    """List the sessions of the queue.

    Example:
        amq session list --json
    """
    listing = queues.list_sessions(call.root())
    if call.json:
        return call.emit(listing.to_json())
    rows = [((session.name, "cyan"), ", ".join(session.agents), session.hint) for session in listing.sessions]
    tables.show(("Session", "Agents", "Read it with"), rows, "No sessions; `amq session create NAME` makes one.")
