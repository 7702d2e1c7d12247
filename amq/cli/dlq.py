"""`dlq`: mail that could not be handled."""

from __future__ import annotations

from amq.cli import letters, output, tables
from amq.cli.declare import command
from amq.cli.tidy import remove_with_consent
from amq.core import boxes, dlq
from amq.errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.cli.call import Call
    from amq.cli.declare import Name, Period


@command()
def list_(
    call: Call, *, new: bool = False, cur: bool = False, session: Name | None = None, ignore_session_pin: bool = False
) -> None:
    """List your dead letters, newest first.

    Flags:
        new: Only those that nobody has looked at.
        cur: Only those that were read or retried.

    Example:
        amq dlq list --me bob
    """
    if new and cur:
        raise UsageError("--new and --cur exclude each other; use one")
    inbox = call.inbox(session, ignore_session_pin)
    found = dlq.letters(inbox.agent, inbox.warn, ["new"] if new else ["cur"] if cur else dlq.BOXES)
    rows = [letter.row() | {"path": letter.path} for letter in found]
    if call.json:
        return call.emit(rows)
    tables.show(
        ("Failed", "ID", "State", "Why"),
        (
            (
                tables.when(row["failure_time"]),
                (tables.short(row["id"]), "cyan"),
                (row["retry_state"], "green" if row["retry_delivered"] else "yellow"),
                f"{tables.short(row['original_id'])}: {row.get('failure_detail') or row['failure_reason']}",
            )
            for row in rows
        ),
        "No dead letters.",
    )


@command()
def read(call: Call, *, id: str = "", session: Name | None = None, ignore_session_pin: bool = False) -> None:
    """Show a dead letter and why it failed.

    Flags:
        id: The dead letter's id, or the message's.

    Example:
        amq dlq read --me bob --id 0a1b2c3d
    """

    def show(letter: dlq.Letter, content: bytes) -> None:
        row = letter.row() | {"box": "cur", "source_dir": letter.fields["source_dir"]}
        if call.json:
            return call.emit(row | {"original_content": content.decode(errors="replace")})
        fields = {"ID": "id", "File": "original_file", "Reason": "failure_reason", "Detail": "failure_detail"}
        fields |= {"Failed": "failure_time", "Retries": "retry_count", "State": "retry_state"}
        heading = letters.heading({}, {label: str(row.get(key, "")) for label, key in fields.items()})
        output.write(heading + letters.fenced(content))

    boxes.file_name(id)
    agent = call.inbox(session, ignore_session_pin).agent
    dlq.read(agent, dlq.resolve(agent, id), show)


@command()
def retry(
    call: Call,
    *,
    id: str = "",
    all: bool = False,
    force: bool = False,
    session: Name | None = None,
    ignore_session_pin: bool = False,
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
    inbox = call.inbox(session, ignore_session_pin)
    if all:
        result = dlq.retry_all(inbox, force=force)
        counts = (f"{len(result[key])} {key.replace('_', ' ')}" for key in ("retried", "already_delivered", "skipped"))
        call.emit(result, ", ".join(counts))
        return 1 if result["skipped"] else 0
    if dlq.retry(inbox, name := dlq.resolve(inbox.agent, id), force=force):
        call.emit({"retried": name[:-3]}, f"Retried {name[:-3]}")
    else:
        call.emit({"already_delivered": name[:-3], "audit_finalized": True}, f"{name[:-3]} was already delivered")
    return 0


@command()
def purge(
    call: Call,
    *,
    older_than: Period | None = None,
    dry_run: bool = False,
    yes: bool = False,
    session: Name | None = None,
    ignore_session_pin: bool = False,
) -> None:
    """Delete dead letters for good.

    Flags:
        older_than: Only those that failed longer ago than this.

    Example:
        amq dlq purge --me bob --older-than 30d --yes
    """
    agent = call.inbox(session, ignore_session_pin).agent
    paths = dlq.purgeable(agent, older_than)
    remove_with_consent(call, paths, "dead letter", lambda: dlq.purge(agent, paths), dry_run=dry_run, yes=yes)
