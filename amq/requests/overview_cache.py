"""Remember which mailboxes of a tree `amq status` need not read again, because nothing in them has changed."""

from __future__ import annotations

import time

from amq.base import cache
from amq.base.address import Address
from amq.queue import layout
from amq.queue.context import user_dir
from amq.requests.records import AgentSummary

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.queue.presence import AgentState
    from amq.queue.roots import Root
    from amq.requests.open_requests import Evidence, LiveNames

    # These are tuples, since a memo holds only plain types.
    # An agent's state, since when, when it was seen, its unread mail and notices, and whether it is a guest.
    _Row = tuple[AgentState, str, str, int, int, bool]
    # A mailbox's row, the stamps of its unread files, whether it is vacant, its live mail and its evidence.
    _Facts = tuple[_Row | None, dict[str, int] | None, bool, LiveNames | None, Evidence | None]
    _Stored = tuple[cache.Stamp, _Facts]

# The mailbox's own directory shows a change of presence, and a reader that has begun to wait. Mail becomes a dead
# letter only by way of the others.
_STAMPED_PARTS = ("", "/inbox/new", "/inbox/cur", "/outbox/sent")
_WORTH_KEEPING = 100  # Mailboxes.
_SAVE_EVERY = 10  # Seconds, in a program that stays running.
_FORMAT = 4
_NOTHING_TO_CHECK: Evidence = ({}, 0)
# Most mailboxes of most sessions are like this. They share this one object, which is therefore saved only once.
_NEVER_USED: _Facts = (("unknown", "", "", 0, 0, False), {}, True, None, _NOTHING_TO_CHECK)


class Findings:
    """What is known of a mailbox, and stays true while its files are unchanged."""

    __slots__ = ("agent", "evidence", "is_vacant", "live", "unread_stamps")

    def __init__(self) -> None:
        self.agent: AgentSummary | None = None
        # By path. While these hold too, so does `agent`. None if that must be read each time.
        self.unread_stamps: dict[str, int] | None = None
        self.is_vacant = False  # Whether no agent runs there, except perhaps a guest.
        self.live: LiveNames | None = None  # The read and sent mail that bears on its open requests, if it has any.
        self.evidence: Evidence | None = None  # That its other requests are closed. None if they have not been read.


def _stored(stamp: cache.Stamp, findings: Findings) -> _Stored:
    agent, unread_stamps, row = findings.agent, findings.unread_stamps, None
    if agent and (agent.note or agent.detail):
        unread_stamps = None  # Those are an agent's own words, which must not outlive the queue.
    if agent and unread_stamps is not None:
        row = (agent.state, agent.since, agent.seen, agent.unread, agent.notices, agent.is_guest)
    facts = (row, unread_stamps, findings.is_vacant, findings.live, findings.evidence)
    return stamp, _NEVER_USED if facts == _NEVER_USED else facts


def _restored(session: str, handle: str, stored: _Stored) -> Findings:
    findings = Findings()
    _, (row, findings.unread_stamps, findings.is_vacant, findings.live, findings.evidence) = stored
    if row:
        state, since, seen, unread, notices, is_guest = row
        findings.agent = agent = AgentSummary(Address(handle, session=session), state, since, "", seen)
        agent.unread, agent.notices, agent.is_guest = unread, notices, is_guest
        agent.is_vacant = findings.is_vacant
    return findings


def _still_hold(stored: _Stored, stamp: cache.Stamp) -> bool:
    kept_stamp, (_, unread_stamps, _, _, evidence) = stored
    if not cache.holds(kept_stamp, stamp) or (unread_stamps and not cache.all_hold(unread_stamps, 0)):
        return False
    return evidence is None or evidence == _NOTHING_TO_CHECK or cache.all_hold(*evidence)


class _InMemory:
    """A program that stays running loads the memo once, and restores each of its entries once."""

    def __init__(self, sessions: dict[str, dict[str, _Stored]]) -> None:
        self.sessions = sessions  # This and the next are by session and handle.
        self.restored: dict[str, dict[str, Findings]] = {}
        self.has_changed = False
        self.saved_at = float("-inf")  # By the monotonic clock.


class OverviewCache:
    def __init__(self, base: Root) -> None:
        self._memo = cache.Memo(user_dir("cache"), "glance", base.path)
        self._key = (_FORMAT, base.peers)  # The fate of a request to another project depends on where that project is.
        self._kept = base.ctx.tracker.recall(base.path, f"overview {base.peers}", self._load, lasting=True)
        self._stamps: dict[str, dict[str, cache.Stamp]] = {}

    def _load(self) -> _InMemory:
        key, sessions = self._memo.load() or (None, {})
        return _InMemory(sessions if key == self._key else {})

    def mailboxes(self, place: Root) -> dict[str, Findings | None]:
        """Every mailbox of a root, by handle. None stands for one that is new or has changed."""

        def current_stamps() -> dict[str, cache.Stamp]:
            return cache.stamps_below(f"{place.path}/agents", layout.handles(place.path), _STAMPED_PARTS)

        session = place.session
        stamps = self._stamps[session] = place.ctx.tracker.recall(place.path, "stamps", current_stamps)
        kept, restored = self._kept.sessions.get(session, {}), self._kept.restored.setdefault(session, {})
        checked = self._kept.sessions[session] = {}
        mailboxes: dict[str, Findings | None] = dict.fromkeys(stamps)
        for handle, stamp in stamps.items():
            if (stored := kept.get(handle)) and _still_hold(stored, stamp):
                checked[handle] = stored
                if handle not in restored:
                    restored[handle] = _restored(session, handle, stored)
                mailboxes[handle] = restored[handle]
        return mailboxes

    def update(self, place: Root, handle: str, findings: Findings) -> None:
        """Remember what has been read of a mailbox, under the stamp that `mailboxes` took before the reading."""
        stamp, session = self._stamps[place.session][handle], self._kept.sessions[place.session]
        if stamp is not None and session.get(handle) != (stored := _stored(stamp, findings)):
            session[handle] = stored
            self._kept.restored[place.session].pop(handle, None)
            self._kept.has_changed = True

    def save(self, sessions: list[str]) -> None:
        """`sessions` are those that still exist."""
        kept = self._kept
        if not kept.has_changed or time.monotonic() < kept.saved_at + _SAVE_EVERY:
            return
        existing = {name: kept.sessions[name] for name in sessions if name in kept.sessions}
        if sum(map(len, existing.values())) >= _WORTH_KEEPING:
            self._memo.save((self._key, existing))
            kept.has_changed, kept.saved_at = False, time.monotonic()
