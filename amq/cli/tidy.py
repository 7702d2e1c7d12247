"""`cleanup`, and the question that comes before deleting anything."""

from __future__ import annotations

from amq import layers
from amq.admin import operations as admin
from amq.base import text
from amq.base.errors import AmqError, UsageError
from amq.toolkit import inputs, output
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from amq.toolkit.call import Call
    from amq.toolkit.declare import Period


def remove_with_consent(
    call: Call, removal: admin.Removal, noun: str, before_removal: Callable[[], None], *, dry_run: bool, yes: bool
) -> None:
    """`before_removal` runs once the person has agreed, and may refuse."""
    paths = removal.paths
    these = text.count(len(paths), noun)
    if not paths:
        call.emit({"removed": 0, "candidates": [], "count": 0}, "Nothing to remove.")
    elif dry_run:
        call.emit({"candidates": paths, "count": len(paths)}, f"Would remove {these}:", *paths)
    elif yes or inputs.confirm(f"Delete {these}?"):
        before_removal()
        removed = removal.carry_out()
        call.emit({"removed": removed}, f"Removed {text.count(removed, noun)}.")
    else:
        call.emit({"removed": 0, "declined": True}, "Nothing was removed; --yes skips the question.")


@command()
def cleanup(
    call: Call,
    *,
    tmp_older_than: Period | None = None,
    wake_quarantine_older_than: Period | None = None,
    launch_journal: bool = False,
    dry_run: bool = False,
    yes: bool = False,
) -> None:
    """Delete the temporary files that crashes leave behind in this root. Mail is never touched.

    Flags:
        tmp_older_than: Unfinished writes older than this.
        wake_quarantine_older_than: Files that Go AMQ's waker set aside, older than this.
        launch_journal: The journal of Go AMQ's launcher. Needs --root, and goes alone.

    Example:
        amq cleanup --tmp-older-than 36h --yes
    """

    by_age = tmp_older_than or wake_quarantine_older_than
    if not (by_age or launch_journal):
        raise UsageError("say what to remove, such as --tmp-older-than 36h")
    if launch_journal and (by_age or not call.given_root):
        raise UsageError("--launch-journal needs an explicit --root, and no other selector")
    root = call.root()

    def tell_the_layers() -> None:
        try:
            layers.before_removal(root)
        except AmqError as error:  # These files are no mail, and may be what fills the disk.
            output.warn(str(error))

    removal = admin.cleanup(root, tmp_older_than, wake_quarantine_older_than, launch_journal)
    remove_with_consent(call, removal, "file", tell_the_layers, dry_run=dry_run, yes=yes)
