"""Remember which mailboxes of a tree `amq status` need not read again, because nothing in them has changed."""

from __future__ import annotations

from amq.base import cache
from amq.queue import layout
from amq.queue.context import user_dir

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.queue.roots import Root
    from amq.requests.open_requests import Evidence

    # A mailbox's stamp and the two parts of its `CachedMailbox`, as the plain types that a memo can hold.
    _Stored = tuple[cache.Stamp, list[Json] | None, Evidence | None]

# The mailbox's own directory shows a change of presence. Mail becomes a dead letter only by way of the others.
_STAMPED_PARTS = ("", "/inbox/new", "/inbox/cur", "/outbox/sent")
_WORTH_KEEPING = 100  # Mailboxes.


class CachedMailbox:
    """What is known of a mailbox without reading it. A part that is None must be read from the files.

    `rows` has the agent's summary, or is empty if it is not listed. `evidence` says that all its requests are closed.
    """

    def __init__(self, rows: list[Json] | None, evidence: Evidence | None) -> None:
        self.rows = rows
        self.evidence = evidence


class OverviewCache:
    def __init__(self, base: Root) -> None:
        self._memo = cache.Memo(user_dir("cache"), "glance", base.path)
        self._peers = base.peers
        # A program that stays running loads the memo once.
        kept_peers, kept = base.ctx.tracker.recall(
            base.path, "overview", lambda: self._memo.load() or (base.peers, {}), lasting=True
        )
        # By session and handle. The fate of a request to another project depends on where that project is.
        self._sessions: dict[str, dict[str, _Stored]] = kept if kept_peers == base.peers else {}
        self._has_changed = False

    def mailboxes(self, place: Root) -> dict[str, CachedMailbox]:
        """Every mailbox of a root, by handle."""

        def current_stamps() -> dict[str, cache.Stamp]:
            return cache.stamps_below(f"{place.path}/agents", layout.handles(place.path), _STAMPED_PARTS)

        kept = self._sessions.get(place.session, {})
        checked: dict[str, _Stored] = {}
        mailboxes = {}
        for handle, stamp in place.ctx.tracker.recall(place.path, "stamps", current_stamps).items():
            kept_stamp, rows, evidence = kept.get(handle, (None, None, None))
            if not cache.holds(kept_stamp, stamp) or (evidence and not cache.all_hold(*evidence)):
                rows, evidence = None, None
            checked[handle] = (stamp, rows, evidence)
            mailboxes[handle] = CachedMailbox(rows, evidence)
        self._sessions[place.session] = checked
        return mailboxes

    def update(self, place: Root, handle: str, rows: list[Json] | None, evidence: Evidence | None) -> None:
        """Remember what has been read of a mailbox, under the stamp that `mailboxes` took before the reading."""
        if rows and any(row["note"] or row["detail"] for row in rows):
            rows = None  # Those are an agent's own words, which must not outlive the queue.
        session = self._sessions[place.session]
        stamp, old_rows, old_evidence = session[handle]
        if (rows, evidence) != (old_rows, old_evidence):
            session[handle] = (stamp, rows, evidence)
            self._has_changed = True

    def save(self, sessions: list[str]) -> None:
        """`sessions` are those that still exist."""
        kept = {name: self._sessions[name] for name in sessions if name in self._sessions}
        if self._has_changed and sum(map(len, kept.values())) >= _WORTH_KEEPING:
            self._memo.save((self._peers, kept))
