"""`cleanup`, and the question that comes before deleting anything."""

from __future__ import annotations

from amq import text
from amq.cli import inputs
from amq.cli.declare import command
from amq.errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from amq.cli.call import Call
    from amq.cli.declare import Period


def remove_with_consent(
    call: Call, paths: list[str], noun: str, remove: Callable[[], int], *, dry_run: bool, yes: bool
) -> None:
    these = text.count(len(paths), noun)
    if not paths:
        call.emit({"removed": 0, "candidates": [], "count": 0}, "Nothing to remove.")
    elif dry_run:
        call.emit({"candidates": paths, "count": len(paths)}, f"Would remove {these}:", *paths)
    elif yes or inputs.confirm(f"Delete {these}?"):
        removed = remove()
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
    from amq.core import cleanup

    by_age = tmp_older_than or wake_quarantine_older_than
    if not (by_age or launch_journal):
        raise UsageError("say what to remove, such as --tmp-older-than 36h")
    if launch_journal and (by_age or not call.given_root):
        raise UsageError("--launch-journal needs an explicit --root, and no other selector")
    root = call.root()
    root.require()
    paths = cleanup.launch_journal(root.path) if launch_journal else []
    paths += cleanup.temporary(root.path, tmp_older_than) if tmp_older_than else []
    paths += cleanup.quarantined(root.path, wake_quarantine_older_than) if wake_quarantine_older_than else []
    remove_with_consent(call, paths, "file", lambda: cleanup.remove(paths), dry_run=dry_run, yes=yes)
