"""What a host's hooks leave in a mailbox for each other and for the waker. All of it may be lost without harm."""

from __future__ import annotations

import time

from amq.base import codec, fs
from amq.queue import config

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.mail.mailbox.inbox import Inbox

# Harmless in a shell, and never any text of a message.
DOORBELL = ": amq has new mail for you. Read it with the amq recv tool or command."
NEWS_BELL = ": amq has news of a request that you made. See it with the amq brief tool or command."
DOORBELLS = (DOORBELL, NEWS_BELL)
FIRST_REMINDER, LAST_REMINDER = 5.0, 120.0  # The pause between reminders doubles from the one to the other.
LOADING = 15  # From its first prompt, how long a host may take to load the tools.
_BUSY_FOR = 120  # A turn that is interrupted may run no hook, so "busy" cannot be believed for ever.
_EARLIER_SESSIONS = 7


def read(mailbox_dir: str) -> Json:
    """The last hook's `host`, its `session_id`, whether the agent was `busy` in a turn, and `at`, in Unix seconds."""
    return config.read_or_empty(f"{mailbox_dir}/.wake.host")


def _note(path: str, record: Json) -> bool:
    try:
        fs.replace(path, codec.dumps(record), sync=False)
    except OSError:
        return False  # On a full disk the agent must still hear of its mail.
    return True


def write(mailbox_dir: str, record: Json) -> bool:
    return _note(f"{mailbox_dir}/.wake.host", record | {"at": int(time.time())})


def is_busy(record: Json) -> bool:
    return bool(record.get("busy")) and age(record) < _BUSY_FOR


def age(record: Json) -> float:
    """Seconds since a hook wrote the record."""
    at = record.get("at")
    return abs(time.time() - at) if isinstance(at, int) else float("inf")


class Memory:
    """The record, changed under the mailbox lock because hooks run side by side.

    `told` has the mail that the agent has heard of, and `rung` that for which it was made to go on. Sessions may
    share a handle, so the latest is at the top, where the waker looks, and the others wait under `earlier`.
    """

    def __init__(self, inbox: Inbox, host: str, conversation: str) -> None:
        self._inbox = inbox
        self._who = {"host": host, "session_id": conversation}

    def __enter__(self) -> Json:
        self._lock: fs.Lock | None = None
        try:
            self._lock = self._inbox.lock()
        except OSError:
            pass  # A notice that is repeated is better than none.
        old = read(self._inbox.mailbox_dir)
        self._before = dict(old)
        earlier = old.pop("earlier", None)
        known = [
            record
            for record in (old, *(earlier if isinstance(earlier, list) else ()))
            if isinstance(record, dict) and all(isinstance(record.get(key), list) for key in ("told", "rung"))
        ]
        fresh = self._who | {"busy": False, "told": [], "rung": []}
        mine = next((record for record in known if record.items() >= self._who.items()), fresh)
        self._record: Json = mine | {"earlier": [record for record in known if record is not mine][:_EARLIER_SESSIONS]}
        return self._record

    def __exit__(self, *_: object) -> None:
        try:
            self.was_kept = self._record == self._before or write(self._inbox.mailbox_dir, self._record)
        finally:
            if self._lock:
                self._lock.release()


def say_served(mailbox_dir: str, host_pid: int) -> None:
    _note(f"{mailbox_dir}/.wake.served", {"pid": host_pid, "at": time.time()})


def served(mailbox_dir: str) -> Json:
    """The `pid` of the host that last loaded amq's tools, and `at` what time."""
    return config.read_or_empty(f"{mailbox_dir}/.wake.served")


def arm_rewake(mailbox_dir: str) -> fs.Lock | None:
    """The lock of whatever will wake the agent by its host's own route. None if something else has it."""
    return fs.try_lock(f"{mailbox_dir}/.wake.rewake", file=True)


def is_rewake_armed(mailbox_dir: str) -> bool:
    path = f"{mailbox_dir}/.wake.rewake"
    return fs.exists(path) and fs.is_locked(path, file=True)
