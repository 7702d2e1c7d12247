"""`agent add`, `agent remove` and `session remove`."""

from __future__ import annotations

from amq import layers
from amq.admin import operations as admin
from amq.base import text
from amq.base.errors import AmqError, NotFoundError
from amq.cli import leftovers
from amq.queue import layout
from amq.queue import operations as queues
from amq.queue.layout import check_handle
from amq.toolkit import inputs, output
from amq.toolkit.call import Call
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.layer.leftovers import Leftover
    from amq.queue.roots import Root


def _remove(call: Call, root: Root, agent: str, *, yes: bool) -> None:
    of_layers: list[Leftover] = []

    def what(name: str) -> str:
        return name if agent else f"session {name}"

    def agree(name: str, read: int) -> None:
        if not agent:
            of_layers.extend(layers.leftovers("session_leftovers", root, root.session))
        for leftover in [] if yes else of_layers:
            output.tell(leftover.text)
        if not (yes or inputs.confirm(f"Remove {what(name)}, and archive {text.count(read, 'read message')}?")):
            raise AmqError("nothing was removed; answer y, or add --yes", "declined")

    removed = admin.remove(root, agent, agree, lambda: layers.before_removal(root))
    result = {"schema_version": 1, "removed": removed.name, "archives": removed.archives}
    lines = [f"Removed {what(removed.name)}.", *(f"Its mail is in {file}" for file in removed.archives)]
    cleared = leftovers.clear(of_layers)
    call.emit(result if agent else result | {"leftovers": cleared}, *lines, *(row["text"] for row in cleared))


@command(ours=True, common="root json")
def agent_add(call: Call, name: str) -> None:
    """Put an agent on the roster, with a mailbox in the base root and in each session.

    Flags:
        name: Its handle: a-z, 0-9, _ and -. As handle@session, it gets a mailbox in no other session.

    Example:
        amq agent add carol
    """
    handle = queues.add_agent(call.root(), name)
    call.emit({"schema_version": 1, "added": handle}, f"{handle} is on the roster.")


@command(ours=True, common="root json")
def agent_remove(call: Call, name: str, *, yes: bool = False) -> None:
    """Take an agent off the roster and out of every session, and archive its mail.

    It refuses while the agent runs, or has unread, held or dead mail. Requests that it owes are declined, and its own
    are cancelled.

    Flags:
        name: Its handle. As handle@session, it goes only from that session, if it has worked in another root too.

    Example:
        amq agent remove carol --yes
    """
    _remove(call, call.root(), name if "@" in name else check_handle(name), yes=yes)


@command(ours=True, common="root json")
def session_remove(call: Call, name: str, *, yes: bool = False) -> None:
    """Remove a session, and archive its mail.

    It refuses while an agent runs there, or there is unread, held or dead mail. Its agents' worktrees that are clean
    and merged are deleted with their branches. The others stay, and are named.

    Flags:
        name: The session.

    Example:
        amq session remove dev --yes
    """
    root = call.root()
    root.require()
    if name.strip() not in (known := layout.sessions(root.base)):
        raise NotFoundError(f'there is no session "{name}"; name one of these: {", ".join(known) or "there is none"}')
    _remove(call, queues.existing_session(root, name.strip()), "", yes=yes)
