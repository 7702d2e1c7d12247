"""`ack`, `nack` and `renew`: end or extend a lease."""

from __future__ import annotations

from amq.mail import leases
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.toolkit.call import Call
    from amq.toolkit.declare import Count, Name, Period, Repeated

_REMARKS = {"acked": "", "repeated": " (already done)", "late": " (its lease had expired, but nobody had taken it)"}


@command(ours=True, checks_pin=True)
def ack(call: Call, ids: Repeated, *, attempt: Count = 0, session: Name | None = None) -> None:
    """Say that leased mail is dealt with. Its sender gets the receipt.

    Flags:
        ids: The messages.

    Example:
        amq ack 0a1b2c3d --me bob --attempt 1
    """
    if session is None:
        call.follow(ids[0])
    done = leases.ack_all(call.inbox(session), ids, attempt)
    acked = [{"id": ended.id, "outcome": ended.outcome} for ended in done]
    call.emit({"schema_version": 1, "acked": acked}, *(f"Acked {ended.id}{_REMARKS[ended.outcome]}" for ended in done))


@command(ours=True, checks_pin=True)
def nack(
    call: Call,
    id: str,
    *,
    reason: str = "",
    dead: bool = False,
    attempt: Count = 0,
    session: Name | None = None,
) -> None:
    """Give a leased message back. Its fifth failure sends it to the dead-letter queue.

    Flags:
        reason: Why, for whoever reads the dead letter.
        dead: Send it to the dead-letter queue now.

    Example:
        amq nack 0a1b2c3d --me bob --reason "the build is broken"
    """
    if session is None:
        call.follow(id)
    ended = leases.nack(call.inbox(session), id, attempt, reason=reason, dead=dead)
    line = f"Dead-lettered {ended.id}" if ended.outcome == "dead" else f"Gave {ended.id} back"
    call.emit({"schema_version": 1, "id": ended.id, "state": ended.outcome}, line)


@command(ours=True, checks_pin=True)
def renew(
    call: Call,
    id: str,
    *,
    lease: Period = 300.0,
    attempt: Count = 0,
    session: Name | None = None,
) -> None:
    """Extend a lease.

    Flags:
        lease: How long it lasts from now.

    Example:
        amq renew 0a1b2c3d --me bob --lease 10m
    """
    if session is None:
        call.follow(id)
    inbox = call.inbox(session)
    entry, id = leases.renew(inbox, id, attempt, lease), leases.whole_id(inbox, id)
    result = {"schema_version": 1, "id": id, "attempt": entry.attempt, "lease_expires": entry.expiry()}
    call.emit(result, "Renewed {id} until {lease_expires}".format(**result))
