"""What a host's hooks leave in a mailbox for each other and for the waker. All of it may be lost without harm."""

from __future__ import annotations

import time

from amq.base import codec, fs, process
from amq.queue import config, presence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import TypedDict

    from amq.base.codec import Json
    from amq.hosts.identity import AgentRecord
    from amq.mail.mailbox.inbox import Inbox

    class HookRecord(TypedDict, total=False):
        """What the hooks of one conversation remember. Anyone may have damaged the file, so readers check types."""

        host: str
        session_id: str  # The host's id for the conversation.
        pid: int  # The host's process.
        transcript: str
        at: int  # When a hook last ran, in Unix seconds.
        busy: bool  # The agent is in a turn.
        told: list[str]  # The unread files that the agent has heard of.
        rung: list[str]  # Those for which it was woken, or kept going.
        rings: int  # How often it was woken for them.
        news_rung: list[str]  # The stuck requests of its own for which it was woken.
        noted: list[str]  # The ledger's notes on files that it has had.
        brief_due: bool  # The brief waits for the first prompt.
        reminder_due: bool  # A reminder waits for the next prompt, since the host's turn could not be kept going.
        reminder_rung: bool  # The agent was woken for that.
        reminder_put_off: bool  # The last turn ended without a reminder, since the agent awaits its own requests.
        by_mail: bool  # So far, this turn has dealt with nothing but other agents' mail.
        mail_turns: int  # How many such turns there have been in a row.
        earlier: list[Json]


# A doorbell is the line that wakes an agent. It is harmless in a shell, and has no text of any message.
DOORBELL = ": amq has new mail for you. Read it with the amq recv tool or command."
NEWS_BELL = ": amq has news of a request that you made. See it with the amq brief tool or command."
RESUME_BELL = ": amq has woken you to go on with any interrupted work. See it with the amq brief tool or command."
DOORBELLS = (DOORBELL, NEWS_BELL, RESUME_BELL)
FIRST_REMINDER, LAST_REMINDER = 5.0, 120.0  # The pause between reminders doubles from the one to the other.
LOADING = 15  # From its first prompt, how long a host may take to load the tools.
_BUSY_FOR = 120  # A turn that is interrupted may run no hook, so "busy" cannot be believed for ever.
_EARLIER_SESSIONS = 7


def read(mailbox_dir: str) -> Json:
    """The last hook's `host`, its `session_id`, whether the agent was `busy` in a turn, and `at`, in Unix seconds."""
    return config.read_or_empty(f"{mailbox_dir}/.wake.host")


def _note(path: str, record: Json) -> bool:
    """False if it could not be written."""
    try:
        fs.replace(path, codec.dumps(record), sync=False)
    except OSError:
        return False  # On a full disk the agent must still hear of its mail.
    return True


def write(mailbox_dir: str, record: Json) -> bool:
    return _note(f"{mailbox_dir}/.wake.host", record | {"at": int(time.time())})


def is_busy(record: Mapping[str, object], believed_for: float = _BUSY_FOR) -> bool:
    return bool(record.get("busy")) and age(record) < believed_for


def age(record: Mapping[str, object]) -> float:
    """Seconds since the record was written."""
    at = record.get("at")
    return abs(time.time() - at) if isinstance(at, int | float) else float("inf")


class RecordEdit:
    """`with RecordEdit(...) as record` changes one conversation's record. It locks, since hooks run side by side.

    Conversations may share a handle. The latest is at the top of the file, where a waker looks, and the others are
    kept under `earlier`. Afterwards, `was_kept` says whether the changes could be written.
    """

    def __init__(self, inbox: Inbox, host: str, conversation: str) -> None:
        self._inbox = inbox
        self._who = {"host": host, "session_id": conversation}

    def __enter__(self) -> HookRecord:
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
        return self._record  # type: ignore[return-value]  # Importing `typing.cast` would slow every hook.

    def __exit__(self, *_: object) -> None:
        try:
            self.was_kept = self._record == self._before or write(self._inbox.mailbox_dir, self._record)
        finally:
            if self._lock:
                self._lock.release()


def say_served(mailbox_dir: str, host_pid: int) -> None:
    """Note that the host has loaded amq's tools."""
    host = process.find(host_pid)
    _note(f"{mailbox_dir}/.wake.served", {"pid": host_pid, "started": host and host.started, "at": time.time()})


def served(mailbox_dir: str) -> Json:
    """The `pid` of the host that last loaded amq's tools, when that process was `started`, and `at` what time."""
    return config.read_or_empty(f"{mailbox_dir}/.wake.served")


def seconds_since_served(mailbox_dir: str, agent: AgentRecord) -> float | None:
    """Seconds since this very agent loaded amq's tools, or None. After a reboot, another may have had its pid."""
    record = served(mailbox_dir)
    is_its_own = record.get("pid") == agent.pid and record.get("started", agent.started) == agent.started
    return age(record) if is_its_own else None


def note_interruption(mailbox_dir: str) -> None:
    """The agent may have left work unfinished. Its next prompt lists that, and a waker sees to it that one comes."""
    _note(f"{mailbox_dir}/.wake.interrupted", {})


def note_start(mailbox_dir: str) -> None:
    """For each part of an agent as it starts. If another part is running already, that one has noted the start."""
    if not presence.is_held(mailbox_dir):
        note_interruption(mailbox_dir)


def is_interrupted(mailbox_dir: str) -> bool:
    return fs.exists(f"{mailbox_dir}/.wake.interrupted")


def clear_interruption(mailbox_dir: str) -> None:
    fs.discard(f"{mailbox_dir}/.wake.interrupted")


def read_limit(mailbox_dir: str) -> Json:
    """What `wake.resuming.Limit` has stored."""
    return config.read_or_empty(f"{mailbox_dir}/.wake.limit")


def write_limit(mailbox_dir: str, limit: Json) -> None:
    _note(f"{mailbox_dir}/.wake.limit", limit)


def arm_rewake(mailbox_dir: str) -> fs.Lock | None:
    """The lock of whatever will wake the agent by its host's own route. None if something else has it."""
    return fs.try_lock(f"{mailbox_dir}/.wake.rewake", file=True)


def is_rewake_armed(mailbox_dir: str) -> bool:
    path = f"{mailbox_dir}/.wake.rewake"
    return fs.exists(path) and fs.is_locked(path, file=True, shared=True)
