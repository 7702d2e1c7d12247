"""How many leases of a message have failed, and how the last one ended. Changed only under the mailbox lock.

The count never goes back, not even after the DLQ, because an attempt's number is the name of its lease.
"""

from __future__ import annotations

import os

from amq.base import clock, codec, fs
from amq.base.message import id_of
from amq.queue import config, layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json

LIMIT = 5


def path_of(mailbox_dir: str, name: str) -> str:
    return f"{mailbox_dir}/inbox/attempts/{id_of(name)}.json"


def last(mailbox_dir: str, name: str) -> Json:
    """`{failed, forgiven, how, at}`. Failures up to a dead-lettering are `forgiven`, so a retry gets five more."""
    found = config.read_or_empty(path) if os.access(path := path_of(mailbox_dir, name), os.F_OK) else {}
    usable = all(type(found.get(key)) is int and 0 <= found[key] < 10**9 for key in ("failed", "forgiven"))
    return found if usable else {"failed": 0, "forgiven": 0}


def has_lapsed(past: Json) -> bool:
    """Whether an unread message is so because a lease ran out. That lease can then still be used."""
    return past.get("how") == "expired" and bool(past["failed"] > past["forgiven"])


def note(mailbox_dir: str, name: str, failed: int, how: str = "", *, forgive: bool = False) -> None:
    if not failed:
        return fs.discard(path_of(mailbox_dir, name))
    forgiven = failed if forgive else last(mailbox_dir, name)["forgiven"]
    record = {"failed": failed, "forgiven": forgiven, "how": how, "at": clock.stamp()}
    layout.make_box(mailbox_dir, "inbox/attempts")
    fs.replace(path_of(mailbox_dir, name), codec.dumps(record), sync=False)
