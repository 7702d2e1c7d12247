"""The part of an agent's mail that can still bear on an open request, found without reading the rest.

A read or sent message is *finished* once it is no open request and cites none. All other mail is *live*. A memo lists
the finished mail, so that only the live mail is read. The memo is dropped if finished mail has gone, if its `Evidence`
no longer holds, or if a request turns up that finished mail cites.
"""

from __future__ import annotations

import os
import time

from amq.base import cache, clock, fs, message
from amq.base.errors import AmqError
from amq.mail.mailbox import boxes, marks, tracking
from amq.queue import layout
from amq.queue.context import user_dir
from amq.requests import model, store
from amq.requests.correspondence import RECEIVED, SENT, WEEK, Correspondence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from amq.base.message import Message
    from amq.queue.roots import Root

    # What keeps some requests closed, where no reply does: the stamps of their marks, by path, and the time by which
    # all have expired or grown too old to list. It is a tuple, since a memo holds only plain types.
    Evidence = tuple[dict[str, int], int]
    LiveNames = dict[str, list[str]]  # Of the files in `cur` and `sent`, by box.

_HISTORY = ("cur", "sent")  # The boxes that only grow.
_MOST_RECENT = 500
_WORTH_A_MEMO = 20  # Messages.
_FEW = 10  # Requests.
_NEVER_HOLDS = -1  # In evidence, for a file that changed too lately to have a stamp.


def _combined(all_evidence: Iterable[Evidence]) -> Evidence:
    all_stamps: dict[str, int] = {}
    latest = 0
    for stamps, deadline in all_evidence:
        all_stamps |= stamps
        latest = max(latest, deadline)
    return all_stamps, latest


def _path_of(mailbox_dir: str, box: str) -> str:
    return f"{mailbox_dir}/{boxes.PATHS[box]}"


def _joined(names: Iterable[str]) -> str:
    """One string loads much more quickly than a list."""
    return "/".join(names)


def _split(names: str) -> list[str]:
    return names.split("/") if names else []


def _bears_on(mail: Message, request_ids: set[str]) -> bool:
    return mail.id in request_ids or not request_ids.isdisjoint(mail.refs)


class _History:
    """What the memo says of the boxes in `_HISTORY`. A box whose stamp holds has no other `live` mail."""

    def __init__(self, peers: dict[str, str]) -> None:
        self.peers = peers
        self.floor = ""  # It says nothing of the mail whose name sorts before this.
        self.stamps: dict[str, cache.Stamp] = dict.fromkeys(_HISTORY)
        self.live: LiveNames = {box: [] for box in _HISTORY}
        self.finished = dict.fromkeys(_HISTORY, "")  # Sorted, and so oldest first.
        self.cited = ""  # The ids of finished requests, and those that finished mail cites.
        self.evidence: Evidence = ({}, 0)
        self.live_after_review = 0

    def count_live(self) -> int:
        return sum(map(len, self.live.values()))


class LiveMail(Correspondence):
    """As `OpenRequests`, for a caller who has kept what `OpenRequests.mail_to_watch` said."""

    def __init__(self, root: Root, me: str, live: LiveNames) -> None:
        super().__init__(root, me)
        self._live = live

    def _has_changed(self, box: str) -> bool:
        return True  # Reading so few headers again is quicker than finding out.

    def _names(self, box: str) -> list[str]:
        return self._live.get(box, [])

    def is_still_whole(self, evidence: Evidence) -> bool:
        """False if mail has been read since the evidence was checked. An answer would then be in no box that we see."""
        self.mail(("new", "held"))  # First, since mail moves from there.
        cur = _path_of(self.mailbox_dir, "cur")
        return cache.all_hold({cur: evidence[0][cur]}, 0)


class OpenRequests(Correspondence):
    """For finding open and stuck requests only: it may lack one that is closed, and the replies to it."""

    def __init__(self, root: Root, me: str, since: str = "", most: int = 0) -> None:
        super().__init__(root, me, since, most)
        self._memo = cache.Memo(user_dir("cache"), "recent" if since else "requests", self.mailbox_dir)
        self._began = time.time_ns()

    @classmethod
    def recent(cls, root: Root, me: str) -> OpenRequests:
        """For what an agent is told at each turn, which is of the last week."""
        return cls(root, me, clock.stamp(time.time_ns() - WEEK * clock.SECOND), _MOST_RECENT)

    def refresh(self) -> None:
        super().refresh()
        self._history: _History | None = None

    def _has_changed(self, box: str) -> bool:
        return True  # What is live may change even if the box does not.

    def _names(self, box: str) -> list[str]:
        return self._in_reach(self._current_history().live[box])

    def newest_names(self, box: str, count: int) -> list[str]:
        """Of the newest files in `cur` or `sent`, live or finished. The memo has them, so the box is not listed."""
        history = self._current_history()
        finished = history.finished[box].rsplit("/", count)[-count:] if history.finished[box] else []
        return sorted(self._in_reach([*finished, *history.live[box]]))[-count:]

    def _current_history(self) -> _History:
        if self._history is not None:
            return self._history
        try:
            return self._catch_up()
        except BaseException:
            self.refresh()  # Or the next call would use a history that is half checked.
            raise

    def _load_history(self) -> _History:
        """An empty one, unless the memo's still applies."""
        history, kept = _History(self.root.peers), self._memo.load()
        if not kept or kept["peers"] != history.peers:
            return history
        # The floor moves with the clock. A memo that was made under a later one has forgotten mail that we need.
        if kept["floor"] <= self._floor and cache.all_hold(*kept["evidence"]):
            vars(history).update(kept)
        return history

    def _list_live(self, history: _History, in_boxes: Sequence[str]) -> bool:
        """Fill in `history.live` from these boxes. False if finished mail has gone."""
        for box in in_boxes:
            directory = boxes.directory(self.mailbox_dir, box)
            listed = set(self._in_reach(os.listdir(directory))) if directory else set()
            finished = self._in_reach(_split(history.finished[box]))
            live = listed.difference(finished)
            if len(live) + len(finished) != len(listed):  # Not all that is finished was listed.
                return False
            history.live[box] = boxes.only_mail(directory, live)
        return True

    def _is_contradicted(self, history: _History) -> bool:
        """Whether finished mail cites a live request, as when that has been restored. It may be the answer."""
        if not history.cited:
            return False
        requests = [mail.id for mail in self.mail(boxes.ALL) if message.is_request(mail.header)]
        if len(requests) <= _FEW:  # Searching the text for each is quicker than splitting it.
            cited = f"/{history.cited}/"
            return any(f"/{id}/" in cited for id in requests)
        return not set(requests).isdisjoint(_split(history.cited))

    def _catch_up(self) -> _History:
        stamps = {box: cache.stamp([_path_of(self.mailbox_dir, box)]) for box in _HISTORY}
        history = self._history = self._load_history()
        changed: Sequence[str] = [box for box in _HISTORY if not cache.holds(history.stamps[box], stamps[box])]
        if not self._list_live(history, changed) or self._is_contradicted(history):
            self.refresh()
            history = self._history = _History(self.root.peers)
            self._list_live(history, changed := _HISTORY)
        history.stamps = stamps
        # A review costs as much as there is live mail, so it waits until that has grown by half.
        is_due = history.count_live() >= history.live_after_review * 1.5 + _WORTH_A_MEMO
        if is_due and self._memo.can_be_saved():
            self._review(history)
        if is_due or (any(stamps[box] for box in changed) and any(history.finished.values())):
            history.floor = self._floor
            self._memo.save(vars(history))
        return history

    def _has_been_read(self, reply: Message, asker: str) -> bool:
        """Until then it can be cancelled or expire, and the request is owed again."""
        root = tracking.delivery_root(self.root, reply, asker)
        if fs.exists(f"{layout.mailbox(root, asker)}/inbox/cur/{reply._name}"):
            return True
        return tracking.sent_state(root, asker, reply._name) == "done"

    def _copies_if_closed(self, request: Message, box: str) -> list[store.StoredRequest] | None:
        """Each recipient's copy, with those that it was forwarded as. None if one may yet need attention."""
        if box != "sent":
            own = store.StoredRequest(self, request, self.me, self.root.path, as_recipient=True)
            if own.reply and not self._has_been_read(own.reply, request.sender):
                return None
            firsts = [own]
        elif "forwards" in request.header:
            firsts = []  # It counts as a part of the request that it is a copy of.
        else:
            firsts = store.of_sent(self, request)
        for last in (first.last for first in firsts):
            # The asker is told that a request has expired, but only from the recent mail.
            if not model.is_final(last.fate) or (box == "sent" and last.problem and self._since):
                return None
        return [copy for first in firsts for copy in first.chain]

    def _evidence_of_closing(self, request: Message, box: str) -> Evidence | None:
        """None if the request may yet need attention."""
        if not request.header.get("expects_reply"):  # A request only by its kind is listed for a week.
            too_old_at = (clock.instant(request.created) or 0) + WEEK * clock.SECOND
            if cache.has_passed(too_old_at):
                return {}, too_old_at
        began = time.time_ns()
        try:
            copies = self._copies_if_closed(request, box)
        except (AmqError, OSError):
            return None  # It stays live, so whoever lists the requests meets this error too, and reports it.
        if copies is None:
            return None
        stamps, deadline = {}, 0
        for copy in copies:
            fate = copy.fate
            if fate == "expired":
                deadline = clock.instant(str(request.header["expires"])) or 0
            is_closed_by_mark = "fate" in copy.mark and not (fate == "answered" and copy.reply)
            # A declined request can still be forwarded, which only the mark would show.
            if is_closed_by_mark or (box == "sent" and copy.allows("forward")):
                path = marks.located(copy.mailbox_dir, copy.name) or marks.path_of(copy.mailbox_dir, copy.name)
                stamp = cache.stamp([path], read_at=began)
                if stamp is None or (is_closed_by_mark and not stamp):  # It is changing, or has just gone.
                    return None
                stamps[path] = stamp
        return stamps, deadline

    def _evidence_by_request(
        self, in_boxes: Sequence[str] = (*RECEIVED, *SENT)
    ) -> dict[tuple[str, str], Evidence | None]:
        """For each live request, by box and id."""
        # A reply that has not been read proves nothing, since it may yet be withdrawn or become a dead letter.
        cited_by_unread = {ref for mail in self.mail(("new", "held")) for ref in mail.refs}
        by_request = {}
        for box in in_boxes:
            for mail in self.box(box):
                if message.is_request(mail.header):
                    may_be_closed = box in _HISTORY and mail.id not in cited_by_unread
                    by_request[box, mail.id] = self._evidence_of_closing(mail, box) if may_be_closed else None
        return by_request

    def _ids_of_copies(self, sent: Message) -> list[str]:
        """An answer to a forwarded copy may cite only that copy."""
        try:
            return [copy.id for first in store.of_sent(self, sent) for copy in first.chain]
        except (AmqError, OSError):
            return []  # Whoever lists the requests meets this error too, and reports it.

    def _needed(self, by_request: dict[tuple[str, str], Evidence | None]) -> set[str]:
        """The ids of the requests that may need attention, of their forwarded copies, and of requests that cite one."""
        ids = {id for (_, id), evidence in by_request.items() if evidence is None}
        ids.update([id for sent in self.box("sent") if sent.id in ids for id in self._ids_of_copies(sent)])
        to_visit = list(ids)
        while to_visit:
            citing = {mail.id for mail in self.citing(to_visit.pop(), boxes.ALL) if message.is_request(mail.header)}
            to_visit += citing - ids
            ids |= citing
        return ids

    def _review(self, history: _History) -> None:
        """Read all the live mail, and move what is finished out of it."""
        most, self._most = self._most, 0
        Correspondence.refresh(self)
        by_request = self._evidence_by_request()
        needed = self._needed(by_request)
        cited = set(self._in_reach(_split(history.cited)))
        old_stamps, deadline = history.evidence
        stamps = {path: stamp for path, stamp in old_stamps.items() if self._in_reach([os.path.basename(path)])}
        all_evidence = [(stamps, deadline)]
        for box in _HISTORY:
            finished = set()
            for mail in self.box(box):
                if not _bears_on(mail, needed):
                    finished.add(mail._name)
                    cited.update(mail.refs)
                    if evidence := by_request.get((box, mail.id)):
                        cited.add(mail.id)
                        all_evidence.append(evidence)
            history.live[box] = self._in_reach(name for name in history.live[box] if name not in finished)
            history.finished[box] = _joined(sorted(finished.union(self._in_reach(_split(history.finished[box])))))
        history.cited, history.evidence = _joined(cited), _combined(all_evidence)
        history.live_after_review = history.count_live()
        self._most = most
        self._was_cut.clear()
        Correspondence.refresh(self)

    def _stamps_of_unreadable(self, history: _History) -> dict[str, cache.Stamp]:
        """By path. Mending such a file does not change its folder, and it may turn out to be a request or an answer."""
        stamps = {}
        for box in _HISTORY:
            for name in set(history.live[box]).difference(mail._name for mail in self.box(box)):
                path = f"{_path_of(self.mailbox_dir, box)}/{name}"
                stamps[path] = cache.stamp([path], read_at=self._began)
        return stamps

    def mail_to_watch(self, in_boxes: Sequence[str]) -> tuple[LiveNames | None, Evidence]:
        """The mail that bears on those requests in these boxes which may need attention. None if all are closed.

        That stays so while the evidence holds, and the mailbox gets no mail.
        """
        by_request = self._evidence_by_request(in_boxes)
        history, needed = self._current_history(), self._needed(by_request)
        stamps, names = self._stamps_of_unreadable(history), None
        if needed:
            # The caller may check the mailbox only now and then, but must not overlook an answer that has been read.
            stamps |= {_path_of(self.mailbox_dir, box): stamp for box, stamp in history.stamps.items()}
            names = {box: sorted(mail._name for mail in self.box(box) if _bears_on(mail, needed)) for box in _HISTORY}
        of_files = {path: _NEVER_HOLDS if stamp is None else stamp for path, stamp in stamps.items()}
        return names, _combined([history.evidence, *filter(None, by_request.values()), (of_files, 0)])
