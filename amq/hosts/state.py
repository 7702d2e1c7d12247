"""What a host's hooks leave in a mailbox for each other and for the waker. All of it may be lost without harm."""

from __future__ import annotations

import time

from amq import codec, fs
from amq.core import config

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.codec import Json

# Harmless in a shell, and never any text of a message.
DOORBELL = ": amq has new mail for you. Read it with the amq recv tool or command."


def read(agent: str) -> Json:
    """The last hook's `host`, its `session_id`, whether the agent was `busy` in a turn, and `at`, in Unix seconds."""
    return config.read_or_empty(f"{agent}/.wake.host")


def write(agent: str, record: Json) -> None:
    fs.replace(f"{agent}/.wake.host", codec.dumps(record | {"at": int(time.time())}), sync=False)


def arm_rewake(agent: str) -> fs.Lock:
    """Held by the hook that will wake Claude Code. Raises BlockingIOError if one is waiting already."""
    return fs.Lock(f"{agent}/.wake.rewake", file=True, wait=False)


def is_rewake_armed(agent: str) -> bool:
    try:
        if fs.exists(f"{agent}/.wake.rewake"):
            arm_rewake(agent).release()
    except BlockingIOError:
        return True
    return False
