"""Who is here, and what they say of themselves."""

from __future__ import annotations

from amq.mail.mailbox import people
from amq.mail.mailbox.people import Person as Person
from amq.queue.presence import hold

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.base.fs import Lock
    from amq.mail.caller import Caller
    from amq.queue.roots import Root


def who(root: Root, silent: list[str] | None = None) -> dict[str, list[Person]]:
    """The agents of the whole tree by session, with the base root first, as "". Empty sessions are left out.

    With a list for them, sessions that have been `silent` for a week are only named there.
    """
    return people.who(root, silent)


def announce(caller: Caller, status: str, note: str = "", state: str = "") -> Json:
    """Returns the presence record, as its file now has it."""
    me = caller.me()
    return people.announce(caller.root(), me, status, note, state, strict=caller.strict)


def be_present(caller: Caller) -> Lock:
    """The agent is gone once the last such lock has been released, as it is when its process ends."""
    return hold(caller.inbox().mailbox_dir, "idle")


def presence(root: Root) -> list[Json]:
    """The presence record of each agent on a root's roster."""
    return people.listing(root)
