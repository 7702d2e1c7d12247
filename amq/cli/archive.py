"""`archive`."""

from __future__ import annotations

from amq import layers
from amq.admin import operations as admin
from amq.base import text
from amq.base.errors import AmqError, UsageError
from amq.toolkit import inputs
from amq.toolkit.call import Call
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.admin.archive import Counts
    from amq.toolkit.declare import Duration, Name


def _these(counts: Counts) -> str:
    return f"{text.count(counts.messages, 'read message')} ({counts.bytes:,} bytes in all)"


def _confirm(counts: Counts) -> bool:
    """A person may say no. A script that gave no answer meant it to be done, and must learn that it was not."""
    if (answer := inputs.ask(f"Archive {_these(counts)}? [y/N]")) is None:
        raise AmqError("nothing was archived, since nobody answered the question; add --yes", "declined")
    return answer in ("y", "yes")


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
    if older_than is None:
        restored = admin.restore(root, call.path(file))
        line = f"Restored {text.count(restored.restored, 'file')} ({restored.already_present:,} already there)."
        return call.emit({"schema_version": 1} | vars(restored), line)

    def agree(counts: Counts) -> bool:
        if dry_run or not (yes or _confirm(counts)):
            return False
        layers.before_removal(root)
        return True

    done = admin.archive(root, older_than, agree)
    result = {"schema_version": 1, "file": done.file, **vars(done.counts)}
    if done.is_empty:
        call.emit(result, "Nothing to archive.")
    elif dry_run:
        call.emit(result | {"dry_run": True}, f"Would archive {_these(done.counts)}.")
    elif done.file:
        call.emit(result, f"Archived {_these(done.counts)} to {done.file}")
    else:
        call.emit(result | {"declined": True}, "Nothing was archived; --yes skips the question.")
