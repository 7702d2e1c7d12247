"""Check a queue, trace a message, clear out what is old, and remove an agent or a session."""

from __future__ import annotations

from amq.base import fs, text
from amq.base.errors import AmqError, NotFoundError, describe
from amq.mail.mailbox import boxes
from amq.queue import layout, pin, tree

# Each operation imports its own modules, since a command runs only one of them.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from amq.admin.archive import Counts
    from amq.admin.doctor import Report
    from amq.admin.evidence import Trace
    from amq.admin.restoring import Restored
    from amq.base.codec import Json
    from amq.mail.caller import Caller
    from amq.queue.roots import Root


class Removal:
    """Files that would go. `carry_out` removes them, and says how many it did."""

    def __init__(self, paths: list[str], carry_out: Callable[[], int]) -> None:
        self.paths = paths
        self.carry_out = carry_out


class Archived:
    """`file` is "" if nothing was archived: there was nothing (`is_empty`), or the caller did not agree."""

    def __init__(self, counts: Counts, is_empty: bool, file: str) -> None:
        self.counts = counts
        self.is_empty = is_empty
        self.file = file


def doctor(
    caller: Caller,
    more_checks: Callable[[Report], list[Json]],
    *,
    base: str | None = None,
    ignore_pin: bool = False,
    depths: bool = False,
    fix_mailboxes: bool = False,
    fix_wake_locks: bool = False,
) -> Report:
    """`depths` adds unread mail, dead letters, presence and wakers. Hosts and layers bring `more_checks`."""
    from amq.admin import doctor

    report = doctor.examine(
        caller.ctx,
        caller.given_root,
        base=base,
        ignore_pin=ignore_pin,
        ops=depths,
        fix_mailboxes=fix_mailboxes,
        fix_wake_locks=fix_wake_locks,
    )
    report.other_checks = more_checks(report)
    return report


def trace(asked_from: Root, id: str) -> Trace:
    """All that the files say about one message. `id` may be the end of an id.

    A caller that is not pinned and names no root gets the evidence of the whole tree, as seen from the sender's root.
    """
    from amq.admin import evidence, tracing

    name = boxes.file_name(id)
    layout.real_dir(f"{asked_from.path}/agents")
    sees_sessions = pin.is_free(asked_from) and layout.has_sessions(asked_from.path)
    places = tree.places(asked_from) if sees_sessions else [asked_from]
    whole_id, related = tracing.look_up(places, name)
    root = tracing.home_of(places, whole_id)
    legs = tracing.Tracer(root, places, whole_id, related).run()
    return evidence.Trace(whole_id, root.path, pin.identity(root.path), legs)


def _require_queue(root: Root) -> None:
    """In any other directory there would be nothing to do, which would pass for success."""
    root.require()
    if not layout.is_initialized(root.path):
        raise NotFoundError(f"{root.path} is not a queue; check --root")


def cleanup(root: Root, temporary: float | None, quarantined: float | None, launch_journal: bool) -> Removal:
    """What crashes have left behind.

    `temporary` is the age in seconds from which unfinished writes go, and `quarantined` that for the files which
    Go AMQ's waker has set aside. `launch_journal` adds the journal of Go AMQ's launcher.
    """
    from amq.admin import leftovers

    _require_queue(root)
    paths = leftovers.launch_journal(root.path) if launch_journal else []
    if temporary:
        paths += leftovers.temporary(root.path, temporary)
    if quarantined:
        paths += leftovers.quarantined(root.path, quarantined)

    def remove_all() -> int:
        failures = []
        for path in paths:
            try:
                fs.remove(path)
            except OSError as error:
                failures.append(error)
        if failures:
            done = f"removed {len(paths) - len(failures):,} of {text.count(len(paths), 'file')}"
            raise AmqError(f"{done}; the first that stays is {describe(failures[0])}", "partial")
        return len(paths)

    return Removal(paths, remove_all)


def archive(root: Root, older_than: float, agree: Callable[[Counts], bool]) -> Archived:
    """Move old, read mail into a tar file, if there is any and `agree` says yes to how much it is."""
    from amq.admin import archive

    _require_queue(root)
    with archive.lock(root):
        plan = archive.Plan(root, older_than)
        counts, is_empty = plan.counts(), not plan.paths
        file = archive.store(plan) if not is_empty and agree(counts) else ""
    return Archived(counts, is_empty, file)


def restore(root: Root, file: str) -> Restored:
    """Put the files of an archive back."""
    from amq.admin import archive, restoring

    with archive.lock(root):
        return restoring.restore(root, file)


class Removed:
    """`name` is an agent's handle, a session's name, or the address of an agent that stays in other roots."""

    def __init__(self, name: str, archives: list[str]) -> None:
        self.name = name
        self.archives = archives


def remove(root: Root, agent: str, agree: Callable[[str, int], None], before_archive: Callable[[], object]) -> Removed:
    """Remove an agent, given by its handle or as `handle@session`. If `agent` is "", remove the session `root`.

    `agree` is given the name of what would go, and the number of its read messages. It, or `before_archive`, may raise
    to stop the removal.
    """
    from amq.admin.removing import Departure
    from amq.mail.resident import in_others_names
    from amq.queue import addressing, last_heard

    address = addressing.read(root, agent) if agent else None
    place = addressing.root_of(root, address) if address and "@" in agent else root
    departure = Departure(in_others_names(place), address.handle if address else "", only_here="@" in agent)
    name = root.session
    if address:
        name = agent.strip() if departure.stays_elsewhere else address.handle
    departure.check()
    agree(name, departure.count_read())
    with departure.locks():
        departure.check()  # The answer may have taken a while.
        before_archive()  # It may refuse, and then no request must have been closed.
        departure.close_requests()
        before_archive()  # Again, for the mail that closed them.
        try:
            return Removed(name, departure.carry_out())
        finally:  # An agent may have gone from some of its roots even so.
            last_heard.sweep()
