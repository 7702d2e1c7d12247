"""`archive`."""

from __future__ import annotations

from amq import text, with_layers
from amq.cli import inputs
from amq.cli.call import Call
from amq.cli.declare import command
from amq.core import archive as archives
from amq.errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.cli.declare import Duration, Name


@command(ours=True)
def archive(
    call: Call,
    restore: str | None = None,
    file: str | None = None,
    *,
    older_than: Duration | None = None,
    dry_run: bool = False,
    yes: bool = False,
    session: Name | None = None,
) -> None:
    """Move old, read mail of this root into a tar file, or restore it from one.

    Receipts, attachments and the senders' copies go too. Unread, held and dead mail stays, with whatever it
    needs. The file is written to meta/archive in the root and read back before anything is removed.

    Flags:
        restore: The word `restore`, to put an archive back.
        file: The archive to put back.
        older_than: Archive mail that was sent longer ago than this.
        session: Work on this session.

    Example:
        amq archive --older-than 30d --yes
        amq archive restore .agent-mail/meta/archive/mail-2026-01-31T09-05-07Z-0a1b2c3d.tar
    """
    restoring = restore == "restore" and file and older_than is None and not dry_run
    if not (restoring or (restore is None and older_than is not None)):
        raise UsageError("use `amq archive --older-than 30d`, or `amq archive restore FILE`")
    root = call.root(session)
    with archives.lock(root):
        if older_than is None:
            done = archives.restore(root, call.path(file))
            line = f"Restored {text.count(done['restored'], 'file')} ({done['already_present']:,} already there)."
            return call.emit({"schema_version": 1} | done, line)
        plan = archives.Plan(root, older_than)
        counts = plan.counts()
        result = {"schema_version": 1, "file": "", **counts}
        these = f"{text.count(counts['messages'], 'read message')} ({counts['bytes']:,} bytes in all)"
        if not plan.paths:
            call.emit(result, "Nothing to archive.")
        elif dry_run:
            call.emit(result | {"dry_run": True}, f"Would archive {these}.")
        elif yes or inputs.confirm(f"Archive {these}?"):
            with_layers.before_archive(root)
            stored = archives.store(plan)
            call.emit(result | {"file": stored}, f"Archived {these} to {stored}")
        else:
            call.emit(result | {"declined": True}, "Nothing was archived; --yes skips the question.")
