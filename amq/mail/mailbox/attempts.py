"""How many leases of a message have failed, and how the last one ended. Changed only under the mailbox lock.

The count never goes back, not even after the DLQ, because an attempt's number is the name of its lease.
"""

from __future__ import annotations

import os

from amq.base import clock, codec, fs
from amq.base.message import id_of
from amq.queue import config, layout

LIMIT = 5


class Failures:
    """`count` leases have failed, the last one `at` that time and in the way that `how` says.

    Those up to a move into the DLQ are `forgiven`, so that a retry from there gets the full number of attempts again.
    """

    def __init__(self, count: int = 0, forgiven: int = 0, how: str = "", at: str = "") -> None:
        self.count = count
        self.forgiven = forgiven
        self.how = how
        self.at = at


def path_of(mailbox_dir: str, name: str) -> str:
    return f"{mailbox_dir}/inbox/attempts/{id_of(name)}.json"


def last(mailbox_dir: str, name: str) -> Failures:
    """A damaged record counts as none."""
    path = path_of(mailbox_dir, name)
    record = config.read_or_empty(path) if os.access(path, os.F_OK) else {}
    if not all(type(record.get(key)) is int and 0 <= record[key] < 10**9 for key in ("failed", "forgiven")):
        return Failures()
    return Failures(record["failed"], record["forgiven"], str(record.get("how") or ""), str(record.get("at")))


def has_lapsed(failures: Failures) -> bool:
    """Whether a message is unread because its lease ran out. The worker that had the lease can then still use it."""
    return failures.how == "expired" and failures.count > failures.forgiven


def note(mailbox_dir: str, name: str, failed: int, how: str = "", *, forgive: bool = False) -> None:
    """Record that so many leases have failed."""
    if not failed:
        fs.discard(path_of(mailbox_dir, name))
        return
    forgiven = failed if forgive else last(mailbox_dir, name).forgiven
    record = {"failed": failed, "forgiven": forgiven, "how": how, "at": clock.stamp()}
    layout.make_box(mailbox_dir, "inbox/attempts")
    fs.replace(path_of(mailbox_dir, name), codec.dumps(record), sync=False)
