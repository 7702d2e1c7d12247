"""What the person in charge sees and does, across a whole tree. Looking marks no mail as read."""

from __future__ import annotations

import functools
import glob
import heapq
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from amq import codec, fs, message
from amq.core.mailbox import attachments, boxes, dlq, people, tracking
from amq.core.mailbox.inbox import Inbox
from amq.core.receive.receiving import Reader
from amq.core.requests import waits
from amq.core.search import feed, search
from amq.core.search.entries import Entry, fetch, is_settled
from amq.core.send import routing
from amq.core.tree import layout
from amq.core.tree.roots import Root
from amq.errors import AmqError, NotFoundError, UsageError, describe
from amq.message import Message
from amq.ops import dead_letters, receiving, sending
from amq.ops.caller import Resident

if TYPE_CHECKING:
    from amq.codec import Json

HUMAN = layout.HUMAN
PAGE = 50
_WATCHED = ("inbox/new", "inbox/cur", "inbox/held/*", "outbox/sent", "dlq/new", "dlq/cur", "presence.json")


@functools.lru_cache(4096)
def _depth(mailbox_dir: str, box: str, _stamp: int) -> tuple[int, float]:
    """How many files there are, and when the oldest came. Generated names sort by time."""
    files = boxes.files(mailbox_dir, box)
    return len(files), min(
        (feed.changed_at(path) or time.time_ns() for _, path in heapq.nsmallest(500, files)), default=0
    ) / 1e9


def depth(mailbox_dir: str, box: str) -> tuple[int, float]:
    stamp = feed.changed_at(f"{mailbox_dir}/{boxes.PATHS.get(box, box)}")
    try:
        return _depth(mailbox_dir, box, stamp if is_settled(stamp, now := time.time_ns()) else now)
    except (AmqError, OSError):
        return 0, 0  # `doctor` reports a broken mailbox.


class Overview:
    def __init__(self, root: Root, also_watched: Sequence[str] = ()) -> None:
        """`also_watched` are patterns under `extensions/`."""
        self.root = search.places(root, True)[0]
        self._also_watched = also_watched

    def place(self, session: str) -> Root:
        if session and session not in layout.sessions(self.root.path):
            raise NotFoundError(f'there is no session "{session}"; it may have been removed')
        return self.root.in_session(session) if session else self.root

    def _mailboxes(self) -> Iterator[tuple[Root, str, str]]:
        for place in search.places(self.root, True):
            yield from ((place, handle, layout.mailbox(place.path, handle)) for handle in layout.handles(place.path))

    def version(self) -> str:
        """Differs whenever a page might."""
        base = glob.escape(self.root.path)
        patterns = [f"{base}/{session}agents/*/{box}" for session in ("", "*/") for box in _WATCHED]
        patterns += [f"{base}/extensions/{part}" for part in self._also_watched]
        return f"{hash(tuple((path, feed.changed_at(path)) for pattern in patterns for path in glob.glob(pattern))):x}"

    def agents(self) -> dict[str, list[Json]]:
        found = {}
        for place in search.places(self.root, True):
            found[place.session] = rows = [person.row() for person in people.agents_in(place.path, place.ctx.warn)]
            for row in rows:
                row["unread"], row["oldest"] = depth(mailbox_dir := layout.mailbox(place.path, row["handle"]), "new")
                row["leased"] = boxes.count_leases(mailbox_dir)
        return found

    def traffic(self, limit: int = PAGE) -> list[tuple[Root, Message]]:
        entries = reversed(feed.latest(self.root, search.Criteria(), limit, all_sessions=True))
        return [(place, found) for place, entry in entries if (found := entry.load(place))]

    def waits(self) -> tuple[list[Json], list[tuple[str, ...]]]:
        """Who waits on whom, and the circles among them."""
        found = waits.find(self.root)
        return found, waits.circles(found)

    def _standing(self, place: Root, entry: Entry, found: Message, sessions: dict[str, str]) -> Json:
        """The state by recipient, and the session in which `user` can reply, if it can."""
        try:
            there = tracking.delivery_root(place, found) if entry.box == "sent" else place.path
            states = {handle: tracking.sent_state(there, handle, entry.name) for handle in found.to[:50]}
        except (AmqError, OSError):
            return {"states": dict.fromkeys(found.to[:50], "unknown")}
        return {"states": states} | ({"reply_in": sessions[there]} if HUMAN in found.to and there in sessions else {})

    def thread(self, session: str, id: str, limit: int) -> list[Json]:
        """Its latest messages in one session, oldest first."""
        entries = feed.latest(self.place(session), search.Criteria(thread=id), limit) if id.strip() else []
        sessions = {at.path: at.session for at in search.places(self.root, True)}
        loaded = ((place, entry, found) for place, entry in entries if (found := entry.load(place)))
        return [
            {"mail": found, "entry": entry} | self._standing(at, entry, found, sessions) for at, entry, found in loaded
        ]

    def attachment(self, session: str, handle: str, id: str, index: int) -> tuple[str, int, Iterator[bytes]]:
        """The name, size and bytes of an attachment, once its digest has been checked."""
        place = self.place(session)
        box, found = boxes.fetch(
            layout.mailbox(place.path, layout.check_handle(handle)), boxes.file_name(id), boxes.ALL
        )
        if not 0 <= index < len(found.attachments):
            raise NotFoundError("the message has no such attachment")
        there = tracking.delivery_root(place, found) if box == "sent" else place.path
        name, path = attachments.verified(there, entry := found.attachments[index])
        return name, entry["size"], fs.chunks(path)

    def mail_for_user(self, limit: int, warn: Callable[[str], None]) -> list[tuple[Root, Message]]:
        found = []
        for place in search.places(self.root, True):
            try:
                for name, path in sorted(boxes.files(layout.mailbox(place.path, HUMAN), "new", warn))[:limit]:
                    if mail := fetch(place, HUMAN, "new", name):
                        found.append((place, mail))
                    elif fs.exists(path):
                        warn(f"{path} is not a usable message; `amq recv --me user` moves it to the dead letters")
            except (AmqError, OSError) as error:
                warn(describe(error))
        return sorted(found, key=lambda pair: (pair[1].priority != "urgent", message.order(pair[1])))[:limit]

    def dead_letters(self, limit: int, warn: Callable[[str], None]) -> list[Json]:
        found = []
        for place, _, mailbox_dir in self._mailboxes():
            try:
                found += [(place, letter) for letter in dlq.letters(mailbox_dir, warn)]
            except (AmqError, OSError) as error:
                warn(describe(error))
        waiting = (pair for pair in found if pair[1].state != "delivered")
        return [
            letter.row()
            | {"session": place.session, "handle": os.path.basename(letter.mailbox_dir), "name": letter.name}
            | {"subject": message.header_of(letter.content()).get("subject", "")}
            for place, letter in heapq.nlargest(limit, waiting, key=lambda pair: pair[1].failed_at())
        ]

    def needs(self) -> int:
        """How many dead letters there are, and unread messages to `user`."""
        return sum(
            depth(mailbox_dir, "dlq/new")[0] + (depth(mailbox_dir, "new")[0] if handle == HUMAN else 0)
            for _, handle, mailbox_dir in self._mailboxes()
        )

    def user(self, session: str) -> Resident:
        return Resident.service(HUMAN, self.place(session), self.root.ctx.warn)

    def send(self, session: str, to: str, subject: str, body: str) -> str:
        """As `user`, to one handle that is known. Returns the thread."""
        place, to = self.place(session), to.strip()
        known = {*layout.handles(place.path), *(routing.roster_for(place.path, place.base) or ())}
        if to not in (known := known - {HUMAN}):
            raise UsageError(f"write to one of {', '.join(sorted(known)) or 'nobody'}, or pick another session")
        draft = sending.Draft(subject=subject).with_body(codec.well_formed(body).encode())
        return sending.Sender(self.user(session)).send(sending.Address([to]), draft).sent.thread

    def reply(self, session: str, id: str, body: str) -> None:
        sending.reply(self.user(session), id, sending.Draft().with_body(codec.well_formed(body).encode()))
        try:
            self.mark_read(session, id)
        except (AmqError, OSError) as error:  # The reply has gone, and must not be offered for sending again.
            self.root.ctx.warn(describe(error))

    def mark_read(self, session: str, id: str) -> None:
        with Reader(Inbox(self.place(session), HUMAN)) as reader:
            receiving.read(reader, id)
            reader.shown(touch=False)

    def retry(self, session: str, handle: str, name: str) -> None:
        dead_letters.retry(Inbox(self.place(session), layout.check_handle(handle)), name)
