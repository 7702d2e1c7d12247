"""`ack`, `nack` and `renew`: end or extend a lease."""

from __future__ import annotations

from amq.cli.declare import command
from amq.core import leases

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.cli.call import Call
    from amq.cli.declare import Count, Name, Period, Repeated

_REMARKS = {"acked": "", "repeated": " (already done)", "late": " (its lease had expired, but nobody had taken it)"}


@command(ours=True)
def ack(
    call: Call, ids: Repeated, *, attempt: Count = 0, session: Name | None = None, ignore_session_pin: bool = False
) -> None:
    """Say that leased mail is dealt with. Its sender gets the receipt.

    Flags:
        ids: The messages.

    Example:
        amq ack 0a1b2c3d --me bob --attempt 1
    """
    inbox = call.inbox(session, ignore_session_pin)
    names = list(dict.fromkeys(leases.resolve(inbox, message_id) for message_id in ids))
    for name in names if len(names) > 1 else ():
        leases.check(inbox, name, attempt)  # One lost lease refuses the whole call.
    done = [{"id": name[:-3], "outcome": leases.ack(inbox, name, attempt)} for name in names]
    call.emit({"schema_version": 1, "acked": done}, *(f"Acked {d['id']}{_REMARKS[d['outcome']]}" for d in done))


@command(ours=True)
def nack(
    call: Call,
    id: str,
    *,
    reason: str = "",
    dead: bool = False,
    attempt: Count = 0,
    session: Name | None = None,
    ignore_session_pin: bool = False,
) -> None:
    """Give a leased message back. Its fifth failure sends it to the dead-letter queue.

    Flags:
        reason: Why, for whoever reads the dead letter.
        dead: Send it to the dead-letter queue now.

    Example:
        amq nack 0a1b2c3d --me bob --reason "the build is broken"
    """
    inbox = call.inbox(session, ignore_session_pin)
    name = leases.resolve(inbox, id)
    buried = leases.nack(inbox, name, attempt, reason=reason, dead=dead)
    line = f"Dead-lettered {name[:-3]}" if buried else f"Gave {name[:-3]} back"
    call.emit({"schema_version": 1, "id": name[:-3], "state": "dead" if buried else "queued"}, line)


@command(ours=True)
def renew(
    call: Call,
    id: str,
    *,
    lease: Period = 300.0,
    attempt: Count = 0,
    session: Name | None = None,
    ignore_session_pin: bool = False,
) -> None:
    """Extend a lease.

    Flags:
        lease: How long it lasts from now.

    Example:
        amq renew 0a1b2c3d --me bob --lease 10m
    """
    inbox = call.inbox(session, ignore_session_pin)
    entry = leases.renew(inbox, leases.resolve(inbox, id), attempt, lease)
    result = {"schema_version": 1, "id": entry.name[:-3], "attempt": entry.attempt, "lease_expires": entry.expiry()}
    call.emit(result, "Renewed {id} until {lease_expires}".format(**result))
