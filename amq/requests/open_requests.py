"""The part of an agent's mail that can still bear on an open request, found without reading the rest.

Read and sent mail is `spent` once it is no open request and cites none. A memo names it. That memo is dropped if a
file that it relies on has gone, or if a request turns up that spent mail cites.
"""

from __future__ import annotations

import os
import time

from amq.base import clock, fs, message
from amq.base.errors import AmqError
from amq.mail.mailbox import boxes, marks, tracking
from amq.queue import layout, memo
from amq.requests import store
from amq.requests.correspondence import RECEIVED, SENT, WEEK, Correspondence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from amq.base.message import Message
    from amq.queue.roots import Root

_KEPT = ("cur", "sent")
_MOST_RECENT = 500
_WORTH_SORTING = 20


def _joined(names: Iterable[str]) -> str:
    """One string loads much more quickly than a list."""
    return "/".join(names)


def _split(names: str) -> set[str]:
    return set(names.split("/")) if names else set()


class _Known:
    """What the memo says. While the boxes have this `stamp`, `live` is all in them that is not spent."""

    def __init__(self, peers: dict[str, str]) -> None:
        self.peers = peers
        self.stamp: int | None = None
        self.live: dict[str, list[str]] = {box: [] for box in _KEPT}
        self.spent = dict.fromkeys(_KEPT, "")
        self.cited = ""  # The ids that spent mail cites.
        self.marks: list[str] = []  # The files that settled a spent request, where no reply did.
        self.left = 0  # How much was live after the last sorting.


class OpenRequests(Correspondence):
    """For finding open and stuck requests only: it may lack one that is closed, and the replies to it."""

    def __init__(self, root: Root, me: str, since: str = "", most: int = 0) -> None:
        super().__init__(root, me, since, most)
        self._memo = memo.Memo("recent" if since else "requests", self.mailbox_dir)

    @classmethod
    def recent(cls, root: Root, me: str) -> OpenRequests:
        """For what an agent is told at each turn, which is of the last week."""
        return cls(root, me, clock.stamp(time.time_ns() - WEEK * clock.SECOND), _MOST_RECENT)

    def refresh(self) -> None:
        super().refresh()
        self._known: _Known | None = None

    def _has_changed(self, box: str) -> bool:
        return True

    def _names(self, box: str) -> list[str]:
        if self._known is None:
            try:
                self._catch_up()
            except BaseException:
                self.refresh()
                raise
        assert self._known
        return self._in_reach(self._known.live[box])

    def _recall(self) -> _Known:
        known, kept = _Known(self.root.peers), self._memo.load()
        if kept and kept["peers"] == known.peers and all(map(fs.exists, kept["marks"])):
            vars(known).update(kept)
        return known

    def _list(self, known: _Known) -> bool:
        """False if spent mail has gone."""
        for box in _KEPT:
            directory = boxes.directory(self.mailbox_dir, box)
            listed = set(self._in_reach(os.listdir(directory))) if directory else set()
            spent = set(self._in_reach(_split(known.spent[box])))
            if not spent <= listed:
                return False
            known.live[box] = boxes.only_mail(directory, listed - spent)
        return True

    def _is_contradicted(self, known: _Known) -> bool:
        if not known.cited:
            return False
        requests = [found.id for found in self.mail(boxes.ALL) if message.is_request(found.header)]
        return bool(requests) and not _split(known.cited).isdisjoint(requests)

    def _catch_up(self) -> None:
        stamp = memo.stamp(f"{self.mailbox_dir}/{boxes.PATHS[box]}" for box in _KEPT)
        known = self._known = self._recall()
        is_current = stamp is not None and stamp == known.stamp
        if not (is_current or self._list(known)) or self._is_contradicted(known):
            self.refresh()
            known = self._known = _Known(self.root.peers)
            is_current = not self._list(known)
        # Sorting costs as much as is live, so it waits until that has grown by half.
        is_due = sum(map(len, known.live.values())) >= known.left * 1.5 + _WORTH_SORTING
        if is_due and self._memo.can_be_kept():
            self._sort(known)
        if is_due or (any(known.spent.values()) and stamp and not is_current):
            known.stamp = stamp
            self._memo.keep(vars(known))

    def _has_been_read(self, reply: Message, asker: str) -> bool:
        """Until then it can be cancelled or expire, and the request is owed again."""
        there = layout.mailbox(place := tracking.delivery_root(self.root, reply), asker)
        return fs.exists(f"{there}/inbox/cur/{reply._name}") or tracking.sent_state(place, asker, reply._name) == "done"

    def _settled_by(self, request: Message, box: str) -> list[str] | None:
        """The marks that it takes to close a request for good; None if it may yet need attention."""
        if not request.header.get("expects_reply") and clock.age(request.created) >= WEEK:
            return []
        try:
            if box == "sent":
                found = [] if "forwards" in request.header else store.of_sent(self, request)
            else:
                found = [mine := store.StoredRequest(self, request, self.me, self.root.path, as_recipient=True)]
                if mine.reply and not self._has_been_read(mine.reply, request.sender):
                    return None
            for end in (one.last for one in found):
                if end.is_open or end.allows("retry") or (box == "sent" and end.problem):
                    return None
        except (AmqError, OSError):
            return None
        decisive = (one for first in found for one in first.chain if "fate" in one.mark)
        return [marks.located(one.mailbox_dir, one.name) for one in decisive if one.fate != "answered" or not one.reply]

    def _verdicts(self) -> dict[tuple[str, str], list[str] | None]:
        """By box and id, for each request."""
        moving = {ref for found in self.mail(("new", "held")) for ref in found.refs}  # No proof: it may yet die.
        return {
            (box, found.id): None if box not in _KEPT or found.id in moving else self._settled_by(found, box)
            for box in (*RECEIVED, *SENT)
            for found in self.box(box)
            if message.is_request(found.header)
        }

    def _sort(self, known: _Known) -> None:
        """Move what it can from `live` to `spent`."""
        most, self._most = self._most, 0
        Correspondence.refresh(self)
        verdicts = self._verdicts()
        wanted = {id for (_, id), verdict in verdicts.items() if verdict is None}
        rest = list(wanted)
        while rest:  # A request that stays because it cites an open one needs its own answers too.
            id = rest.pop()
            citing = {found.id for found in self.citing(id, _KEPT) if message.is_request(found.header)}
            rest += citing - wanted
            wanted |= citing
        cited = set(self._in_reach(_split(known.cited)))
        known.marks = [path for path in known.marks if self._in_reach([os.path.basename(path)])]
        for box in _KEPT:
            spent = set()
            for found in self.box(box):
                if found.id not in wanted and wanted.isdisjoint(found.refs):
                    spent.add(found._name)
                    cited.update(found.refs)
                    if (box, found.id) in verdicts:
                        cited.add(found.id)
                    known.marks += verdicts.get((box, found.id)) or ()
            known.live[box] = self._in_reach(name for name in known.live[box] if name not in spent)
            known.spent[box] = _joined(spent.union(self._in_reach(_split(known.spent[box]))))
        known.cited, known.left = _joined(cited), sum(map(len, known.live.values()))
        self._most = most
        self._was_cut.clear()
        Correspondence.refresh(self)

    def all_settled_by(self) -> list[str] | None:
        """The marks that it takes to close all its requests for good; None if one may yet need attention."""
        verdicts = self._verdicts().values()
        if None in verdicts:
            return None
        self._names("cur")
        assert self._known
        return [*self._known.marks, *(path for paths in verdicts for path in paths or ())]
