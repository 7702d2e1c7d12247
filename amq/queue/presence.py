"""`presence.json`: when an agent was last seen, what it is doing, and what it says of itself.

Whatever lives as long as the agent shares a lock on `.alive`, and notes `holds_lock` in the record. A record that
says so while the lock is free is that of an agent that has gone.
"""

from __future__ import annotations

import os
import time

from amq.base import clock, codec, fs
from amq.queue import config, layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    from amq.base.codec import Json
    from amq.queue.context import Identity, Pause

    AgentState = Literal["working", "idle", "blocked", "limited", "gone", "unknown"]

STATES: tuple[AgentState, ...] = ("working", "idle", "blocked", "limited", "gone")
STUCK: tuple[AgentState, ...] = ("blocked", "limited", "gone")
ALIVE = ".alive"  # A directory, so that its lock can be tested from a sandbox that may only read.
_TURNS = "turns"  # A directory in that one; see `_is_shared_by_turns`.
QUIET = 180  # Seconds after which a turn without activity is reported as that.
FAR_NEWS = 100  # Seconds for which a state that was copied from another host is believed. It is copied again sooner.
_NO_STATE = dict.fromkeys(("state", "state_since", "state_detail"))
# By mailbox: when this process last wrote the record, and the file's time of change when it last looked.
_touched: dict[str, tuple[float, int]] = {}


class Record:
    """What a `presence.json` says. A key that is missing or is no text counts as "".

    `whole` is all of the file, with the keys that Go AMQ, a waker or a later version has put there.
    """

    def __init__(self, whole: Json) -> None:
        self.whole = whole
        self.status = self._text("status")
        self.note = self._text("note")
        self.last_seen = self._text("last_seen")
        self.state = self._text("state")
        self.state_since = self._text("state_since")
        self.state_detail = self._text("state_detail")
        self.heard_at = self._text("heard_at")  # Only in a record that was copied from another host.
        self.holds_lock = bool(whole.get("holds_lock"))
        self.is_guest = bool(whole.get("guest"))  # See `guests`.
        self.is_handed_over = bool(self.state_since) and self._text("handed_over_in") == self.state_since

    def _text(self, key: str) -> str:
        value = self.whole.get(key)
        return value if isinstance(value, str) else ""

    def age(self) -> float | None:
        """Seconds since the agent was last seen, or None if the record does not say."""
        seen = clock.instant(self.last_seen)
        return None if seen is None else max(0.0, time.time() - seen / 1e9)


class Activity:
    """What an agent is doing: one of `STATES`, or `unknown`. `seen` is when it last did anything, if it ever has."""

    def __init__(
        self,
        state: AgentState = "unknown",
        since: str = "",
        detail: str = "",
        seen: str = "",
        pause: Pause | None = None,
    ) -> None:
        self.state = state
        self.since = since
        self.detail = detail
        self.seen = seen
        self.busy_until: list[str] = []  # When its last work, pause and absence ended, as far as that is known.
        self.is_quiet = state == "working" and clock.age(seen) >= QUIET
        if self.is_quiet:
            self.detail = f"no activity for {clock.span(clock.age(seen))}"
        self.is_paused = state == "idle" and pause is not None
        if pause and self.is_paused:
            self.detail = pause.detail

    def row(self) -> dict[str, str]:
        return {"state": self.state, "since": self.since, "detail": self.detail}

    def __str__(self) -> str:
        return f"{self.state} ({self.detail})" if self.detail else self.state


def path_of(mailbox_dir: str) -> str:
    return f"{mailbox_dir}/presence.json"


def read(mailbox_dir: str) -> Record:
    """The record; empty if there is none. Raises AmqError if it is broken."""
    try:
        whole = config.read_object(path_of(mailbox_dir))
    except FileNotFoundError:
        return Record({})
    if not all(isinstance(whole.get(key, ""), str) for key in ("status", "last_seen", "note")):
        raise config.broken(path_of(mailbox_dir), "a key has the wrong type; run `amq presence set`")
    return Record(whole)


def stored(mailbox_dir: str) -> Record:
    """The record; empty if it is missing or broken. It is not synced, so a power cut may have emptied it."""
    return Record(config.read_or_empty(path_of(mailbox_dir)))


def make_shareable(mailbox_dir: str, name: str = ALIVE) -> str:
    """Make a directory whose lock processes can share, and that `is_shared` can test. Returns its path."""
    return os.path.dirname(layout.make_box(mailbox_dir, f"{name}/{_TURNS}"))


def _is_shared_by_turns(path: str, turns: str) -> bool:
    """The only test for a shared lock is to take it exclusively for an instant, and another onlooker would take that
    for the agent. So onlookers take turns, by a lock on the directory `turns`.
    """
    try:
        turn = fs.Lock(turns, patience=1)
    except FileNotFoundError:  # The holder, if there is one, is an earlier version of amq.
        return fs.is_locked(path)
    with turn:
        return fs.is_locked(path)


def is_shared(mailbox_dir: str, name: str = ALIVE) -> bool:
    """Whether a process shares the lock on this directory. Raises OSError if that cannot be told."""
    return _is_shared_by_turns(f"{mailbox_dir}/{name}", f"{mailbox_dir}/{name}/{_TURNS}")


def wait_for_mail(mailbox_dir: str) -> fs.Lock | None:
    """Show, until the lock is released, that a reader would take any mail at once. It writes no file."""
    try:
        lock = fs.Lock(f"{mailbox_dir}/inbox/new", shared=True, patience=0.25)
    except OSError:
        return None  # This only guides senders, and the wait itself reports a damaged inbox.
    fs.touch(mailbox_dir)  # A lock leaves no trace, and `status` may remember that nobody was here.
    return lock


def is_waiting_for_mail(mailbox_dir: str) -> bool:
    try:
        return _is_shared_by_turns(f"{mailbox_dir}/inbox/new", f"{mailbox_dir}/inbox/tmp")
    except OSError:
        return False  # There is no such mailbox, or none that this user can see.


def _has_ended(mailbox_dir: str, record: Record) -> bool:
    if not record.holds_lock:
        return False
    try:
        return not is_shared(mailbox_dir)
    except FileNotFoundError:
        return True
    except OSError:
        return False  # It cannot be told, so the record is believed.


def is_held(mailbox_dir: str) -> bool:
    """Whether something that lives as long as the agent runs now."""
    try:
        return is_shared(mailbox_dir)
    except OSError:
        return False  # Nothing has ever held it, or nothing that this user can see.


def activity(mailbox_dir: str, record: Record | None = None, *, identity: Identity | None = None) -> Activity:
    """Only with an `identity` can it tell that an agent is paused."""
    record = stored(mailbox_dir) if record is None else record
    seen = record.last_seen[:200]
    if _has_ended(mailbox_dir, record):
        return Activity("gone", seen, "", seen)
    known_state = next((known for known in STATES if known == record.state), None)
    if known_state is None or clock.age(record.heard_at) > FAR_NEWS:
        return Activity(seen=seen)
    pause = identity.pause_in(record.whole) if identity else None
    now = Activity(known_state, record.state_since[:200], record.state_detail[:200], seen, pause)
    if record.whole.get("after_work") or record.heard_at:  # Another host does not say which state came before.
        now.busy_until.append(now.since)
    now.busy_until += [str(record.whole[key]) for key in ("unpaused_at", "back_at") if key in record.whole]
    return now


def _write(mailbox_dir: str, old: Record, changes: Json) -> Record:
    """In `changes`, None removes a key. The caller has the lock."""
    whole = {"schema": 1, "handle": os.path.basename(mailbox_dir), "status": "active"} | old.whole | changes
    whole = {key: value for key, value in whole.items() if value is not None} | {"last_seen": clock.stamp()}
    fs.replace(path_of(mailbox_dir), codec.dumps(whole) + b"\n", sync=False)
    return Record(whole)


def _in_state(old: Record, state: str, detail: str = "") -> Json:
    """The changes that put a record into a state. Its time is kept if the state is the same."""
    changes: Json = {"state": state, "state_since": old.state_since, "state_detail": detail[:200] or None}
    if old.state != state or not old.state_since:
        changes |= {"state_since": clock.stamp(), "after_work": True if old.state in ("working", "blocked") else None}
    return changes


def _without_ended_agent(mailbox_dir: str, old: Record) -> Record:
    """The record, less its state if the agent that had that state has ended."""
    return Record(old.whole | _NO_STATE | {"holds_lock": None}) if _has_ended(mailbox_dir, old) else old


def _on_arrival(mailbox_dir: str) -> Record:
    """The record as a starting agent finds it. One that is back is given time before its requests count as stalled."""
    old = stored(mailbox_dir)
    if not _has_ended(mailbox_dir, old):
        return old
    return Record(old.whole | _NO_STATE | {"holds_lock": None, "back_at": clock.stamp()})


def _without_guest(old: Record) -> Record:
    """The record as another agent finds it, who takes the place of a guest for good."""
    return Record(old.whole | _NO_STATE | {"holds_lock": None, "guest": None}) if old.is_guest else old


def update(mailbox_dir: str, changes: Json, state: str = "", detail: str = "") -> Record:
    """Change keys of the file, and note that the agent is here. In `changes`, None removes a key."""
    with fs.Lock(mailbox_dir):
        old = _without_ended_agent(mailbox_dir, stored(mailbox_dir))
        if state:
            old = _without_guest(old)
            changes = changes | _in_state(old, state, detail)
        return _write(mailbox_dir, old, changes)


def report(mailbox_dir: str, state: str, detail: str = "", *, unless: str = "", arrives: bool = False) -> None:
    """Record a state, except over the state that `unless` names.

    A report may come after its agent has ended. So an agent stays `gone` unless the report is that one `arrives`.
    """
    try:
        with fs.Lock(mailbox_dir, patience=0.25):
            old = _on_arrival(mailbox_dir) if arrives else stored(mailbox_dir)
            old = _without_guest(old)
            _write(mailbox_dir, old, {} if unless and old.state == unless else _in_state(old, state, detail))
    except OSError:
        pass  # Presence is a courtesy; mail does not wait for it.


def hold(mailbox_dir: str, state: str = "") -> fs.Lock:
    """Count the agent as alive until the lock is released or this process ends. `state` is set if it has none."""
    alive = make_shareable(mailbox_dir)
    with fs.Lock(mailbox_dir):
        old = _without_guest(_on_arrival(mailbox_dir))
        if old.state == "gone":
            old = Record(old.whole | _NO_STATE)
        lock = fs.Lock(alive, shared=True)
        first_state = _in_state(old, state) if state and not old.state else {}
        _write(mailbox_dir, old, {"holds_lock": True} | first_state)
    return lock


def hold_as_guest(mailbox_dir: str) -> fs.Lock | None:
    """As `hold`, for a guest. None if another agent has been seen in this mailbox."""
    alive = make_shareable(mailbox_dir)
    with fs.Lock(mailbox_dir):
        old = _without_ended_agent(mailbox_dir, stored(mailbox_dir))
        if old.whole and not old.is_guest:
            return None
        lock = fs.Lock(alive, shared=True)
        first_state = {} if old.state else _in_state(old, "idle")
        _write(mailbox_dir, old, {"holds_lock": True, "guest": True} | first_state)
    return lock


def update_as_guest(mailbox_dir: str, state: str, detail: str) -> None:
    """Record a guest's state, unless another agent has taken its place."""
    with fs.Lock(mailbox_dir):
        if (old := stored(mailbox_dir)).is_guest:
            _write(mailbox_dir, old, _in_state(old, state, detail))


def set_pause(mailbox_dir: str, key: str, *, on: bool) -> bool:
    """Put the key of a `Pause` into the record, with the time as its value, or take it out. True for a change."""
    with fs.Lock(mailbox_dir):
        old = stored(mailbox_dir)
        if is_change := bool(old.whole.get(key)) != on:
            _write(mailbox_dir, old, {key: clock.stamp()} if on else {key: None, "unpaused_at": clock.stamp()})
    return is_change


def note_handover(mailbox_dir: str) -> None:
    """Record that a blocked agent's work has gone to another. That holds until its state changes."""
    with fs.Lock(mailbox_dir):
        old = stored(mailbox_dir)
        if old.state == "blocked":  # `_write` would count the agent as seen.
            whole = old.whole | {"handed_over_in": old.state_since}
            fs.replace(path_of(mailbox_dir), codec.dumps(whole) + b"\n", sync=False)


def _changed_at(mailbox_dir: str) -> int:
    return os.lstat(path_of(mailbox_dir)).st_mtime_ns


def touch(mailbox_dir: str) -> None:
    """The agent has just sent or taken mail, so it is not stuck. A busy process says so once a second."""
    now = time.monotonic()
    written, known = _touched.get(mailbox_dir, (float("-inf"), 0))
    try:
        if now < written + 1:
            changed = _changed_at(mailbox_dir)
            if changed == known or activity(mailbox_dir).state not in STUCK:
                _touched[mailbox_dir] = (written, changed)
                return
        _touched[mailbox_dir] = (now, 0)
        with fs.Lock(mailbox_dir, patience=0.25):
            old = _without_ended_agent(mailbox_dir, stored(mailbox_dir))
            changes: Json = {}
            if old.state in STUCK:
                changes = _in_state(old, "working") if old.holds_lock else _NO_STATE
            _write(mailbox_dir, old, changes)
    except OSError:
        pass  # The mail has been sent or taken, and must not seem to have failed for want of this.
