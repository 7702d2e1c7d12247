"""Who is here, and what they say of themselves."""

from __future__ import annotations

from amq.core.mailbox import people
from amq.core.mailbox.people import Person as Person

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.codec import Json
    from amq.core.tree.roots import Root
    from amq.ops.caller import Caller


def who(root: Root) -> dict[str, list[Person]]:
    """The agents of the whole tree by session, with the base root first, as "". Empty sessions are left out."""
    return people.who(root)


def announce(caller: Caller, status: str, note: str = "") -> Json:
    """Returns the presence record, as its file now has it."""
    me = caller.me()
    return people.announce(caller.root(), me, status, note, strict=caller.strict)


def presence(root: Root) -> list[Json]:
    """The presence record of each agent on a root's roster."""
    return people.listing(root)
