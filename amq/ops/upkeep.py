"""Look after a queue: check it, trace a message, and clear out what is old."""

from __future__ import annotations

from amq.base.errors import NotFoundError
from amq.queue import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from amq.base.codec import Json
    from amq.mail.caller import Caller
    from amq.queue.roots import Root


class Removal:
    """Files that would go. `carry_out` removes them, and says how many it did."""

    def __init__(self, paths: list[str], carry_out: Callable[[], int]) -> None:
        self.paths = paths
        self.carry_out = carry_out


class Archived:
    """`file` is "" if nothing was archived: there was nothing, or the caller did not agree."""

    def __init__(self, counts: dict[str, int], is_empty: bool, file: str) -> None:
        self.counts = counts
        self.is_empty = is_empty
        self.file = file


def doctor(
    caller: Caller,
    more_checks: Callable[[], list[Json]],
    *,
    base: str | None = None,
    ignore_pin: bool = False,
    depths: bool = False,
    fix_mailboxes: bool = False,
    fix_wake_locks: bool = False,
) -> Json:
    """`depths` adds unread mail, dead letters, presence and wakers. Hosts and layers bring `more_checks`."""
    from amq.admin.doctor import examine, summed

    report = examine(
        caller.ctx,
        caller.given_root,
        base=base,
        ignore_pin=ignore_pin,
        ops=depths,
        fix_mailboxes=fix_mailboxes,
        fix_wake_locks=fix_wake_locks,
    )
    report["checks"] += more_checks()
    return summed(report)


def trace(root: Root, id: str) -> Json:
    from amq.admin import trace

    return trace.trace(root, id)


def _require_queue(root: Root) -> None:
    """In any other directory there would be nothing to do, which would pass for success."""
    root.require()
    if not layout.is_initialized(root.path):
        raise NotFoundError(f"{root.path} is not a queue; check --root")


def cleanup(root: Root, temporary: float | None, quarantined: float | None, launch_journal: bool) -> Removal:
    """Unfinished writes, and files that Go AMQ's waker set aside, older than so many seconds; Go AMQ's journal."""
    from amq.admin import cleanup

    _require_queue(root)
    paths = cleanup.launch_journal(root.path) if launch_journal else []
    if temporary:
        paths += cleanup.temporary(root.path, temporary)
    if quarantined:
        paths += cleanup.quarantined(root.path, quarantined)
    return Removal(paths, lambda: cleanup.remove(paths))


def archive(root: Root, older_than: float, agree: Callable[[dict[str, int]], bool]) -> Archived:
    """Move old, read mail into a tar file, if there is any and `agree` likes its counts."""
    from amq.admin import archive

    _require_queue(root)
    with archive.lock(root):
        plan = archive.Plan(root, older_than)
        counts = plan.counts()
        return Archived(counts, not plan.paths, archive.store(plan) if plan.paths and agree(counts) else "")


def restore(root: Root, file: str) -> dict[str, int]:
    """Counts the files that were `restored`, and those `already_present`."""
    from amq.admin import archive

    with archive.lock(root):
        return archive.restore(root, file)
