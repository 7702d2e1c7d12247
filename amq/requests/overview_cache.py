"""Which mailboxes of a tree need no reading for a glance at it, because nothing there has changed or can by itself."""

from __future__ import annotations

from amq.base import fs
from amq.queue import memo, survey

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.queue.roots import Root

    # The stamp of a mailbox; its rows, unless time can change them; the marks that closed its requests, if all are.
    _Entry = tuple[int | None, list[Json] | None, list[str] | None]

_SHOWN = ("", "/inbox/new", "/inbox/cur", "/outbox/sent")  # Mail becomes a dead letter only by way of these.
_WORTH_KEEPING = 100  # Mailboxes.


class OverviewCache:
    def __init__(self, base: Root) -> None:
        self._memo = memo.Memo("glance", base.path)
        peers, kept = base.ctx.tracker.recall(
            base.path, "glance", lambda: self._memo.load() or (base.peers, {}), lasting=True
        )
        self._peers = base.peers
        self._sessions: dict[str, dict[str, _Entry]] = kept if peers == base.peers else {}
        self._has_news = False

    def of(self, place: Root) -> dict[str, _Entry]:
        """An entry for each mailbox. What it has as None must be read from the files, and may then be noted."""
        stamps = place.ctx.tracker.recall(place.path, "shown", lambda: survey.stamps(place.path, _SHOWN))
        known, found = self._sessions.get(place.session, {}), {}
        for handle, stamp in stamps.items():
            entry = known.get(handle)
            is_sound = entry and stamp and entry[0] == stamp and all(map(fs.exists, entry[2] or ()))
            found[handle] = entry if entry and is_sound else (stamp, None, None)
        self._sessions[place.session] = found
        return found

    def note(self, place: Root, handle: str, rows: list[Json] | None, marks: list[str] | None) -> None:
        if rows and any(row["note"] or row["detail"] for row in rows):
            rows = None  # Those are an agent's own words, which must not outlive the queue.
        entries = self._sessions[place.session]
        if entries[handle] != (entry := (entries[handle][0], rows, marks)):
            entries[handle], self._has_news = entry, True

    def keep(self, sessions: list[str]) -> None:
        kept = {name: self._sessions[name] for name in sessions if name in self._sessions}
        if self._has_news and sum(map(len, kept.values())) >= _WORTH_KEEPING:
            self._memo.keep((self._peers, kept))
