"""`dlq`: mail that could not be handled."""

from __future__ import annotations

from amq import layers
from amq.admin.operations import Removal
from amq.base import clock
from amq.base.errors import UsageError
from amq.base.message import check_id, short_ids
from amq.cli import framing
from amq.cli.tidy import remove_with_consent
from amq.mail import dead_letters
from amq.toolkit import output, tables
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.mail.mailbox.dlq import DeadLetter
    from amq.toolkit.call import Call
    from amq.toolkit.declare import Name, Period


@command(checks_pin=True)
def list_(call: Call, *, new: bool = False, cur: bool = False, session: Name | None = None) -> None:
    """List your dead letters, newest first.

    Flags:
        new: Only those that nobody has looked at.
        cur: Only those that were read or retried.

    Example:
        amq dlq list --me bob
    """
    if new and cur:
        raise UsageError("--new and --cur exclude each other; use one")
    inbox = call.inbox(session)
    letters = dead_letters.listing(inbox, "new" if new else "cur" if cur else "")
    rows = [letter.row() | {"path": letter.path} for letter in letters]
    if call.json:
        return call.emit(rows)
    shown = short_ids(id for row in rows for id in (row["id"], row["original_id"]))
    tables.show(
        ("Failed", "ID", "State", "Message", "Why"),
        (
            (
                clock.ago(row["failure_time"]),
                (shown[row["id"]], "cyan"),
                (row["retry_state"], "green" if row["retry_delivered"] else "yellow"),
                shown[row["original_id"]],
                row.get("failure_detail") or row["failure_reason"],
            )
            for row in rows
        ),
        "No dead letters.",
    )


@command(checks_pin=True)
def read(call: Call, *, id: str = "", session: Name | None = None) -> None:
    """Show a dead letter and why it failed.

    Flags:
        id: The dead letter's id, or the message's.

    Example:
        amq dlq read --me bob --id 0a1b2c3d
    """

    def show(letter: DeadLetter, content: bytes) -> None:
        row = letter.row() | {"box": "cur", "source_dir": letter.fields["source_dir"]}
        if call.json:
            return call.emit(row | {"original_content": content.decode(errors="replace")})
        fields = {"ID": "id", "File": "original_file", "Reason": "failure_reason", "Detail": "failure_detail"}
        fields |= {"Failed": "failure_time", "Retries": "retry_count", "State": "retry_state"}
        heading = framing.heading({}, {label: str(row.get(key, "")) for label, key in fields.items()})
        output.write(heading + framing.framed(content))

    check_id(id)
    dead_letters.read(call.inbox(session), id, show)


@command(checks_pin=True)
def retry(
    call: Call,
    *,
    id: str = "",
    all: bool = False,
    force: bool = False,
    session: Name | None = None,
) -> int:
    """Put a dead letter back into your inbox, at most once.

    Flags:
        id: The dead letter's id, or the message's.
        all: Every dead letter. Exits 1 if any had to be skipped.
        force: Retry even after three earlier tries.

    Example:
        amq dlq retry --me bob --all
    """
    if all == bool(id.strip()):
        raise UsageError("say which dead letters to retry: either --id ID or --all")
    inbox = call.inbox(session)
    if all:
        result = dead_letters.retry_all(inbox, force=force)
        done_before, skipped = len(result.already_delivered), len(result.skipped)
        line = f"{len(result.retried)} retried, {done_before} already delivered, {skipped} skipped"
        if result.withdrawn:
            line += f", {len(result.withdrawn)} not delivered (cancelled, passed on or expired)"
        call.emit(result.to_json(), line)
        return 1 if skipped else 0
    done = dead_letters.retry(inbox, id, force=force)
    if done.was_delivered_before:
        call.emit({"already_delivered": done.id, "audit_finalized": True}, f"{done.id} was already delivered")
    elif done.is_withdrawn:
        line = f"{done.id} has been cancelled or passed on, or has expired, so it was not delivered again"
        call.emit({"retried": done.id, "withdrawn": True}, line)
    else:
        call.emit({"retried": done.id}, f"Retried {done.id}")
    return 0


@command(checks_pin=True)
def purge(
    call: Call,
    *,
    id: str | None = None,
    older_than: Period | None = None,
    dry_run: bool = False,
    yes: bool = False,
    session: Name | None = None,
) -> None:
    """Delete dead letters for good.

    Flags:
        id: Only this one: the dead letter's id, or the message's.
        older_than: Only those that failed longer ago than this.

    Example:
        amq dlq purge --me bob --older-than 30d --yes
    """
    if id is not None and older_than is not None:
        raise UsageError("--id and --older-than exclude each other; use one")
    inbox = call.inbox(session)
    paths = dead_letters.purgeable(inbox, older_than) if id is None else [dead_letters.path_of(inbox, id)]
    removal = Removal(paths, lambda: dead_letters.purge(inbox, paths))
    remove_with_consent(
        call, removal, "dead letter", lambda: layers.before_removal(inbox.root), dry_run=dry_run, yes=yes
    )
