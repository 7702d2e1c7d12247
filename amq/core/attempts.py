"""How many leases of a message have failed, and how the last one ended. Changed only under the mailbox lock."""

from __future__ import annotations

import os

from amq import clock, codec, fs
from amq.core import config, layout
from amq.errors import AmqError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.codec import Json

LIMIT = 5


def path_of(agent: str, name: str) -> str:
    return f"{agent}/inbox/attempts/{name[:-3]}.json"


def last(agent: str, name: str) -> Json:
    """`{failed, how, at}`; just `{failed: 0}` for a message with a clean record."""
    try:
        found = config.read_object(path) if os.access(path := path_of(agent, name), os.F_OK) else {}
    except (FileNotFoundError, AmqError):
        found = {}
    return found if type(found.get("failed")) is int and found["failed"] > 0 else {"failed": 0}


def note(agent: str, name: str, failed: int, how: str = "") -> None:
    if not failed:
        return fs.discard(path_of(agent, name))
    layout.make_box(agent, "inbox/attempts")
    fs.replace(path_of(agent, name), codec.dumps({"failed": failed, "how": how, "at": clock.stamp()}), sync=False)
