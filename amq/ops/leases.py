"""End or extend a lease. A call names its lease by the attempt number; 0 means whichever is current."""

from __future__ import annotations

from amq.base.errors import AmqError, describe
from amq.base.message import id_of, is_request
from amq.mail.mailbox import boxes
from amq.mail.mailbox.boxes import Held as Held
from amq.mail.receive import leases
from amq.queue import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.mail.caller import Caller
    from amq.mail.mailbox.inbox import Inbox


class Ended:
    """`outcome` is `acked`, `late` or `repeated` after an ack, and `queued` or `dead` after a nack."""

    def __init__(self, name: str, outcome: str) -> None:
        self.id = id_of(name)
        self.outcome = outcome


def whole_id(inbox: Inbox, id: str) -> str:
    return id_of(leases.resolve(inbox, id))


def received_id(caller: Caller, id: str) -> str:
    """As `whole_id`, for a caller who may have no inbox."""
    return id_of(boxes.resolve(layout.mailbox(caller.root().path, caller.me()), id))


def _name(inbox: Inbox, lease: str | Held) -> str:
    return leases.resolve(inbox, lease) if isinstance(lease, str) else lease.name


def _ack(inbox: Inbox, name: str, attempt: int, hint: Held | None) -> Ended:
    outcome, found = leases.ack(inbox, name, attempt, hint)
    # What is a request only by its kind needs no more than this.
    if found and is_request(found.header) and not found.header.get("expects_reply"):
        from amq.mail import marking

        try:
            marking.mark(inbox.root, inbox.me, found, {"fate": "answered"})
        except (AmqError, OSError) as error:
            inbox.warn(f"{found.id} is acked, but its sender will see it as open: {describe(error)}")
    return Ended(name, outcome)


def ack(inbox: Inbox, mail: Sequence[str | Held], attempt: int = 0) -> list[Ended]:
    """File leased mail as read, by id or by the lease itself. One lost lease refuses the whole call."""
    named = {_name(inbox, lease): lease for lease in mail}
    if len(named) > 1:
        for name in named:
            leases.check(inbox, name, attempt)
    return [_ack(inbox, name, attempt, None if isinstance(lease, str) else lease) for name, lease in named.items()]


def nack(inbox: Inbox, lease: str | Held, attempt: int = 0, *, reason: str = "", dead: bool = False) -> Ended:
    name = _name(inbox, lease)
    return Ended(name, "dead" if leases.nack(inbox, name, attempt, reason=reason, dead=dead) else "queued")


def release(inbox: Inbox, lease: str | Held, attempt: int = 0) -> None:
    leases.release(inbox, _name(inbox, lease), attempt)


def is_called_off(inbox: Inbox, lease: str | Held) -> bool:
    from amq.mail.mailbox import marks

    return marks.is_called_off(inbox.mailbox_dir, _name(inbox, lease))


def renew(inbox: Inbox, lease: str | Held, attempt: int, seconds: float) -> Held:
    return leases.renew(inbox, _name(inbox, lease), attempt, seconds)
