"""Remember which mailboxes of a tree `amq status` need not read again, because nothing in them has changed."""

from __future__ import annotations

from amq.base import cache
from amq.base.address import Address
from amq.queue import layout
from amq.queue.context import user_dir
from amq.requests.records import AgentSummary

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.queue.presence import AgentState
    from amq.queue.roots import Root
    from amq.requests.open_requests import Evidence

    # These are tuples, since a memo holds only plain types.
    # An agent's state, since when, when it was seen, its unread mail and notices, and whether it is a guest.
    _Row = tuple[AgentState, str, str, int, int, bool]
    # A mailbox's stamp, its row, the stamps of its unread files, whether it is vacant, and its evidence.
    _Stored = tuple[cache.Stamp, _Row | None, dict[str, int] | None, bool, Evidence | None]

# The mailbox's own directory shows a change of presence, and a reader that has begun to wait. Mail becomes a dead
# letter only by way of the others.
_STAMPED_PARTS = ("", "/inbox/new", "/inbox/cur", "/outbox/sent")
_WORTH_KEEPING = 100  # Mailboxes.
_FORMAT = 2
_NOTHING_TO_CHECK: Evidence = ({}, 0)


class Findings:
    """What is known of a mailbox, and stays true while its files are unchanged."""

    __slots__ = ("agent", "evidence", "is_vacant", "unread_stamps")

    def __init__(self) -> None:
        self.agent: AgentSummary | None = None
        # By path. While these hold too, so does `agent`. None if that must be read each time.
        self.unread_stamps: dict[str, int] | None = None
        self.is_vacant = False  # Whether no agent runs there, unless it be a guest.
        self.evidence: Evidence | None = None  # That none of its requests needs a look. None if some do.


def _stored(stamp: cache.Stamp, findings: Findings) -> _Stored:
    agent, unread_stamps, row = findings.agent, findings.unread_stamps, None
    if agent and (agent.note or agent.detail):
        unread_stamps = None  # Those are an agent's own words, which must not outlive the queue.
    if agent and unread_stamps is not None:
        row = (agent.state, agent.since, agent.seen, agent.unread, agent.notices, agent.is_guest)
    return stamp, row, unread_stamps, findings.is_vacant, findings.evidence


def _restored(session: str, handle: str, stored: _Stored) -> Findings:
    findings = Findings()
    _, row, findings.unread_stamps, findings.is_vacant, findings.evidence = stored
    if row:
        state, since, seen, unread, notices, is_guest = row
        findings.agent = agent = AgentSummary(Address(handle, session=session), state, since, "", seen)
        agent.unread, agent.notices, agent.is_guest = unread, notices, is_guest
    return findings


def _still_hold(stored: _Stored, stamp: cache.Stamp) -> bool:
    kept_stamp, _, unread_stamps, _, evidence = stored
    if not cache.holds(kept_stamp, stamp) or (unread_stamps and not cache.all_hold(unread_stamps, 0)):
        return False
    return evidence is None or evidence == _NOTHING_TO_CHECK or cache.all_hold(*evidence)


class OverviewCache:
    def __init__(self, base: Root) -> None:
        self._memo = cache.Memo(user_dir("cache"), "glance", base.path)
        self._key = (_FORMAT, base.peers)  # The fate of a request to another project depends on where that project is.
        # By session and handle. A program that stays running loads the memo once, and restores each entry once.
        tracker, name = base.ctx.tracker, f"overview {base.peers}"
        self._sessions = tracker.recall(base.path, name, self._load, lasting=True)
        self._findings: dict[str, dict[str, Findings]] = tracker.recall(base.path, f"{name} found", dict, lasting=True)
        self._stamps: dict[str, dict[str, cache.Stamp]] = {}
        self._has_changed = False

    def _load(self) -> dict[str, dict[str, _Stored]]:
        key, sessions = self._memo.load() or (None, {})
        return sessions if key == self._key else {}

    def mailboxes(self, place: Root) -> dict[str, Findings | None]:
        """Every mailbox of a root, by handle. None stands for one that is new or has changed."""

        def current_stamps() -> dict[str, cache.Stamp]:
            return cache.stamps_below(f"{place.path}/agents", layout.handles(place.path), _STAMPED_PARTS)

        session = place.session
        stamps = self._stamps[session] = place.ctx.tracker.recall(place.path, "stamps", current_stamps)
        kept, restored = self._sessions.get(session, {}), self._findings.setdefault(session, {})
        checked = self._sessions[session] = {}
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
        stamp, session = self._stamps[place.session][handle], self._sessions[place.session]
        if stamp is not None and session.get(handle) != (stored := _stored(stamp, findings)):
            session[handle] = stored
            self._findings[place.session].pop(handle, None)
            self._has_changed = True

    def save(self, sessions: list[str]) -> None:
        """`sessions` are those that still exist."""
        kept = {name: self._sessions[name] for name in sessions if name in self._sessions}
        if self._has_changed and sum(map(len, kept.values())) >= _WORTH_KEEPING:
            self._memo.save((self._key, kept))
